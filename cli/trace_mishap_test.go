//go:build linux && (amd64 || arm64 || ppc64le)

package cli_test

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ktext/ktext/cli"
	"github.com/ktext/ktext/ftrace"
	"github.com/ktext/ktext/internal/testenv"
	"github.com/ktext/ktext/target/process"
)

// busy is leaf.c, running until it is told to finish.
type busy struct {
	*exec.Cmd
	t      *testing.T
	input  io.Closer
	output *bufio.Reader
}

// startBusy starts the program, or a ktext that starts it.
func startBusy(t *testing.T, cmd *exec.Cmd) *busy {
	t.Helper()
	input, inErr := cmd.StdinPipe()
	output, outErr := cmd.StdoutPipe()
	cmd.Dir = t.TempDir()
	if err := errors.Join(inErr, outErr, cmd.Start()); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = input.Close(), cmd.Wait() })
	b := &busy{cmd, t, input, bufio.NewReader(output)}
	b.expect("ready\n")
	return b
}

func (b *busy) expect(want string) {
	b.t.Helper()
	if got, err := b.output.ReadString('\n'); got != want {
		b.t.Fatalf("the program said %q, not %q: %v", got, want, err)
	}
}

func (b *busy) finish() {
	b.t.Helper()
	b.input.Close()
	b.expect("right\n")
}

// code returns all the executable memory of the process, with its addresses.
func (b *busy) code() (code []byte) {
	b.t.Helper()
	maps, mapsErr := os.ReadFile(fmt.Sprintf("/proc/%d/maps", b.Process.Pid))
	mem, memErr := os.Open(fmt.Sprintf("/proc/%d/mem", b.Process.Pid))
	if err := errors.Join(mapsErr, memErr); err != nil {
		b.t.Fatal(err)
	}
	defer mem.Close()
	for line := range strings.Lines(string(maps)) {
		var start, end int64
		if _, err := fmt.Sscanf(line, "%x-%x r-xp", &start, &end); err == nil {
			text := make([]byte, end-start)
			if _, err := mem.ReadAt(text, start); err != nil {
				b.t.Fatal(err)
			}
			code = append(fmt.Append(code, start), text...)
		}
	}
	return code
}

// awaitCalls waits until a trace has more than its header.
func awaitCalls(t *testing.T, path string) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		if info, err := os.Stat(path); err == nil && info.Size() > 1<<20 {
			return
		}
	}
	t.Fatal("the trace does not grow")
}

func TestAttachingLeavesAProgramAsItWas(t *testing.T) {
	b := startBusy(t, exec.Command(buildTraced(t, "leaf.c", "-fpatchable-function-entry=5"), "0", "2"))
	before, path := b.code(), filepath.Join(t.TempDir(), "t.ktext")
	rounds, calls := 30, 0
	if testenv.Full() {
		rounds = 200
	}
	for round := range rounds {
		var said bytes.Buffer
		mode := []string{"entry", "graph", "count"}[round%3]
		if cli.Run(t.Context(), []string{"trace", "-o", path, "--mode", mode, "--duration", "2ms", "-p", fmt.Sprint(b.Process.Pid)}, &said, &said) != 0 {
			t.Fatalf("round %d: %s", round, &said)
		}
		if !bytes.Equal(b.code(), before) {
			t.Fatalf("round %d changed the program's code", round)
		}
		if calls == 0 {
			rows, _ := summary(t, path)
			calls = int(rows["leaf"].Calls)
		}
	}
	if b.finish(); calls == 0 {
		t.Error("no call was ever recorded")
	}
}

