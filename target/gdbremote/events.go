package gdbremote

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/ktext/ktext/internal/rsp"
	"github.com/ktext/ktext/target"
)

// patience is how long a running program may take to stop.
const patience = 10 * time.Second

// report is what came of letting the program run.
type report struct {
	rsp.Stop
	err error
}

var errThreads = fmt.Errorf("qemu-user cannot stop a program that has several threads; "+
	"make changes before it starts them: %w", errors.ErrUnsupported)

// release lets a stopped program run, unless it is held.
func (p *Program) release() {
	if p.flight != nil || p.held || p.refusal != nil || p.ended() {
		return
	}
	err := p.space.protect()
	// A resumption carries one signal, so any others each take a step.
	for ; err == nil && len(p.signals) > 0; p.signals = p.signals[1:] {
		p.observer.Signal(p.thread, isFault(p.signals[0]))
		if len(p.signals) <= 1 {
			break
		}
		_, err = p.thread.run(rsp.Action{Step: true, Signal: p.signals[0]})
	}
	action := rsp.Action{Thread: p.thread.id}
	if len(p.signals) > 0 {
		action.Signal, p.signals = p.signals[0], nil
	}
	if err == nil {
		err = p.client.Resume(action, rsp.Action{})
	}
	if err != nil {
		p.lose(err)
		return
	}
	p.fly(p.client.Wait)
}

// fly handles the report that wait returns, whenever that is.
func (p *Program) fly(wait func() (rsp.Stop, error)) {
	flight := make(chan report, 1)
	p.flight = flight
	go func() {
		stop, err := wait()
		flight <- report{stop, err}
		_ = p.inside(func() error { // which cannot fail
			if p.flight == flight { // otherwise halt has taken the report
				p.handle(<-flight)
			}
			return nil
		})
	}()
}

// handle deals with the report that ends a flight.
func (p *Program) handle(r report) {
	abandoned := p.ended()
	if p.flight = nil; p.note(r) != nil {
		return
	}
	t := p.thread
	switch {
	case p.isWake(r.Signal):
	case r.Signal == gdbProfileSignal && !abandoned && p.hangUp():
	case r.Signal != rsp.SigTrap:
		p.signals = append(p.signals, r.Signal)
	case t.fetch() != nil:
	case !p.space.breaksAt(t.pc()):
		p.signals = append(p.signals, r.Signal)
	case abandoned:
	default:
		p.trapped(t)
	}
	if abandoned {
		p.detach(nil)
	}
}

// hangUp leaves the stub, if there are several threads, and reports whether it
// did. The profiling timer of a program built with -pg would soon stop two at
// once. Probes go on working through shared memory.
func (p *Program) hangUp() bool {
	if p.local == nil || !p.threaded || p.local.hasOneThread() {
		return false
	}
	wait := p.local.watch(p.done)
	if wait == nil {
		return false
	}
	p.deaf = true
	p.disconnect()
	p.fly(wait)
	return true
}

// trapped deals with a breakpoint of ours or of the observer's.
func (p *Program) trapped(t *thread) {
	addr := t.pc()
	if g, ok := p.space.guards[addr]; ok && !p.pass(g) {
		return
	}
	if p.space.traps[addr] && !p.observer.Trap(t, addr) {
		// It has disowned its trap, which is nothing that the program did.
		_, _ = t.Step() // a failure that matters is seen on resuming
	}
}

// note takes in a report, and fails if the program is not there any more.
func (p *Program) note(r report) error {
	switch {
	case errors.Is(r.err, rsp.ErrClosed):
		p.lose(fmt.Errorf("%w: the program was killed, or it execed, which qemu-user does not follow", r.err))
	case errors.Is(r.err, target.ErrGone):
		p.lose(nil)
	case r.err != nil:
		p.lose(r.err)
	case r.Kind == rsp.Stopped:
		if p.thread == nil || p.thread.id != r.Thread {
			p.thread = &thread{p: p, id: r.Thread}
		}
		p.thread.cached = false
		return nil
	default:
		if !p.ended() {
			p.status, p.exited = waitStatus(r.Stop), true
		}
		p.lose(nil)
	}
	return errors.Join(target.ErrGone, r.err)
}

// lose ends the connection to a program that has gone or cannot be reached.
func (p *Program) lose(cause error) {
	_ = p.client.Close() // there is nothing left to send
	if s := p.space; s != nil && !s.gone {
		s.gone = true
		p.observer.SpaceEnded(s)
	}
	p.finish(cause)
}

func (p *Program) finish(cause error) {
	if !p.ended() {
		p.err = cause
		p.local.close()
		close(p.done)
	}
}

func (p *Program) isWake(signal int) bool {
	if signal != gdbWakeSignal || p.wakes == 0 {
		return false
	}
	p.wakes = 0 // those that overlapped have merged
	return true
}

// halt stops the program. With anyThread, it is enough that one thread stops.
func (p *Program) halt(anyThread bool) error {
	var expired <-chan time.Time
	for p.flight != nil && !p.ended() {
		if expired == nil {
			expired = time.After(patience)
		}
		if len(p.flight) == 0 && p.wakes == 0 {
			if err := p.wake(anyThread); err != nil {
				return err
			}
		}
		select {
		case r := <-p.flight:
			// A signal is delivered at once, while the stub has its details.
			if p.handle(r); len(p.signals) > 0 {
				p.release()
			}
		case <-time.After(time.Millisecond):
		case <-expired:
			return fmt.Errorf("the program sleeps or blocks SIGPWR, and under qemu-user stopping it would disturb that: %w", errors.ErrUnsupported)
		}
	}
	if p.threaded && !anyThread && !p.ended() {
		if threads, err := p.client.Threads(); err != nil {
			return err
		} else if len(threads) > 1 {
			return errThreads
		}
	}
	return nil
}

// wake sends the signal that stops a running program, if now is a good time.
func (p *Program) wake(anyThread bool) error {
	if p.local == nil {
		return fmt.Errorf("qemu-user cannot be interrupted from another machine or user; "+
			"make changes before the program starts, or from a handler: %w", errors.ErrUnsupported)
	}
	if p.deaf || p.threaded && !anyThread && !p.local.awaitOneThread() {
		return errThreads
	}
	if p.local.wake(p.space.shared) {
		p.wakes++
	}
	return nil
}

// detach lets a stopped program go, and gives it the signals it is owed.
func (p *Program) detach(cause error) {
	if s := p.space; s != nil && !s.gone {
		s.leave()
		for _, signal := range p.signals {
			_, _ = p.thread.run(rsp.Action{Step: true, Signal: signal}) // which may end it
		}
		s.gone = true
	}
	p.signals = nil
	p.disconnect()
	p.finish(cause)
}

// disconnect drops every breakpoint and leaves the stub, whose program runs on.
// If any of that fails, the program has gone.
func (p *Program) disconnect() {
	if !p.client.Has("qXfer:auxv:read") {
		_ = p.client.Detach() // it is a whole machine
		return
	}
	if s := p.space; s != nil {
		addrs := slices.Concat(slices.Collect(maps.Keys(s.traps)), slices.Collect(maps.Keys(s.guards)))
		slices.Sort(addrs)
		_ = p.client.ClearBreak(len(p.abi.Trap), slices.Compact(addrs)...)
	}
	p.client.HangUp()
}
