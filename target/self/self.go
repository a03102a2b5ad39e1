// Package self runs the code of a [patch.Segment] in this process, and is a
// target for ftrace and kprobes. It needs no compiler and no file:
//
//	t, err := self.New(seg)
//	addr, err := t.Load("double", code)
//	n, err := t.Call(addr, 21)
//
// Code follows the C calling convention, and runs on a stack of its own while
// Go's scheduler and garbage collector carry on, as they do during a system
// call. It is not sandboxed: a fault or trap in it ends the program.
//
// It works on Linux for amd64, arm64 and ppc64le.
package self

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/arch/all"
	"github.com/ktext/ktext/patch"
	"github.com/ktext/ktext/target"
)

// Target is a segment, and the calls that run in it. It is a [target.Target],
// and its methods may be called from any goroutine.
type Target struct {
	seg     *patch.Segment
	backend arch.Prober
	abi     *arch.ABI
	memory  memory
	calls   callTable
	upcalls atomic.Pointer[[]func() target.Server]

	// gate is held by Stop, whose goroutine is then in stopper.
	gate    sync.RWMutex
	stopper atomic.Uintptr

	// These belong to whoever is inside Stop.
	observer target.Observer
	pieces   pieces

	closing, closed atomic.Bool
	done            chan struct{}
}

var _ target.Target = (*Target)(nil)

// New returns a target for seg, which must stay open for as long as the target
// is. It picks this machine's backend from those given, or from arch/all.
func New(seg *patch.Segment, backends ...arch.Backend) (*Target, error) {
	if !supported {
		return nil, fmt.Errorf("calling into a segment needs Linux on amd64, arm64 or ppc64le, not %s/%s: %w",
			runtime.GOOS, runtime.GOARCH, errors.ErrUnsupported)
	}
	if seg == nil {
		return nil, errors.New("no segment was given: make one with patch.NewSegment")
	}
	if len(backends) == 0 {
		backends = all.Backends()
	}
	for _, b := range backends {
		if p, ok := b.(arch.Prober); ok && b.Info().Name == runtime.GOARCH {
			t := &Target{seg: seg, backend: p, abi: p.ABI(), done: make(chan struct{})}
			t.memory.areas = []area{{Range: seg.Range(), seg: seg}}
			t.pieces.next = seg.Range().Start
			t.upcalls.Store(new([]func() target.Server))
			return t, nil
		}
	}
	return nil, fmt.Errorf("none of the backends can probe %s: %w", runtime.GOARCH, errors.ErrUnsupported)
}

// Backend returns this machine's backend.
func (t *Target) Backend() arch.Backend { return t.backend }

// Caps has nothing set: SIGTRAP is fatal to a Go program, so there are no traps.
func (*Target) Caps() target.Caps { return target.Caps{} }

// Observe implements [target.Target].
func (t *Target) Observe(o target.Observer) {
	_ = t.Stop(func([]target.Space) error {
		t.observer = o
		return nil
	})
}

// Clock implements [target.Target].
func (*Target) Clock() (target.Clock, error) { return clock() }

// Resume does nothing, since code runs only when it is called.
func (*Target) Resume() error { return nil }

// Done implements [target.Target].
func (t *Target) Done() <-chan struct{} { return t.done }

// Err is always nil.
func (*Target) Err() error { return nil }

// Close removes every probe, and refuses further calls. Those under way finish,
// and the last of them frees the target's memory. The segment stays open.
func (t *Target) Close() error {
	if t.closing.Swap(true) {
		return nil
	}
	var observer target.Observer
	err := t.Stop(func([]target.Space) error {
		observer = t.observer
		return nil
	})
	if observer != nil {
		err = errors.Join(err, observer.Closing())
	}
	if err != nil {
		t.memory.abandonCode() // the segment may still jump there
	}
	err = errors.Join(err, t.Stop(func([]target.Space) error {
		t.closed.Store(true)
		return nil
	}))
	close(t.done)
	return errors.Join(err, t.freeIfIdle())
}

// freeIfIdle frees the memory of a closed target, unless a call is under way.
func (t *Target) freeIfIdle() error {
	if slices.ContainsFunc(t.calls.all(), func(c *call) bool { return c.owner.Load() != 0 }) {
		return nil
	}
	return t.memory.close()
}
