//go:build linux && (amd64 || arm64 || ppc64le)

package suite

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/internal/inject"
	"github.com/ktext/ktext/internal/testenv"
	"github.com/ktext/ktext/kprobes"
	"github.com/ktext/ktext/target"
	"github.com/ktext/ktext/target/gdbremote"
)

func init() { recipes["scalable"] = "scalable.c -pthread" }

// eachScalableMode gives f a run of scalable.c in each mode. Linux wipes SVE's
// registers at a system call; qemu-user only does so in streaming mode.
func eachScalableMode(t *testing.T, work string, f func(r *run, streaming bool)) {
	arm64 := machine{testenv.ARM64}
	try := func(name, cpu string, args ...string) {
		t.Run(name, func(t *testing.T) {
			var r *run
			if path := build(t, arm64.Toolchain, "scalable"); arm64.Native() {
				probe := arm64.start(t, arm64.Command(t, path, append([]string{"call"}, args...)...))
				if probe.finish(); slices.Contains(probe.results(), "unsupported") {
					t.Skip("this CPU or kernel has no such mode")
				}
				r = arm64.launch(t, "scalable", append([]string{work}, args...)...)
			} else {
				r = arm64.emulate(t, cpu, path, append([]string{work}, args...)...)
			}
			f(r, len(args) > 0)
			r.finish()
			equal(t, "the result", strings.Join(r.results(), "\n"), "changed:")
		})
	}
	switch {
	case arm64.Native():
		try("sve", "")
		try("streaming", "", "narrow")
	case !inGuest():
		try("sve", "max,sme=off,sve-default-vector-length=256")
		try("streaming", "max,sme-default-vector-length=256", "streaming")
		try("narrow", "max,sme_fa64=off", "narrow")
	}
}

// emulate is open, on a chosen CPU of qemu-user.
func (m machine) emulate(t *testing.T, cpu, path string, args ...string) *run {
	socket := filepath.Join(t.TempDir(), "stub")
	r := m.start(t, m.Emulate(t, append([]string{"-cpu", cpu, "-g", socket, path}, args...)...))
	for deadline := time.Now().Add(patience); ; time.Sleep(time.Millisecond) {
		p, err := gdbremote.Dial(socket, path)
		if !errors.Is(err, syscall.ENOENT) && !errors.Is(err, syscall.ECONNREFUSED) || time.Now().After(deadline) {
			r.must(err)
			r.Target = p
			return r
		}
	}
}

// A thread's first hit always makes a system call.
func TestHitsKeepScalableRegisters(t *testing.T) {
	for _, tier := range []tier{actionTier, handlerTier} {
		t.Run(tier.name, func(t *testing.T) {
			eachScalableMode(t, "call", func(r *run, _ bool) {
				point, check := tier.point(subject{"scalable", "p_spot"}, kprobes.TrapsIfNeeded)
				r.session(point)
				equal(r.t, "the mode", kprobes.Counts(point)[0].Mode, tier.mode)
				r.until("")
				check(r.t, tally{calls: 1})
			})
		})
	}
}

func TestHitOnACPUWithNoScalableRegisters(t *testing.T) {
	if inGuest() {
		t.Skip("a guest has no emulator")
	}
	arm64 := machine{testenv.ARM64}
	r := arm64.emulate(t, "cortex-a57", build(t, arm64.Toolchain, "scalable"), "call")
	point, check := countPoint(subject{"scalable", "main"}, kprobes.TrapsIfNeeded)
	r.session(point)
	equal(t, "the mode", kprobes.Counts(point)[0].Mode, kprobes.JumpToAction)
	r.finish()
	check(t, tally{calls: 1})
	equal(t, "the result", strings.Join(r.results(), "\n"), "unsupported")
}

func TestBorrowedThreadsKeepScalableRegisters(t *testing.T) {
	// inLoop runs f while the program is in its loop, and then ends that.
	inLoop := func(t *testing.T, f func(r *run, streaming bool) error) {
		eachScalableMode(t, "loop", func(r *run, streaming bool) {
			flag := inject.Symbol(r.module("scalable"), "looping")
			r.must(r.Resume())
			for looping, deadline := uint64(0), time.Now().Add(patience); looping == 0; time.Sleep(time.Millisecond) {
				r.must(r.Stop(func(spaces []target.Space) (err error) {
					looping, err = inject.Word(r.Backend(), spaces[0], flag)
					return err
				}))
				if time.Now().After(deadline) {
					r.t.Fatal("the program never reached its loop")
				}
			}
			r.must(errors.Join(f(r, streaming), r.cmd.Process.Signal(syscall.SIGUSR1)))
		})
	}
	t.Run("syscall", func(t *testing.T) {
		inLoop(t, func(r *run, _ bool) error {
			return r.Stop(func(spaces []target.Space) error {
				_, err := spaces[0].Alloc(target.Request{Use: target.Private, Size: 1})
				return err
			})
		})
	})
	t.Run("close", func(t *testing.T) { inLoop(t, func(r *run, _ bool) error { return r.Close() }) })
	t.Run("call", func(t *testing.T) {
		inLoop(t, func(r *run, streaming bool) error {
			fn := arch.Callee{Addr: inject.Symbol(r.module("scalable"), "scramble")}
			return r.Stop(func(spaces []target.Space) error {
				got, err := spaces[0].Call(fn)
				if streaming && !errors.Is(err, errors.ErrUnsupported) || !streaming && (got != 7 || err != nil) {
					r.t.Errorf("the call gave %d, %v", got, err)
				}
				return nil
			})
		})
	})
}

// A goroutine's stack has no room for the registers.
func TestProbesAmidSVEInGoAreRefused(t *testing.T) {
	if !testenv.ARM64.Native() {
		t.Skip("this is not arm64")
	}
	r := here.launch(t, "gopher")
	s := r.session()
	for offset, refused := range map[uint64]bool{0: false, 4: false, 8: true, 20: true, 24: false} {
		err := s.Register(&kprobes.Probe{Module: "gopher", Symbol: "main.scalable.abi0", Offset: offset})
		if refused != errors.Is(err, errors.ErrUnsupported) || !refused && err != nil {
			t.Errorf("at offset %d: %v", offset, err)
		}
	}
}
