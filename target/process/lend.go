//go:build linux && (amd64 || arm64 || ppc64le)

package process

import (
	"cmp"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/internal/inject"
	"github.com/ktext/ktext/target"
)

// await waits until t, which is running, has stopped. Other threads' reports
// are noted meanwhile: t's death may be reported only after theirs.
func (t *thread) await() error {
	t.p.collectWhile(func() bool { return t.running })
	if t.gone {
		return target.ErrGone
	}
	return nil
}

// run resumes t until it stops for something other than an interrupt or job
// control. A signal that is not a fault is put back, to be delivered later.
func (t *thread) run(request int) error {
	for {
		t.proceed(request)
		if err := t.await(); err != nil {
			return err
		}
		if t.last.event == 0 && (t.signal == 0 || t.info.isFault()) {
			return nil
		}
		if err := t.block(t.signal); err != nil {
			return err
		}
	}
}

// block adds sig, unless zero, to the thread's mask. The kernel queues a
// signal again if it is blocked by the time the thread resumes with it.
func (t *thread) block(sig unix.Signal) error {
	if sig == 0 {
		return nil
	}
	mask, err := t.mask()
	if err != nil {
		return err
	}
	return t.setMask(mask | signalBit(sig))
}

// park brings t to the stop at which an interrupt leaves a thread, without
// running an instruction. Any system call that it was in has then returned, and
// the kernel has yet to restart it.
func (t *thread) park() error {
	for t.last.event != unix.PTRACE_EVENT_STOP {
		if t.gone {
			return target.ErrGone
		}
		if err := ptrace(unix.PTRACE_INTERRUPT, t.tid, 0, 0); err != nil {
			return err
		}
		t.proceed(unix.PTRACE_CONT)
		if err := t.await(); err != nil {
			return err
		}
	}
	return nil
}

// prepare makes t fit to run for us, and returns its signal mask. A signal that
// it was about to get stays pending.
func (t *thread) prepare() (mask uint64, err error) {
	if t.gone {
		return 0, target.ErrGone
	}
	if mask, err = t.mask(); err != nil {
		return 0, err
	}
	if t.signal != 0 && t.info.isFault() && t.signal != unix.SIGTRAP {
		t.signal = 0 // the instruction will fault again
	}
	if sig := t.signal; sig != 0 {
		return mask, errors.Join(t.block(sig), t.park(), t.setMask(mask))
	}
	if t.last.event != 0 {
		err = t.park()
	}
	return mask, err
}

// lend runs f, which may run t, with no signal delivered but those in allow.
func (t *thread) lend(allow uint64, f func() error) error {
	mask, err := t.prepare()
	if err != nil {
		return err
	}
	return t.masked(mask, allow, f)
}

func (t *thread) masked(mask, allow uint64, f func() error) error {
	t.lent = true
	defer func() { t.lent = false }()
	err := t.setMask(^allow)
	if err == nil {
		err = f()
	}
	if restoreErr := t.setMask(mask); err == nil {
		err = restoreErr
	}
	return err
}

// divert runs f with the thread's registers as set changes them, and then
// puts them back. set also gets the signal mask that the thread must regain.
// Unless it provides for that, our death in between would harm the program, so
// all that can be done outside is.
func (t *thread) divert(allow uint64, set func(r *arch.Regs, mask uint64) error, f func() error) error {
	mask, err := t.prepare()
	if err != nil {
		return err
	}
	var regs arch.Regs
	if err := errors.Join(t.abortSequence(), t.keepRestart(mask), t.Regs(&regs)); err != nil {
		return err
	}
	saved := t.raw
	if err = set(&regs, mask); err == nil {
		raw := t.merged(&regs)
		raw.forgetSyscall()
		if err = t.store(raw); err == nil {
			err = t.masked(mask, allow, f)
		}
		t.signal, t.unheard = 0, false
		t.leaveSyscall()
	}
	return cmp.Or(err, t.store(saved), t.park())
}

// syscall makes a system call in t, with the instruction at addr if need be.
func (t *thread) syscall(addr, number uint64, args ...uint64) (uint64, error) {
	wiped, err := t.wipedBySyscall()
	if err != nil {
		return 0, err
	}
	var regs arch.Regs
	clean := func() {}
	err = t.divert(faultSignals&^signalBit(unix.SIGTRAP), func(r *arch.Regs, mask uint64) error {
		if at, undo := t.space.plant(t.lifeline(mask, false)); undo != nil {
			addr, clean = at, undo
		}
		inject.SetSyscall(t.p.abi, r, addr, number, args...)
		return nil
	}, func() error {
		if err := cmp.Or(t.toSyscallStop(), t.toSyscallStop()); err != nil { // its entry, and its exit
			return err
		}
		return t.Regs(&regs)
	})
	clean()
	if err = cmp.Or(err, t.putVectors(wiped...)); err != nil {
		return 0, err
	}
	return inject.SyscallResult(t.p.abi, &regs)
}

func (t *thread) toSyscallStop() error {
	if t.gone {
		return target.ErrGone
	}
	err := t.run(unix.PTRACE_SYSCALL)
	if sig := t.signal; err == nil && sig != 0 {
		t.signal = 0
		return fmt.Errorf("a system call instruction raised %v", sig)
	}
	return err
}

// call runs a function. It returns to a lifeline, or for want of one, to address
// zero, where it faults.
func (t *thread) call(fn arch.Callee, args []uint64) (uint64, error) {
	saved, err := t.vectorsForCall()
	if err != nil {
		return 0, err
	}
	abi := t.p.abi
	var (
		line   arch.Range
		result uint64
	)
	clean := func() {}
	err = t.divert(faultSignals, func(r *arch.Regs, mask uint64) error {
		code := t.lifeline(mask, true)
		if at, undo := t.space.plant(code); undo != nil {
			line, clean = arch.Range{Start: at, End: at + uint64(len(code))}, undo
		}
		return inject.SetCall(t.p.backend, t.space, r, fn, line.Start, args...)
	}, func() error {
		var regs arch.Regs
		for {
			if err := cmp.Or(t.run(unix.PTRACE_SYSCALL), t.Regs(&regs)); err != nil {
				return err
			}
			switch sig := t.signal; {
			case regs[abi.PC] == 0:
				result = regs[abi.Result]
				return nil
			case line.Contains(regs[abi.PC]):
				result = regs[abi.Args[0]]
				return t.toSyscallStop() // its exit
			case sig == 0: // a system call of its own
			default: // it may have a probe in it
				if addr, ok := t.trapAddress(); !ok || !t.p.observer.Trap(t, addr) {
					return fmt.Errorf("the function at %#x raised %v at %#x", fn.Addr, sig, regs[abi.PC])
				}
				t.signal = 0
			}
		}
	})
	clean()
	return result, errors.Join(err, t.putVectors(saved...))
}

func (t *thread) Step() (done bool, err error) {
	if t.vforked != nil {
		return false, errors.New("a thread that waits for its vfork child cannot step")
	}
	err = t.lend(faultSignals, func() error {
		if err := t.run(unix.PTRACE_SINGLESTEP); err != nil {
			return err
		}
		if _, trapped := t.trapAddress(); t.signal == unix.SIGTRAP && !trapped {
			done, t.signal, t.unheard = true, 0, false
		}
		return nil
	})
	return done, err
}
