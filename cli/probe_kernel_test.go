//go:build linux && amd64

package cli_test

import (
	"bufio"
	"encoding/json"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/ktext/ktext/internal/testkernel"
)

// busyGuest boots a kernel in which a shell keeps making children and signalling itself.
func busyGuest(t testing.TB, k testkernel.Kernel) *testkernel.Guest {
	g := k.Boot(t, testkernel.Options{GDB: true})
	g.Run("sh -c 'trap : USR1; while :; do /bin/busybox sleep 0.02; kill -USR1 $$; done' & true")
	return g
}

// probeProcesses starts ktext on a guest. stop interrupts it, and it must exit with 0.
func probeProcesses(t testing.TB, g *testkernel.Guest, image string) (lines *bufio.Scanner, stop func()) {
	cmd := exec.CommandContext(t.Context(), os.Args[0], "probe", "--gdb", g.GDB, "--image", image, "-e", "process.*", "--format", "json", "--duration", "2m")
	var stderr strings.Builder
	cmd.Env, cmd.Stderr = append(os.Environ(), asCommand+"=1"), &stderr
	out, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	return bufio.NewScanner(out), func() {
		_ = cmd.Process.Signal(syscall.SIGTERM) // if it has ended, Wait says how
		if err := cmd.Wait(); err != nil || stderr.Len() > 0 {
			t.Fatalf("%v: %s", err, stderr.String())
		}
	}
}

func TestProbeProcessEvents(t *testing.T) {
	k := testkernel.Wanted()[0]
	g := busyGuest(t, k)
	lines, stop := probeProcesses(t, g, k.Image(t))
	want := map[string][]string{
		"process.create":        {"task", "task_pid", "task_tid", "task_comm"},
		"process.start":         {},
		"process.exec":          {"filename"},
		"process.exec.complete": {"errno", "success"},
		"process.exit":          {"code"},
		"process.release":       {"task", "task_pid", "task_tid", "task_comm"},
		"process.signal.send":   {"signal", "signal_name", "shared", "task", "task_pid", "task_tid", "task_comm"},
		"process.signal.handle": {"signal", "signal_name"},
	}
	for len(want) > 0 && lines.Scan() {
		var e struct {
			Probe, Comm string
			Args        map[string]json.RawMessage
		}
		err := json.Unmarshal(lines.Bytes(), &e)
		lacks := func(name string) bool { return e.Args[name] == nil || string(e.Args[name]) == "null" }
		if names, ok := want[e.Probe]; err != nil || e.Comm == "" || ok && (len(e.Args) != len(names) || slices.ContainsFunc(names, lacks)) {
			t.Errorf("%v: %s", err, lines.Text())
		}
		delete(want, e.Probe)
	}
	if stop(); len(want) > 0 {
		t.Errorf("never seen: %v", want)
	}
	g.Run("true")
}
