package kernel

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/internal/rsp"
	"github.com/ktext/ktext/target"
)

// link is the connection to the emulator. The guest runs while nobody holds it.
type link struct {
	k    *Kernel
	done chan struct{}
	cpus []*cpu

	mu      sync.Mutex // guards the rest, and the CPUs
	changed sync.Cond
	client  *rsp.Client
	regs    *rsp.Registers
	holds   int
	running bool
	// interrupted is set from a request to stop until the stop.
	interrupted bool
	ended       bool
	err         error
	breaks      map[uint64]int
	view        view
	// known is memory that has been read since the guest stopped, in order of address.
	known []arch.Code
	// ran is how long the guest had run when it was resumed.
	ran     time.Duration
	resumed time.Time
}

func newLink(k *Kernel, client *rsp.Client) (l *link, err error) {
	l = &link{k: k, client: client, holds: 1, breaks: map[uint64]int{}, done: make(chan struct{})}
	l.changed.L = &l.mu
	if l.regs, err = client.Registers(k.abi, k.prober.Info().ByteOrder); err != nil {
		return nil, err
	}
	// This also clears the breakpoints of a debugger that died.
	if _, err := client.Status(); err != nil {
		return nil, err
	}
	threads, err := client.Threads()
	if err == nil && len(threads) == 0 {
		err = errors.New("the GDB stub has no CPUs")
	}
	for i, t := range threads {
		l.cpus = append(l.cpus, &cpu{link: l, index: i, thread: t})
	}
	return l, err
}

// hold stops the guest until the matching release.
func (l *link) hold() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.holds++
	if l.running && !l.interrupted {
		l.interrupted = true
		_ = l.client.Interrupt() // If the connection is broken, serve sees it too.
	}
	for l.running {
		l.changed.Wait()
	}
	if l.ended {
		return target.ErrGone
	}
	return nil
}

func (l *link) release() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.holds--; l.holds == 0 && !l.ended {
		l.start()
	}
}

// start and the other methods below that take no lock are called with it.
func (l *link) start() {
	if err := l.resume(); err != nil {
		l.end(err)
		return
	}
	l.running, l.resumed = true, time.Now()
	l.changed.Broadcast()
}

func (l *link) resume(actions ...rsp.Action) error {
	if err := l.leaveView(); err != nil {
		return err
	}
	for _, c := range l.cpus {
		c.cached = false
	}
	l.known = nil
	return l.client.Resume(actions...)
}

func (l *link) end(err error) {
	if !l.ended {
		l.ended, l.running, l.err = true, false, err
		l.client.Close()
		l.changed.Broadcast()
	}
}

func (l *link) failure() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.err
}

// startWatch makes runTime count from now. The guest is held.
func (l *link) startWatch() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.ran = 0
}

// runTime returns for how long the guest's clocks have run.
func (l *link) runTime() time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.running {
		return l.ran + time.Since(l.resumed)
	}
	return l.ran
}

// use calls f with the lock, for a caller that holds the guest.
func (l *link) use(f func() error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.ended:
		return target.ErrGone
	case l.running:
		return errors.New("the guest is running: call this inside Stop")
	}
	err := f()
	if broken := l.client.Err(); broken != nil {
		l.end(broken)
		return fmt.Errorf("%w: %w", target.ErrGone, broken)
	}
	return err
}

// serve calls trapped for each CPU that meets a breakpoint, and at the end with nil.
func (l *link) serve(trapped func(*cpu) error) {
	defer close(l.done)
	for {
		c, ok := l.next()
		if !ok {
			_ = trapped(nil)
			return
		}
		if err := trapped(c); err != nil && !errors.Is(err, target.ErrGone) {
			l.mu.Lock()
			if l.err == nil {
				l.err = err
			}
			l.mu.Unlock()
			// Going on blind could let the kernel patch text that we hold.
			go l.k.Close()
			_, _ = c.Step()
		}
		l.release()
	}
}

// next returns, with the guest held, when a CPU has met a breakpoint.
func (l *link) next() (*cpu, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for {
		for !l.running && !l.ended {
			l.changed.Wait()
		}
		if l.ended {
			return nil, false
		}
		l.mu.Unlock()
		stop, err := l.client.Wait()
		l.mu.Lock()
		if err == nil {
			stop, err = l.settle(stop)
		}
		if err != nil && l.client.Err() == nil {
			_ = l.leave() // The first error says more.
		}
		if err != nil || stop.Kind != rsp.Stopped {
			l.end(err)
			return nil, false
		}
		l.running, l.interrupted = false, false
		l.ran, l.resumed = l.ran+time.Since(l.resumed), time.Now()
		l.changed.Broadcast()
		if c := l.trapper(stop); c != nil {
			l.holds++
			return c, true
		}
		// A stop that we did not ask for is the user's, at the emulator's monitor.
		// The stub would not tell us of its end, so it cannot last.
		if l.holds == 0 {
			l.start()
		}
	}
}

func (l *link) trapper(stop rsp.Stop) *cpu {
	i := slices.IndexFunc(l.cpus, func(c *cpu) bool { return c.thread == stop.Thread })
	if stop.Signal != rsp.SigTrap || i < 0 {
		return nil
	}
	return l.cpus[i]
}

func (l *link) addBreak(addr uint64) error {
	return l.use(func() error {
		if l.breaks[addr] == 0 {
			if err := l.client.SetBreak(len(l.k.abi.Trap), addr); err != nil {
				return err
			}
		}
		l.breaks[addr]++
		return nil
	})
}

func (l *link) dropBreak(addr uint64) error {
	return l.use(func() error {
		if l.breaks[addr]--; l.breaks[addr] > 0 {
			return nil
		}
		delete(l.breaks, addr)
		return l.client.ClearBreak(len(l.k.abi.Trap), addr)
	})
}

func (l *link) breaksAt(addr uint64) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.breaks[addr] > 0
}

func (l *link) detach() error {
	return l.use(func() error {
		err := l.leave()
		l.end(nil)
		return err
	})
}

// leave lets the guest run on without us.
func (l *link) leave() error {
	return errors.Join(
		l.client.ClearBreak(len(l.k.abi.Trap), slices.Collect(maps.Keys(l.breaks))...),
		l.leaveView(),
		l.client.Detach(),
	)
}
