//go:build linux && (amd64 || arm64 || ppc64le)

package process

import (
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/internal/inject"
	"github.com/ktext/ktext/internal/procfs"
	"github.com/ktext/ktext/target"
)

// await waits until t, which is running, has stopped. Other threads' reports
// are noted meanwhile: t's death may be reported only after theirs.
func (t *thread) await() error {
	for t.running && t.p.collect() {
	}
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

// lend runs f, which may run t, with no signal delivered but those in allow.
// A signal that t was about to get stays pending.
func (t *thread) lend(allow uint64, f func() error) error {
	if t.gone {
		return target.ErrGone
	}
	mask, err := t.mask()
	if err != nil {
		return err
	}
	t.lent = true
	defer func() { t.lent = false }()
	if t.signal != 0 && t.info.isFault() && t.signal != unix.SIGTRAP {
		t.signal = 0 // the instruction will fault again
	}
	if t.signal != 0 || t.last.event != 0 {
		if err = t.block(t.signal); err == nil {
			err = t.park()
		}
	}
	if err == nil {
		err = t.setMask(^allow)
	}
	if err == nil {
		err = f()
	}
	if restoreErr := t.setMask(mask); err == nil {
		err = restoreErr
	}
	return err
}

// divert runs f with the thread's registers as set changes them, and then
// puts them back. From the first change to the last, our death would harm the
// program, so all that can be done outside is.
func (t *thread) divert(allow uint64, set func(*arch.Regs) error, f func() error) error {
	err := t.lend(allow, func() error {
		var regs arch.Regs
		if err := t.Regs(&regs); err != nil {
			return err
		}
		saved := t.raw
		if err := set(&regs); err != nil {
			return err
		}
		raw := t.merged(&regs)
		raw.forgetSyscall()
		err := t.store(raw)
		if err == nil {
			err = f()
		}
		t.signal, t.unheard = 0, false
		t.leaveSyscall()
		if restoreErr := t.store(saved); err == nil {
			err = restoreErr
		}
		return err
	})
	if parkErr := t.park(); err == nil {
		err = parkErr
	}
	return err
}

// syscall makes t run the system call instruction at addr.
func (t *thread) syscall(addr, number uint64, args ...uint64) (uint64, error) {
	var regs arch.Regs
	err := t.divert(faultSignals&^signalBit(unix.SIGTRAP), func(r *arch.Regs) error {
		inject.SetSyscall(t.p.abi, r, addr, number, args...)
		return nil
	}, func() error {
		for range 2 { // to its entry, and to its exit
			if err := t.run(unix.PTRACE_SYSCALL); err != nil {
				return err
			}
			if t.signal != 0 {
				return fmt.Errorf("the system call instruction at %#x raised %v", addr, t.signal)
			}
		}
		return t.Regs(&regs)
	})
	if err != nil {
		return 0, err
	}
	return inject.SyscallResult(t.p.abi, &regs)
}

// call runs a function, which returns to address zero and faults there.
func (t *thread) call(fn arch.Callee, args []uint64) (uint64, error) {
	restore, err := t.saveVectors()
	if err != nil {
		return 0, err
	}
	abi := t.p.abi
	var regs arch.Regs
	err = t.divert(faultSignals, func(r *arch.Regs) error {
		return inject.SetCall(t.p.backend, t.space, r, fn, 0, args...)
	}, func() error {
		for {
			if err := t.run(unix.PTRACE_CONT); err != nil {
				return err
			}
			if err := t.Regs(&regs); err != nil || regs[abi.PC] == 0 {
				return err
			}
			// The function may have a probe in it.
			sig := t.signal
			if addr, ok := t.trapAddress(); !ok || !t.p.observer.Trap(t, addr) {
				return fmt.Errorf("the function at %#x raised %v at %#x", fn.Addr, sig, regs[abi.PC])
			}
			t.signal = 0
		}
	})
	return regs[abi.Result], errors.Join(err, restore())
}

// saveVectors returns a function that restores the registers which
// NT_PRSTATUS leaves out.
func (t *thread) saveVectors() (restore func() error, err error) {
	saved := make([][]byte, len(vectorSets))
	for i, kind := range vectorSets {
		buf := make([]byte, 64<<10)
		if n, err := regset(unix.PTRACE_GETREGSET, t.tid, kind, buf); err == nil {
			saved[i] = buf[:n]
		} else if errors.Is(err, target.ErrGone) {
			return nil, err
		} // otherwise this CPU does not have them
	}
	return func() error {
		for i, buf := range saved {
			if len(buf) == 0 {
				continue
			}
			if _, err := regset(unix.PTRACE_SETREGSET, t.tid, vectorSets[i], buf); err != nil {
				return fmt.Errorf("restore vector registers: %w", err)
			}
		}
		return nil
	}, nil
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

// borrow returns a stopped thread to run something. It prefers one that loses
// nothing by that: with no signal to put back, and not in a system call.
func (s *space) borrow() (*thread, error) {
	cost := func(t *thread) int {
		switch {
		case t.signal != 0:
			return 2
		case t.fetch() != nil || t.restarts():
			return 1
		}
		return 0
	}
	idle := slices.DeleteFunc(slices.Clone(s.threads), func(t *thread) bool { return t.running || t.lent || t.vforked != nil })
	switch {
	case len(s.threads) == 0:
		return nil, target.ErrGone
	case len(idle) == 0:
		return nil, errors.New("no thread is stopped: call this inside Stop")
	}
	t := slices.MinFunc(idle, func(a, b *thread) int { return cost(a) - cost(b) })
	return t, t.checkSeccomp()
}

// checkSeccomp refuses a thread with a filter that we do not run under
// ourselves, since a filter may kill it for any call that it does not expect.
func (t *thread) checkSeccomp() error {
	const strict, mode, count = 1, "Seccomp", "Seccomp_filters"
	its := procfs.ReadStatus(t.tid)
	if its.Number(mode) == 0 {
		return nil
	}
	if ours := procfs.ReadStatus(unix.Gettid()); its.Number(mode) != strict && ours.Number(mode) != 0 && its.Number(count) == ours.Number(count) {
		return nil
	}
	return fmt.Errorf("process %d is confined by seccomp, which might kill it for our system calls; "+
		"run it without its filter, or run ktext in the same container: %w", t.tgid, errors.ErrUnsupported)
}
