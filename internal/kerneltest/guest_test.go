package kerneltest

import (
	"path"
	"strconv"
	"strings"
	"testing"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/internal/rsp"
	"github.com/ktext/ktext/internal/testkernel"
	"github.com/ktext/ktext/target/image"
)

const tracing = "/sys/kernel/tracing/"

// guest is a booted kernel, as its own shell and QEMU's stub show it.
type guest struct {
	*testkernel.Guest
	t *testing.T
}

func open(t *testing.T, path string) *image.File {
	t.Helper()
	f, err := image.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { f.Close() })
	return f
}

func (g guest) parse(text string, base int) uint64 {
	g.t.Helper()
	n, err := strconv.ParseUint(strings.TrimSpace(text), base, 64)
	if err != nil {
		g.t.Fatal(err)
	}
	return n
}

// count returns the number that a command prints.
func (g guest) count(command string) int {
	g.t.Helper()
	return int(g.parse(g.Run(command), 10))
}

// symbol returns the address that kallsyms gives to a function.
func (g guest) symbol(name string) uint64 {
	g.t.Helper()
	addr, _, _ := strings.Cut(g.Run("grep -m1 -wF "+name+" /proc/kallsyms"), " ")
	return g.parse(addr, 16)
}

// sections returns where the sections of a loaded module are.
func (g guest) sections(module string) map[string]uint64 {
	g.t.Helper()
	sections := map[string]uint64{}
	for line := range strings.Lines(g.Run("find /sys/module/" + module + "/sections -type f | xargs grep -H x")) {
		file, addr, _ := strings.Cut(line, ":")
		sections[path.Base(file)] = g.parse(addr, 0)
	}
	return sections
}

// read returns the guest's memory.
func (g guest) read(r arch.Range) arch.Code {
	g.t.Helper()
	code := arch.Code{Addr: r.Start, Bytes: make([]byte, r.Len())}
	for tries := 1; ; tries++ {
		c, err := rsp.Dial(g.GDB)
		if err != nil {
			g.t.Fatal(err)
		}
		err = c.Read(code.Addr, code.Bytes)
		if err := c.Detach(); err != nil {
			g.t.Fatal(err)
		}
		if err == nil {
			return code
		}
		// The CPU may have been stopped with the kernel not mapped.
		if tries == 50 {
			g.t.Fatal(err)
		}
		g.Run("true")
	}
}

// checkHealthy fails if the kernel has warned, or ftrace has given up.
func (g guest) checkHealthy() {
	g.t.Helper()
	if log := g.Run("dmesg | grep -A12 -E 'WARNING: CPU|BUG: |Oops|ftrace (bug|failed|faulted)' | head -40"); log != "" {
		g.t.Errorf("the kernel complains:\n%s", log)
	}
}