func TestSignalsToTheTracer(t *testing.T) {
	// Under nohup or in the background we ignore these, and so would the tracer.
	caught := make(chan os.Signal, 1)
	signal.Notify(caught, syscall.SIGINT, syscall.SIGHUP)
	defer signal.Stop(caught)
	program := buildTraced(t, "leaf.c")
	for _, sig := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGKILL} {
		t.Run(sig.String(), func(t *testing.T) {
			b, path := startBusy(t, exec.Command(program, "0", "1")), filepath.Join(t.TempDir(), "t.ktext")
			before, tracer := b.code(), command(t, "trace", "-o", path, "-p", fmt.Sprint(b.Process.Pid))
			if err := tracer.Start(); err != nil {
				t.Fatal(err)
			}
			awaitCalls(t, path)
			err := errors.Join(tracer.Process.Signal(sig), tracer.Wait())
			rows, said := summary(t, path)
			if sig == syscall.SIGKILL {
				if !strings.Contains(said, "incomplete") {
					t.Errorf("report said %q", said)
				}
			} else if err != nil || said != "" || !bytes.Equal(b.code(), before) {
				t.Errorf("not let go cleanly: %v %s", err, said)
			}
			if b.finish(); rows["leaf"].Calls < 1000 {
				t.Errorf("the trace has %v", rows)
			}
		})
	}
}

func TestKilledTarget(t *testing.T) {
	var said bytes.Buffer
	path := filepath.Join(t.TempDir(), "t.ktext")
	cmd := command(t, "trace", "-o", path, "-f", "leaf:mod:prog", "-f", "main:mod:prog", "--", testenv.Tool(t, "sh", "dash"), "-c", "echo ready; echo $$; exec $0 0 1", buildTraced(t, "leaf.c"))
	cmd.Stderr = &said
	b := startBusy(t, cmd)
	var pid int
	if _, err := fmt.Fscanln(b.output, &pid); err != nil || pid <= 1 {
		t.Fatal(pid, err)
	}
	awaitCalls(t, path)
	if err := syscall.Kill(pid, syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	if _ = cmd.Wait(); cmd.ProcessState.ExitCode() != 128+9 || !strings.Contains(said.String(), "ended by signal 9") {
		t.Errorf("%v: %s", cmd.ProcessState, &said)
	}
	if rows, said := summary(t, path); said != "" || rows["leaf"].Calls < 1000 || rows["main"].Estimated != 1 {
		t.Errorf("%v: %s", rows, said)
	}
}

// smallDisk takes part of the write that fills it.
type smallDisk struct{ bytes.Buffer }

func (d *smallDisk) Write(p []byte) (int, error) {
	n, _ := d.Buffer.Write(p[:min(len(p), 1<<20-d.Len())])
	if n < len(p) {
		return n, syscall.ENOSPC
	}
	return n, nil
}

func TestFullDisk(t *testing.T) {
	program := buildTraced(t, "leaf.c")
	got := outcomeOf(t, command(t, "trace", "-o", "/dev/full", "--", program, "1000000", "2"))
	if got.status != 1 || got.stdout != "right\n" || !strings.Contains(got.stderr, "/dev/full: no space left on device") {
		t.Errorf("%+v", got)
	}

	b := startBusy(t, exec.Command(program, "0", "1"))
	p, err := process.Attach(b.Process.Pid)
	if err != nil {
		t.Fatal(err)
	}
	defer p.Close()
	var disk smallDisk
	tracer, err := ftrace.Trace(p, &disk, ftrace.Options{})
	if err != nil {
		t.Fatal(err)
	}
	<-tracer.Done()
	if err := errors.Join(tracer.Close(), p.Close()); !errors.Is(err, syscall.ENOSPC) {
		t.Errorf("Close: %v", err)
	}
	b.finish()
	path := filepath.Join(t.TempDir(), "t.ktext")
	if err := os.WriteFile(path, disk.Bytes(), 0o600); err != nil {
		t.Fatal(err)
	}
	if rows, said := summary(t, path); !strings.Contains(said, "incomplete") || rows["leaf"].Calls < 1000 {
		t.Errorf("%v: %s", rows, said)
	}
}

func TestTargetThatScribbles(t *testing.T) {
	program := buildTraced(t, "leaf.c")
	for _, mode := range []string{"graph", "entry", "count", "stack"} {
		// What becomes of the program is its own doing.
		path, got := record(t, "--mode", mode, "--duration", "20s", "--", program, "1000000", "2", "scribble")
		if !strings.Contains(got.stderr, "ktext: functions: ") || strings.Contains(got.stderr, "goroutine") {
			t.Errorf("%s: %+v", mode, got)
		}
		if _, said := summary(t, path); strings.Contains(said, "incomplete") {
			t.Errorf("%s: %s", mode, said)
		}
	}
}
