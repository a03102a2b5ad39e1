//go:build linux && (amd64 || arm64 || ppc64le)

package cli_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/ktext/ktext/internal/testenv"
)

// emulated runs a command on a riscv64 program that waits behind QEMU's stub, and
// returns what the program has printed too.
func emulated(t *testing.T, program string, args ...string) (got outcome, printed string) {
	t.Helper()
	dir, err := os.MkdirTemp("", "stub") // a test's own is too long for a socket
	if err != nil {
		t.Fatal(err)
	}
	defer os.RemoveAll(dir)
	var stdout bytes.Buffer
	socket := filepath.Join(dir, "s")
	qemu := testenv.RISCV64.Emulate(t, "-g", socket, program)
	qemu.Stdout = &stdout
	if err := qemu.Start(); err != nil {
		t.Fatal(err)
	}
	for deadline := time.Now().Add(time.Minute); ; {
		if got = outcomeOf(t, command(t, append(args, "--gdb", socket, "--image", program)...)); !strings.Contains(got.stderr, socket) {
			break // the stub has begun to listen
		}
		if time.Now().After(deadline) {
			t.Fatalf("%+v", got)
		}
	}
	if err := qemu.Wait(); qemu.ProcessState.ExitCode() != 3 {
		t.Errorf("the program ends with %v, after %+v", err, got)
	}
	return got, strings.TrimSpace(stdout.String())
}

func TestProbeRISCV64(t *testing.T) {
	const count = `{"probe":"p","hits":%d,"missed":0,"mode":%q}`
	for _, c := range []struct {
		link         string
		args         []string
		prints, says string
	}{
		{"-pie", []string{"--count", "-e", "p:p price n=%a0:s64 if n < 0"}, "-30", fmt.Sprintf(count, 5, "action")},
		{"-pie", []string{"-e", "r:p price n=$arg1:s8 v=$retval:s64 if v == 40"}, "-30", `"args":{"n":4,"v":40}`},
		{"-pie", []string{"-e", "p:p visit s=+0(+8($arg1)):string g=$arg7:u8"}, "-30", `"args":{"s":"first","g":7}`},
		{"-pie", []string{"--redirect", "price=taxed,real_price"}, "-20", ""},
		// These two have no free memory within the reach of a jump.
		{"-pie", []string{"--count", "--mode", "trap", "-e", "p:p libc:printf"}, "-30", fmt.Sprintf(count, 1, "trap")},
		{"-static", []string{"--count", "--mode", "trap", "-e", "p:p price"}, "-30", fmt.Sprintf(count, 10, "trap")},
	} {
		t.Run(c.link+" "+c.args[len(c.args)-1], func(t *testing.T) {
			program := testenv.RISCV64.Build(t, "fetch", "-O2", c.link, "testdata/fetch.c")
			got, printed := emulated(t, program, append([]string{"probe", "--format", "json"}, c.args...)...)
			if printed != c.prints || !strings.Contains(got.stdout, c.says) || got.stderr != "" {
				t.Errorf("the program printed %q, want %q; got %+v, want %s", printed, c.prints, got, c.says)
			}
		})
	}
}

func TestPatchAndTraceRISCV64(t *testing.T) {
	program := testenv.RISCV64.Build(t, "fetch", "-O2", "-fpatchable-function-entry=4", "testdata/fetch.c")
	patched, trace := program+".patched", program+".ktext"
	// price is pure, so calling it from a site changes nothing that is printed.
	if got := outcomeOf(t, command(t, "patch", program, "-o", patched, "--call", "price", "-f", "visit")); got.status != 0 {
		t.Fatalf("%+v", got)
	}
	for name, state := range map[string]string{"visit": "calling", "main": "compiled"} {
		if got := outcomeOf(t, command(t, "sites", patched, "-f", name)); !strings.Contains(got.stdout, state) {
			t.Errorf("%s is not %s: %+v", name, state, got)
		}
	}
	got, printed := emulated(t, patched, "trace", "-o", trace)
	if rows, _ := summary(t, trace); printed != "-30" || rows["visit"].Calls != 1 || rows["price"].Calls != 10+1 {
		t.Errorf("the program printed %q, and made the calls %v: %+v", printed, rows, got)
	}
}
