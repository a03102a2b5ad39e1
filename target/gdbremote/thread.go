package gdbremote

import (
	"errors"
	"fmt"
	"slices"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/internal/inject"
	"github.com/ktext/ktext/internal/rsp"
	"github.com/ktext/ktext/target"
)

// thread is the thread that the stub has stopped.
type thread struct {
	p      *Program
	id     rsp.Thread
	regs   arch.Regs
	cached bool
}

func (t *thread) Space() target.Space { return t.p.space }
func (t *thread) ID() int             { return t.id.TID }
func (t *thread) OwnID() int          { return t.id.TID }

func (t *thread) fetch() error {
	if t.p.space.gone {
		return target.ErrGone
	}
	if t.cached {
		return nil
	}
	err := t.p.regs.Read(t.id, &t.regs)
	t.cached = err == nil
	return err
}

// pc returns the fetched program counter.
func (t *thread) pc() uint64 { return t.regs[t.p.abi.PC] }

func (t *thread) Regs(r *arch.Regs) error {
	err := t.fetch()
	*r = t.regs
	return err
}

func (t *thread) SetRegs(r *arch.Regs) error {
	if err := t.fetch(); err != nil {
		return err
	}
	regs := *r
	t.p.abi.Moved(&regs, t.pc())
	err := t.p.regs.Write(t.id, &t.regs, &regs)
	t.regs, t.cached = regs, err == nil
	return err
}

// run resumes the thread until it traps or faults, and returns that signal.
// Any other is kept for later.
func (t *thread) run(a rsp.Action) (signal int, err error) {
	p := t.p
	for a.Thread = t.id; ; a.Signal = 0 {
		var r report
		if r.err = p.client.Resume(a); r.err == nil {
			r.Stop, r.err = p.client.Wait()
		}
		if r.err == nil && r.Kind == rsp.Stopped && r.Thread != t.id {
			r.err = fmt.Errorf("two threads stopped at once, which breaks qemu-user's stub: %w", errors.ErrUnsupported)
		}
		if err := p.note(r); err != nil {
			return 0, err
		}
		if isFault(r.Signal) {
			return r.Signal, t.fetch()
		}
		if !p.isWake(r.Signal) {
			p.signals = append(p.signals, r.Signal)
		}
	}
}

func (t *thread) Step() (bool, error) {
	if err := errors.Join(t.fetch(), t.p.space.protect()); err != nil {
		return false, err
	}
	signal, err := t.run(rsp.Action{Step: true})
	if err == nil && signal != rsp.SigTrap {
		t.p.signals = slices.Insert(t.p.signals, 0, signal)
	}
	return signal == rsp.SigTrap, err
}

// runTo runs the thread until it is at one of the addresses. Traps on the way
// are the observer's, and other signals are errors.
func (t *thread) runTo(addrs ...uint64) (err error) {
	p, s := t.p, t.p.space
	for _, addr := range addrs {
		if err := s.setBreak(addr, func() { s.goals[addr]++ }); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, s.setBreak(addr, func() { s.goals[addr]-- })) }()
	}
	for {
		signal, err := t.run(rsp.Action{})
		switch {
		case err != nil:
			return err
		case signal == rsp.SigTrap && slices.Contains(addrs, t.pc()):
			return nil
		case signal != rsp.SigTrap || !s.traps[t.pc()] || !p.observer.Trap(t, t.pc()):
			return fmt.Errorf("the program got signal %d at %#x", linuxSignal(signal), t.pc())
		}
	}
}

// RunTo implements [inject.Starter].
func (t *thread) RunTo(hook, entry uint64) (uint64, error) {
	if err := t.fetch(); err != nil {
		return 0, err
	}
	if t.pc() == hook {
		if _, err := t.Step(); err != nil {
			return 0, err
		}
	}
	err := t.runTo(hook, entry)
	return t.pc(), err
}

// divert runs the thread to end with the registers that set gives it, and
// returns them as they are there. It leaves the thread as it was.
func (t *thread) divert(end uint64, set func(*arch.Regs) error) (arch.Regs, error) {
	var saved arch.Regs
	if err := t.Regs(&saved); err != nil {
		return saved, err
	}
	regs := saved
	err := set(&regs)
	if err == nil {
		err = t.SetRegs(&regs)
	}
	if err == nil {
		err = t.runTo(end)
	}
	regs = t.regs
	if restoreErr := t.SetRegs(&saved); err == nil {
		err = restoreErr
	}
	return regs, err
}

// syscall makes a system call in the thread.
func (t *thread) syscall(number uint64, args ...uint64) (uint64, error) {
	abi, at := t.p.abi, t.p.space.syscall
	regs, err := t.divert(at.End, func(r *arch.Regs) error {
		inject.SetSyscall(abi, r, at.Start, number, args...)
		return nil
	})
	if err != nil {
		return 0, err
	}
	return inject.SyscallResult(abi, &regs)
}

// streaming reports whether the thread is in the streaming mode of arm64's SME.
func (t *thread) streaming() bool {
	svcr, err := t.p.regs.Get(t.id, "SVCR")
	return err == nil && svcr&1 != 0
}

// call runs a function. It restores every register that the stub has and that
// has changed, since the ABI lists only the general ones.
func (t *thread) call(fn arch.Callee, args []uint64) (uint64, error) {
	const enough = 200 // the vector registers come before this number everywhere
	p := t.p
	if err := errors.Join(p.space.protect(), p.client.Select(t.id)); err != nil {
		return 0, err
	}
	if t.streaming() {
		return 0, inject.ErrStreaming
	}
	get := func(n int) string {
		digits, _ := p.client.Query(fmt.Sprintf("p%x", n)) // an error is no such register
		return string(digits)
	}
	saved := make([]string, enough)
	for n := range saved {
		saved[n] = get(n)
	}
	end := p.space.syscall.Start
	regs, err := t.divert(end, func(r *arch.Regs) error { return inject.SetCall(p.backend, p.space, r, fn, end, args...) })
	for n, digits := range saved {
		if digits != "" && get(n) != digits {
			_ = p.client.Command(fmt.Sprintf("P%x=%s", n, digits)) // some, such as counters, cannot be set
		}
	}
	return regs[p.abi.Result], errors.Join(err, p.client.Err())
}
