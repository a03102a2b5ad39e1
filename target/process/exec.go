//go:build linux && (amd64 || arm64 || ppc64le)

package process

import (
	"cmp"
	"errors"

	"golang.org/x/sys/unix"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/internal/inject"
	"github.com/ktext/ktext/internal/procfs"
	"github.com/ktext/ktext/patch"
	"github.com/ktext/ktext/target"
)

// load runs a thread that has execed to the start of its new program. If that
// cannot be traced, it lets the thread go and says why.
func (t *thread) load() error {
	if t.gone {
		return target.ErrGone
	}
	exe := t.space.path("exe")
	err := errors.Join(t.p.checkProgram(exe, exe), t.space.memErr, t.checkShadowStack(true))
	if err == nil && gainsPrivilege(exe) && procfs.ReadStatus(t.tid).Number("NoNewPrivs") == 0 {
		err = errors.Join(unix.EPERM, t.repeatExec())
	}
	if err == nil {
		err = t.runToStart()
	}
	if err != nil && !t.gone {
		t.detach()
		if t.tid == t.p.pid && t.gone && !t.p.finished() {
			t.p.letGo = true
		}
	}
	return err
}

// repeatExec makes the thread start with the exec that it has just finished.
// Done untraced, that gives the privileges which the kernel has withheld.
func (t *thread) repeatExec() error {
	s, abi := t.space, t.p.abi
	var regs arch.Regs
	if err := errors.Join(t.park(), s.readAuxv(), t.Regs(&regs)); err != nil {
		return err
	}
	addr, err := s.findSyscall()
	if err != nil {
		return err
	}
	// A new stack has argc, argv and envp; each list ends in a null pointer.
	argv := regs[abi.SP] + 8
	argc, err := inject.Word(t.p.backend, s, regs[abi.SP])
	if err != nil {
		return err
	}
	inject.SetSyscall(abi, &regs, addr, unix.SYS_EXECVE, s.auxv[inject.AtExecFn], argv, argv+8*argc+8)
	return t.SetRegs(&regs)
}

// runToStart runs the only thread of a new program through its loader.
func (t *thread) runToStart() error {
	s := t.space
	if err := t.park(); err != nil {
		return err
	}
	modules, err := s.Modules()
	if err != nil || s.auxv[inject.AtBase] == 0 {
		return err
	}
	loader := inject.Loader(modules, s.auxv)
	var way inject.Starter = byTrap{t}
	if hasRoomForAnnouncer(loader) {
		way = bySyscall{t}
	}
	return inject.RunToStart(t.p.backend, s, way, loader, s.auxv[inject.AtEntry])
}

// hasRoomForAnnouncer reports whether the loader's hook does nothing, as it
// should, and is followed by enough padding.
func hasRoomForAnnouncer(loader target.Module) bool {
	const longestEmpty = 16 // a landing pad, a return, and ppc64's traceback table
	funcs, hook := loader.Object.Funcs(), inject.LoaderHook(loader)-loader.Bias
	i := target.FuncAt(funcs, hook)
	return i >= 0 && i+1 < len(funcs) && funcs[i].Start == hook && funcs[i].Len() <= longestEmpty && funcs[i+1].Start-hook >= uint64(len(announcer))
}

// replaced runs f while code stands at addr.
func (s *space) replaced(addr uint64, code []byte, f func() error) error {
	old, patcher := make([]byte, len(code)), patch.New(s, s.p.backend)
	if err := s.Read(addr, old); err != nil {
		return err
	}
	if err := patcher.Replace(addr, old, code); err != nil {
		return err
	}
	return cmp.Or(f(), patcher.Replace(addr, code, old))
}

// runUntil resumes t again and again, with its signals, until arrived says so.
// Then it puts the thread on the address that arrived has returned.
func (t *thread) runUntil(request int, arrived func() (uint64, bool)) error {
	for {
		t.proceed(request)
		if err := t.await(); err != nil {
			return err
		}
		if addr, ok := arrived(); ok {
			t.signal, t.unheard = 0, false
			*t.reg(t.p.abi.PC) = addr
			return t.store(t.raw)
		}
	}
}

// bySyscall is an [inject.Starter] that has the hook make a system call. Unlike
// a trap, that does no harm if we die, and leaves SIGTRAP's disposition alone.
type bySyscall struct{ *thread }

func (t bySyscall) RunTo(hook, _ uint64) (uint64, error) {
	if err := t.fetch(); err != nil {
		return 0, err
	}
	pc, stops := t.reg(t.p.abi.PC), 2 // the call's entry and exit
	if *pc == hook {
		stops *= 2
	}
	err := t.space.replaced(hook, announcer, func() error {
		return t.runUntil(unix.PTRACE_SYSCALL, func() (uint64, bool) {
			if t.last.signal == syscallStop && t.fetch() == nil && *pc-hook < uint64(len(announcer)) {
				stops--
			}
			return hook, stops == 0
		})
	})
	return hook, cmp.Or(err, t.park())
}

// byTrap is the [inject.Starter] for any other loader.
type byTrap struct{ *thread }

func (t byTrap) RunTo(hook, entry uint64) (at uint64, err error) {
	mask, err := t.mask()
	if err = cmp.Or(err, t.fetch()); err == nil && *t.reg(t.p.abi.PC) == hook {
		_, err = t.Step()
	}
	if err != nil {
		return 0, err
	}
	s, trap := t.space, t.p.abi.Trap
	err = t.masked(mask, ^mask|signalBit(unix.SIGTRAP), func() error {
		return s.replaced(hook, trap, func() error {
			return s.replaced(entry, trap, func() error {
				return t.runUntil(unix.PTRACE_CONT, func() (_ uint64, ok bool) {
					at, ok = t.trapAddress()
					return at, ok && (at == hook || at == entry)
				})
			})
		})
	})
	return at, err
}
