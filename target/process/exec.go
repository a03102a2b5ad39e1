//go:build linux && (amd64 || arm64 || ppc64le)

package process

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/internal/inject"
	"github.com/ktext/ktext/internal/procfs"
	"github.com/ktext/ktext/target"
)

// load runs a thread that has execed to the start of its new program. If that
// cannot be traced, it lets the thread go and says why.
func (t *thread) load() error {
	if t.gone {
		return target.ErrGone
	}
	exe := t.space.path("exe")
	err := errors.Join(t.p.checkProgram(exe, exe), t.space.memErr)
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
	// Other signals take their course: there are no handlers yet.
	mask, err := t.mask()
	if err != nil {
		return err
	}
	if err := t.setMask(mask &^ signalBit(unix.SIGTRAP)); err != nil {
		return err
	}
	err = inject.RunToStart(t.p.backend, s, starter{t}, inject.Loader(modules, s.auxv), s.auxv[inject.AtEntry])
	return errors.Join(err, t.setMask(mask))
}

// starter is an [inject.Starter].
type starter struct{ *thread }

func (t starter) RunTo(hook, entry uint64) (at uint64, err error) {
	abi := t.p.abi
	if err := t.fetch(); err != nil {
		return 0, err
	}
	if *t.reg(abi.PC) == hook {
		if _, err := t.Step(); err != nil {
			return 0, err
		}
	}
	for _, addr := range []uint64{hook, entry} {
		old := make([]byte, len(abi.Trap))
		if err := t.space.Read(addr, old); err != nil {
			return 0, err
		}
		defer func() { err = errors.Join(err, t.space.Write(addr, old)) }()
		if err := t.space.Write(addr, abi.Trap); err != nil {
			return 0, err
		}
	}
	for {
		t.proceed(unix.PTRACE_CONT)
		if err := t.await(); err != nil {
			return 0, err
		}
		if addr, ok := t.trapAddress(); ok && (addr == hook || addr == entry) {
			t.signal, t.unheard = 0, false
			*t.reg(abi.PC) = addr
			return addr, t.store(t.raw)
		}
	}
}
