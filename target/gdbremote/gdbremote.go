// Package gdbremote is the target for a Linux program behind the GDB stub of
// qemu-user, so that code for any architecture can be traced on any machine:
//
//	qemu-aarch64 -g /tmp/stub ./program
//
// That stub stops only the thread that has something to report, cannot be
// interrupted, and follows no fork or exec. What cannot be made safe in spite
// of that fails with an error that matches [errors.ErrUnsupported]:
//
//   - When the program is about to fork or exec, or to start a thread while it
//     has traps, it is restored and let go, and [Program.Err] says why.
//   - Stop fails while there are several threads.
//   - Shared memory, and Stop while the program runs, need an emulator that
//     runs on this machine as this user.
package gdbremote

import (
	"errors"
	"fmt"
	"sync"
	"syscall"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/internal/inject"
	"github.com/ktext/ktext/internal/rsp"
	"github.com/ktext/ktext/internal/turn"
	"github.com/ktext/ktext/target"
	"github.com/ktext/ktext/target/image"
)

// Program is a program behind a stub. It is a [target.Target].
type Program struct {
	backend arch.Prober
	abi     *arch.ABI
	calls   moreSyscalls
	space   *space
	local   *emulator // nil unless it is known to run on this machine

	clock    target.Clock
	clockErr error

	done chan struct{}
	// The next three are set before done is closed.
	status syscall.WaitStatus
	exited bool
	err    error

	closeOnce sync.Once
	closeErr  error

	// turn guards the rest, and the space.
	turn     turn.Lock
	client   *rsp.Client
	regs     *rsp.Registers
	observer target.Observer
	held     bool        // it waits for Resume
	flight   chan report // set while it runs
	thread   *thread     // the one that has stopped
	signals  []int       // what that thread is to get
	wakes    int         // signals of ours that are on their way
	threaded bool        // it has started a thread
	deaf     bool        // we have hung up, and only wait for its end
	refusal  error       // why it is being let go

}

var _ target.Target = (*Program)(nil)

// Dial connects to the stub at addr, which is host:port or the path of a
// socket, and behind which the program in the file imagePath waits to start.
// It holds the program until [Program.Resume] at the point where its libraries
// are loaded and none of their constructors has run.
func Dial(addr, imagePath string, backends ...arch.Backend) (*Program, error) {
	main, err := image.Open(imagePath, backends...)
	if err != nil {
		return nil, err
	}
	prober, ok := main.Backend().(arch.Prober)
	calls, known := syscallsOf[main.Backend().Info().Machine]
	switch {
	case !ok || !known:
		return nil, fmt.Errorf("programs for %s cannot be probed: %w", main.Backend().Info().Name, errors.ErrUnsupported)
	case main.IsGo():
		return nil, fmt.Errorf("%s is a Go program, whose threads take signals at the same time, which breaks qemu-user's stub; "+
			"trace it on a machine of its own kind: %w", imagePath, errors.ErrUnsupported)
	}
	client, err := rsp.Dial(addr)
	if err != nil {
		return nil, err
	}
	p := &Program{
		backend: prober, abi: prober.ABI(), calls: calls, client: client,
		done: make(chan struct{}), observer: inject.OrNobody(nil), held: true,
	}
	p.turn.Take()
	defer p.turn.Give()
	if err := p.start(main); err != nil {
		p.detach(nil)
		return nil, fmt.Errorf("the program behind %q: %w", addr, err)
	}
	return p, nil
}

// Backend returns the backend of the program's file.
func (p *Program) Backend() arch.Backend { return p.backend }

// Caps says that traps are caught. The program was started for us.
func (p *Program) Caps() target.Caps { return target.Caps{Traps: true, Owned: true} }

// Stop calls f while the program does not run.
func (p *Program) Stop(f func(spaces []target.Space) error) error {
	return p.inside(func() error {
		if err := p.halt(false); err != nil {
			return err
		}
		if p.ended() {
			return f(nil)
		}
		return f([]target.Space{p.space})
	})
}

// inside runs f with the turn, and then lets the program run if it may.
func (p *Program) inside(f func() error) error {
	outermost := p.turn.Take()
	defer p.turn.Give()
	if outermost {
		defer p.release()
	}
	return f()
}

// Observe sets the observer. It is called inside [Program.Stop].
func (p *Program) Observe(o target.Observer) {
	p.turn.Take()
	defer p.turn.Give()
	p.observer = inject.OrNobody(o)
}

// Resume lets the program start.
func (p *Program) Resume() error {
	return p.inside(func() error {
		if p.held = false; p.ended() {
			return target.ErrGone
		}
		return nil
	})
}

// Done is closed when the program has ended or been let go.
func (p *Program) Done() <-chan struct{} { return p.done }

func (p *Program) ended() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// Err says, after Done, why the program was lost or had to be let go.
func (p *Program) Err() error {
	if !p.ended() {
		return nil
	}
	return p.err
}

// Wait waits for the program to end and returns how it did. It fails if the
// program was lost or let go before that.
func (p *Program) Wait() (syscall.WaitStatus, error) {
	if <-p.done; p.exited || p.err != nil {
		return p.status, p.err
	}
	return p.status, fmt.Errorf("the program is no longer traced: %w", target.ErrGone)
}

// Close has the observer undo its work, and lets the program run on. If the
// program has had to be let go already, it says why.
func (p *Program) Close() error {
	if p.turn.Held() {
		return errors.New("a program cannot be closed from inside Stop or a handler")
	}
	p.closeOnce.Do(func() {
		p.turn.Take()
		observer := p.observer
		p.turn.Give()
		err := observer.Closing()
		p.closeErr = errors.Join(err, p.inside(func() error {
			if p.deaf {
				p.observer = inject.OrNobody(nil)
				p.finish(nil)
				return nil
			}
			if err := p.halt(true); err != nil {
				// Hanging up would leave the stub's breakpoints to kill it.
				p.refusal, p.observer = err, inject.OrNobody(nil)
				p.finish(nil)
				return fmt.Errorf("the program will be let go when it next stops: %w", err)
			}
			p.detach(p.refusal)
			return p.refusal
		}))
	})
	return p.closeErr
}
