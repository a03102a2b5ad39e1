package debuginfo_test

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/internal/rsp"
	"github.com/ktext/ktext/internal/testenv"
	"github.com/ktext/ktext/target/debuginfo"
	"github.com/ktext/ktext/target/image"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func open(t testing.TB, path string, kernel *debuginfo.Info) (*image.File, *debuginfo.Info) {
	f := must(image.Open(path))
	t.Cleanup(func() { _ = f.Close() })
	return f, must(debuginfo.Open(f, kernel))
}

// only returns the one instance of a function.
func only(t *testing.T, in *debuginfo.Info, name string) *debuginfo.Instance {
	t.Helper()
	found := must(in.Functions(name))
	if len(found) != 1 {
		t.Fatalf("%s has the instances %v", name, found)
	}
	return found[0]
}

// walk follows a path such as "s.grid.1.2" from a parameter.
func walk(i *debuginfo.Instance, path string) (debuginfo.Value, error) {
	steps := strings.Split(path, ".")
	v, err := i.Param(steps[0])
	for _, step := range steps[1:] {
		if err != nil {
			break
		}
		if n, notIndex := strconv.Atoi(step); notIndex == nil {
			v, err = v.Index(int64(n))
		} else {
			v, err = v.Field(step)
		}
	}
	return v, err
}

// debuggee is a program under an emulator's GDB stub.
type debuggee struct {
	*rsp.Client
	t         *testing.T
	abi       *arch.ABI
	registers *rsp.Registers
}

func debug(t *testing.T, c testenv.Toolchain, f *image.File) debuggee {
	dir := must(os.MkdirTemp("", "ktext")) // a socket's path must be short
	socket := filepath.Join(dir, "gdb")
	cmd := c.Emulate(t, "-g", socket, f.Path())
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _, _ = cmd.Process.Kill(), cmd.Wait(), os.RemoveAll(dir) })
	client, err := rsp.Dial(socket)
	for deadline := time.Now().Add(time.Minute); err != nil && time.Now().Before(deadline); client, err = rsp.Dial(socket) {
		time.Sleep(10 * time.Millisecond)
	}
	must(client, err)
	t.Cleanup(func() { _ = client.Close() })
	abi := f.Backend().(arch.Prober).ABI()
	return debuggee{client, t, abi, must(client.Registers(abi, f.Backend().Info().ByteOrder))}
}

func (d debuggee) runTo(addr uint64) (regs arch.Regs) {
	must(0, errors.Join(d.SetBreak(len(d.abi.Trap), addr), d.Resume(rsp.Action{})))
	stop := must(d.Wait())
	must(0, errors.Join(d.registers.Read(stop.Thread, &regs), d.ClearBreak(len(d.abi.Trap), addr)))
	if regs[d.abi.PC] != addr {
		d.t.Fatalf("stopped at %#x, not %#x", regs[d.abi.PC], addr)
	}
	return regs
}

// expect stops at a function, and compares its values with those in the source.
func (d debuggee) expect(i *debuginfo.Instance, want map[string]string) {
	regs := d.runTo(i.Addr)
	for path, text := range want {
		var got string
		switch v, err := walk(i, path); {
		case errors.Is(err, debuginfo.ErrUnavailable):
			got = "unavailable"
		case errors.Is(err, debuginfo.ErrNotFound):
			got = "not found"
		case err != nil:
			got = err.Error()
		case v.Type.IsString():
			got = must(v.ReadString(&regs, d, 0, 100))
		default:
			got = strconv.FormatInt(int64(must(v.Read(&regs, d, 0))), 10)
		}
		if !slices.Contains(strings.Split(text, "|"), got) {
			d.t.Errorf("%v: %s is %s, want %s", i, path, got, text)
		}
	}
}

