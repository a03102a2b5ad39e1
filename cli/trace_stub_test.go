//go:build linux && (amd64 || arm64 || ppc64le)

package cli_test

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/ktext/ktext/internal/testenv"
)

func TestTraceBehindAStub(t *testing.T) {
	for _, c := range []testenv.Toolchain{testenv.AMD64, testenv.ARM64, testenv.PPC64LE, testenv.PPC64, testenv.RISCV64} {
		t.Run(c.Arch, func(t *testing.T) {
			program := c.Build(t, "prog", "-O2", traceInput(t, "sort.c"))
			want := testenv.Output(t, c.Command(t, program))
			dir, err := os.MkdirTemp("", "stub") // a test's own is too long for a socket
			if err != nil {
				t.Fatal(err)
			}
			defer os.RemoveAll(dir)
			var printed bytes.Buffer
			socket := filepath.Join(dir, "s")
			qemu := c.Emulate(t, "-g", socket, program)
			qemu.Stdout = &printed
			if err := qemu.Start(); err != nil {
				t.Fatal(err)
			}
			var path string
			var got outcome
			for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); {
				if path, got = record(t, "--gdb", socket, "--image", program); !strings.Contains(got.stderr, socket) {
					break // the stub has begun to listen
				}
			}
			if got.status != 0 {
				t.Fatalf("%+v", got)
			}
			if err := qemu.Wait(); err != nil || printed.String() != want {
				t.Errorf("printed %q, want %q: %v", &printed, want, err)
			}
			// Each of the 500 numbers n takes n+1 calls of even and odd together.
			rows, said := summary(t, path)
			var calls uint64
			for i := range uint64(500) {
				calls += i*7919%211 + 1
			}
			if even, odd := rows["even"], rows["odd"]; said != "" || even.Calls+odd.Calls != calls || even.Estimated+odd.Estimated+rows["split"].Estimated != 0 {
				t.Errorf("want %d calls: %v %s", calls, rows, said)
			}
		})
	}
}
