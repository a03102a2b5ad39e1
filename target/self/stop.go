package self

import (
	"errors"
	"runtime"
	"time"

	"github.com/ktext/ktext/target"
)

// Stop waits until every call has returned or is in a Go handler, and holds
// them back until f returns. So code that runs for ever without a probe keeps
// it waiting. A handler may call Stop, and so may f.
//
// Inside f the segment counts as not running, and so allows any change.
func (t *Target) Stop(f func(spaces []target.Space) error) (err error) {
	g := goroutine()
	if t.stopper.Load() == g {
		return f(t.spaces())
	}
	t.gate.Lock()
	defer t.gate.Unlock()
	t.stopper.Store(g)
	defer t.stopper.Store(0)
	if t.closed.Load() {
		return f(nil)
	}

	// A call raises its flag and then looks at ours, with no barrier between.
	// Sync runs that barrier on every core, so one of us sees the other.
	if err := t.seg.Sync(); err != nil {
		return err
	}
	for _, c := range t.calls.all() {
		for tries := 0; c.isNative(); tries++ {
			if tries < 100 {
				runtime.Gosched()
			} else {
				time.Sleep(min(time.Duration(tries)*time.Microsecond, 5*time.Millisecond))
			}
		}
	}

	_, running := t.seg.Live()
	t.seg.SetRunning(false)
	defer func() {
		t.seg.SetRunning(running)
		if failed := t.seg.Sync(); failed != nil {
			err = errors.Join(err, failed)
		}
	}()
	return f(t.spaces())
}

func (t *Target) spaces() []target.Space {
	if t.closed.Load() {
		return nil
	}
	return []target.Space{space{t}}
}

// admit returns when c may run native code, and marks it as doing so.
func (c *call) admit() {
	c.setNative(1)
	if c.t.stopper.Load() != 0 {
		c.awaitEndOfStop()
	}
}

func (c *call) awaitEndOfStop() {
	if c.t.stopper.Load() == c.owner.Load() {
		_ = c.t.seg.Sync() // which worked when the stop began
		return
	}
	c.setNative(0)
	c.t.gate.RLock()
	defer c.t.gate.RUnlock()
	c.setNative(1)
}