func TestValuesInRunningPrograms(t *testing.T) {
	for _, b := range []struct {
		chain testenv.Toolchain
		flags string
	}{
		{testenv.AMD64, "-O2 -g"},
		{testenv.AMD64, "-O0 -g"},
		{testenv.AMD64, "-O2 -gdwarf-4 -gz -fpatchable-function-entry=5"},
		{testenv.AMD64, "-O2 -gdwarf-2"},
		{testenv.AMD64, "clang -O2 -g -ffunction-sections"},
		{testenv.ARM64, "-O2 -g -fpatchable-function-entry=2"},
		{testenv.ARM64, "-O0 -g"},
		{testenv.PPC64LE, "-O2 -g"},
		{testenv.PPC64LE, "-O0 -g"},
		{testenv.PPC64, "-O2 -g"},
		{testenv.PPC64, "-O0 -gdwarf-3"},
	} {
		t.Run(b.chain.Arch+" "+b.flags, func(t *testing.T) {
			t.Parallel()
			args := append(strings.Fields(b.flags), "-static", "testdata/shapes.c")
			path := filepath.Join(t.TempDir(), "shapes")
			if args[0] == "clang" {
				b.chain.Tool(t, "gcc")
				args = append(args[1:], "--target="+b.chain.Triple, "-o", path)
				testenv.Output(t, exec.CommandContext(t.Context(), testenv.Tool(t, "clang", "clang"), args...))
			} else {
				path = b.chain.Build(t, "shapes", args...)
			}
			f, in := open(t, path, nil)
			d := debug(t, b.chain, f)
			// Without optimisation, only the ABI tells where a parameter is at first.
			optimised := func(value string) string {
				if strings.Contains(b.flags, "-O0") {
					return "unavailable"
				}
				return value
			}

			plain := only(t, in, "pl?in")
			d.expect(plain, map[string]string{
				"negative": "-7", "byte": "200", "s.count": "-5", "s.low": "6", "s.negative": "-9", "s.across": "737894400291",
				"s.deep": "4242", "s.inner.small": "-1", "s.inner.wide": "77", "s.next.small": "-3", "s.next.wide": "1234567890123",
				"s.label": "square", "s.name": "abcdefgh", "s.grid.1.1": "5", "s.owner.value": "1000", "s.colour": "-2",
				"s.absent": "not found", "absent": "not found", "s.hidden.x": "unavailable",
			})
			if v := must(plain.Result()); v.Reg != d.abi.Result || v.Bits != 32 || !v.Type.Signed {
				t.Errorf("the result is %+v", v)
			}
			d.expect(only(t, in, "many"), map[string]string{"a": "1", "f": "6", "g": "7", "h": "8", "i": "-9", "j": "10"})
			d.expect(only(t, in, "after_float"), map[string]string{"n": optimised("11"), "x": "unavailable"})
			d.expect(only(t, in, "cloned"), map[string]string{"kept": "12", "constant": "5|unavailable", "unused": "1|unavailable"})
			inlined := only(t, in, "inlined")
			if _, err := inlined.Result(); !inlined.Inlined || inlined.Func.Name != "main" || err == nil {
				t.Errorf("%v has a result: %v", inlined, err)
			}
			d.expect(inlined, map[string]string{"n": "21", "p.wide": "55"})

			if n := must(in.Enum("RED")); n != -2 || must(in.Enum("BLUE")) != 200 || must(in.Offset("struct shape", "inner.wide")) != 32 {
				t.Errorf("RED is %d, or BLUE or the offset is wrong", n)
			}
		})
	}
}

func TestSeparateDebugFile(t *testing.T) {
	c := testenv.AMD64
	path := c.Build(t, "shapes", "-O2", "-g", "testdata/shapes.c")
	objcopy := func(args ...string) {
		testenv.Output(t, exec.CommandContext(t.Context(), c.Tool(t, "objcopy"), args...))
	}
	objcopy("--only-keep-debug", path, path+".debug")
	objcopy("--strip-debug", path)
	_, in := open(t, path, nil)
	if _, err := only(t, in, "plain").Param("s"); in.Format() != debuginfo.None || !errors.Is(err, debuginfo.ErrUnavailable) {
		t.Errorf("without debug information: %v", err)
	}
	objcopy("--strip-all", "--add-gnu-debuglink", path+".debug", path)
	_, in = open(t, path, nil)
	if v := must(walk(only(t, in, "plain"), "s.next")); v.Type.String() != "struct inner *" {
		t.Errorf("s->next is a %v", v.Type)
	}
}
