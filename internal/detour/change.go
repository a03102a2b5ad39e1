package detour

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/ktext/ktext/internal/agent"
	"github.com/ktext/ktext/target"
)

// Change detaches some hooks and attaches others, in one stop of the target.
// Hooks that are already so are passed over. If a hook that is not Optional
// cannot stand, nothing changes and the error is a *[HookError].
//
// A hit that has begun may still run the action of a detached hook, but no
// handler starts after Change has returned.
func (e *Engine) Change(add, remove []*Hook) error {
	return e.Do(func() error {
		if e.closed {
			if len(add) == 0 {
				return nil
			}
			return errors.Join(target.ErrGone, e.Err())
		}
		for _, s := range e.spaces {
			s.forgetUnloaded()
		}
		return e.change(add, remove)
	})
}

func (e *Engine) change(add, remove []*Hook) error {
	removed := e.detach(remove)
	added, err := e.attach(add)
	if err == nil {
		e.planner.displaced = nil
		err = e.reconcile(func() error {
			if len(added) == 0 {
				return nil
			}
			return firstRefusal(added, e.planner.displaced)
		})
	}
	if err == nil && slices.ContainsFunc(removed, func(h *Hook) bool { return h.handler() != nil }) {
		running, _, _ := e.figures(0)
		for _, f := range running {
			f.callees.sweep()
		}
	}
	if err == nil || len(add) == 0 {
		return err
	}
	e.detach(added)
	_, undoErr := e.attach(removed)
	if undoErr = errors.Join(undoErr, e.reconcile(nil)); undoErr != nil {
		e.fail(undoErr)
		return errors.Join(err, undoErr)
	}
	return err
}

// Try returns the *[HookError] of a detached hook that could not stand where it
// is. It leaves the hooks detached.
func (e *Engine) Try(hooks []*Hook) error {
	return e.Do(func() error {
		added, err := e.attach(hooks)
		if err == nil {
			e.planAll()
			err = firstRefusal(added, nil)
		}
		e.detach(added)
		return errors.Join(err, e.reconcile(nil))
	})
}

func (e *Engine) planAll() {
	for _, o := range e.objects {
		for fns := range slices.Chunk(o.takeUnplanned(), fetchAhead) {
			o.fetchHooks(fns)
			for _, fn := range fns {
				e.planner.plan(o, fn)
			}
		}
	}
}

// firstRefusal returns why a change must fail: a hook that it adds cannot
// stand, or one that stood no longer can.
func firstRefusal(added, displaced []*Hook) error {
	for _, hooks := range [][]*Hook{added, displaced} {
		for _, h := range hooks {
			if tier, why := h.Placement(); tier == Unplaced && h.Flags&Optional == 0 {
				if !slices.Contains(added, h) {
					return &HookError{added[0], fmt.Errorf("another probe would lose its place: %w", why)}
				}
				return &HookError{h, why}
			}
		}
	}
	return nil
}

// attach enters hooks in their functions' lists, and returns those that are new.
func (e *Engine) attach(hooks []*Hook) (added []*Hook, err error) {
	added = make([]*Hook, 0, len(hooks))
	var o *object
	for _, h := range hooks {
		if h.live.Load() {
			continue
		}
		if o == nil || o.Object != h.Object {
			o = e.object(h.Object)
		}
		if _, counts := h.Action.(*Count); counts && h.counter == 0 {
			h.counter = e.counters.Add(1)
		}
		if sink := e.sinkOf(h); sink != nil {
			if err := e.sinks.Use(sink, 1); err != nil {
				return added, &HookError{h, err}
			}
		}
		e.attaches++
		h.order = order(h, e.attaches)
		h.live.Store(true)
		added = append(added, h)
		o.add(h)
	}
	return added, nil
}

// order ranks the nth hook to be attached among those on its instruction.
func order(h *Hook, n int64) int64 {
	_, redirects := h.Action.(*Redirect)
	switch {
	case h.Flags&IfTaken != 0:
		return math.MaxInt64/2 + n
	case h.Flags&Last != 0:
		return n
	case redirects:
		return 0
	}
	return -n
}

func (e *Engine) detach(hooks []*Hook) (removed []*Hook) {
	var o *object
	for _, h := range hooks {
		if !h.live.Swap(false) {
			continue
		}
		if o == nil || o.Object != h.Object {
			o = e.object(h.Object)
		}
		if sink := e.sinkOf(h); sink != nil {
			_ = e.sinks.Use(sink, -1) // it has its number already
		}
		h.placed.Store(nil)
		removed = append(removed, h)
		o.touch(h.Func)
	}
	return removed
}

func (e *Engine) sinkOf(h *Hook) Sink {
	switch a := h.Action.(type) {
	case *Mark:
		return a.Sink
	case *Record:
		return a.Sink
	case *Count:
		if h.counter > agent.Counters {
			return &e.overflow
		}
	}
	return nil
}

// reconcile plans the functions that have changed, and makes every space agree.
// check, unless nil, can stop it after each planning.
func (e *Engine) reconcile(check func() error) error {
	if e.closed && len(e.spaces) == 0 {
		return nil
	}
	defer e.endRound()
	for {
		e.planAll()
		if check != nil {
			if err := check(); err != nil {
				return err
			}
		}
		// Placing may find that an instruction cannot be moved after all.
		e.planner.again = false
		var errs error
		for _, s := range e.spaces {
			if err := s.place(); !errors.Is(err, target.ErrGone) {
				errs = errors.Join(errs, err)
			}
		}
		if errs != nil || !e.planner.again {
			return errs
		}
	}
}

// endRound forgets what only holds while the target is stopped.
func (e *Engine) endRound() {
	for _, s := range e.spaces {
		s.census = nil
	}
	for _, o := range e.objects {
		o.obstacles = nil
	}
}
