//go:build linux

package inject_test

import (
	"bufio"
	"errors"
	"io"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/arch/ppc64"
	"github.com/ktext/ktext/arch/x86"
	"github.com/ktext/ktext/internal/inject"
	"github.com/ktext/ktext/internal/testenv"
	"github.com/ktext/ktext/kprobes"
	"github.com/ktext/ktext/patch"
	"github.com/ktext/ktext/target/gdbremote"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestSetCall(t *testing.T) {
	const base, sp, ret = 0x10000, 0x10808, 0x1234
	call := func(b arch.Prober) (r arch.Regs, top uint64) {
		stack := patch.Bytes{Addr: base, Bytes: make([]byte, 0x1000)}
		for i := range r {
			r[i] = ^uint64(0)
		}
		r[b.ABI().SP] = sp
		check(t, inject.SetCall(b, stack, &r, arch.Callee{Addr: 0x5000}, ret))
		top, err := inject.Word(b, stack, r[b.ABI().SP])
		check(t, err)
		return r, top
	}
	rax, _ := x86.Backend{}.ABI().Reg("rax")
	if r, top := call(x86.Backend{}); top != ret || uint8(r[rax]) > 8 {
		t.Errorf("x86-64 returns to %#x, with %d vector arguments", top, uint8(r[rax]))
	}
	for _, b := range []*ppc64.Backend{ppc64.ELFv1, ppc64.ELFv2} {
		if _, top := call(b); top != sp {
			t.Errorf("the back chain of %s is %#x, want %#x", b.Info().Name, top, sp)
		}
	}
}

// emulate starts a program and holds it, and returns its input and output too.
func emulate(t *testing.T, c testenv.Toolchain, path string) (*gdbremote.Program, io.Writer, io.Reader) {
	socket := filepath.Join(t.TempDir(), "s")
	cmd := c.Emulate(t, "-g", socket, path)
	in, err := cmd.StdinPipe()
	check(t, err)
	out, err := cmd.StdoutPipe()
	check(t, err)
	check(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // the end of the test kills it
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(time.Millisecond) {
		p, err := gdbremote.Dial(socket, path)
		if !errors.Is(err, syscall.ENOENT) && !errors.Is(err, syscall.ECONNREFUSED) || time.Now().After(deadline) {
			check(t, err)
			t.Cleanup(func() { _ = p.Close() })
			return p, in, out
		}
	}
}

func TestResolversGetWhatLibcGivesThem(t *testing.T) {
	for _, c := range []testenv.Toolchain{testenv.ARM64, testenv.PPC64} {
		for _, linking := range []string{"-pie", "-static"} {
			t.Run(c.Arch+linking, func(t *testing.T) {
				p, in, out := emulate(t, c, c.Build(t, "resolver", "-O2", linking, "testdata/resolver.c"))
				s, err := kprobes.New(p)
				check(t, err)
				check(t, p.Resume())
				_, err = bufio.NewReader(out).ReadString('\n')
				check(t, err)
				probe := &kprobes.Probe{Symbol: "picked"}
				check(t, s.Register(probe))
				_, err = in.Write([]byte{0})
				check(t, err)
				if status, err := p.Wait(); err != nil || status != 0 || probe.Hits() != 1 {
					t.Errorf("%d hits, want 1; status %v, %v", probe.Hits(), status, err)
				}
			})
		}
	}
}
