package detour

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/target"
)

// typicalStub is a generous guess at the bytes of code for one window.
const typicalStub = 64

// place makes the text of a stopped space agree with the plans.
func (s *space) place() error {
	for _, l := range s.modules {
		if len(l.stale) == 0 || l.unloaded {
			continue
		}
		s.reclaim()
		slices.Sort(l.stale)
		l.stale = slices.Compact(l.stale)
		if err := l.place(); err != nil {
			return err
		}
		l.stale = nil
	}
	if w, ok := s.Space.(target.TrapWatcher); ok {
		return w.WatchTraps(slices.ContainsFunc(s.modules, func(l *loaded) bool { return l.traps > 0 && !l.unloaded }))
	}
	return nil
}

func (s *space) watchesTraps() bool {
	_, ok := s.Space.(target.TrapWatcher)
	return ok
}

func (l *loaded) place() error {
	if l.stubs == nil {
		l.stubs = make([][]*stub, len(l.object.plans))
	}
	come, gone, err := l.build()
	if err = cmp.Or(err, l.space.flush()); err != nil {
		l.space.retire(come...)
		return err
	}
	if len(come)+len(gone) == 0 {
		return nil
	}
	l.space.landings.forgetHidden(l.space)
	// A new window may overlap an old one, so they are two batches.
	if err = l.moveThreads(l.space.leavePad); err == nil {
		err = l.remove(gone)
	}
	if err != nil {
		l.space.retire(come...)
		return err
	}
	// We may be killed at any point, and the program must then be able to go on.
	// So whatever a new jump would break is led to its stub first.
	err = errors.Join(l.moveThreads(func(pc uint64) uint64 { return l.shelter(come, pc) }), l.publishOriginals(come, gone))
	return errors.Join(err, l.install(come))
}

// build returns stubs for the windows that have none, and the stubs that have
// no window any more.
func (l *loaded) build() (come, gone []*stub, err error) {
	o := l.object
	w := stubWriter{loaded: l, engine: o.engine}
	want := uint64(0)
	for _, fn := range l.stale {
		want += typicalStub * uint64(len(o.plans[fn].windows))
	}
	come = make([]*stub, 0, want/typicalStub)
	var far error // set once there is no memory within reach
	var farFrom uint64
	for n, fn := range l.stale {
		if n%fetchAhead == 0 {
			o.fetchHooks(l.stale[n:min(n+fetchAhead, len(l.stale))])
		}
		old := l.stubs[fn]
		for i := range o.plans[fn].windows {
			win := &o.plans[fn].windows[i]
			want -= typicalStub
			for len(old) > 0 && old[0].Start < win.Start {
				gone, old = append(gone, old[0]), old[1:]
			}
			// A pad may lie in another window, and must not outlast that one's jump.
			if len(old) > 0 && old[0].equal(win) && win.way != byShortJump && !l.redirectMoved(old[0]) {
				old = old[1:]
				continue
			}
			if far != nil && win.way != byTrapInPlace && win.Start-farFrom < usualArena {
				o.obstructAll(win, far)
				continue
			}
			st, err := w.build(win, want)
			if err == nil {
				come = append(come, st)
			} else if bad, ok := errors.AsType[insnError](err); ok {
				o.obstruct(fn, bad.addr, bad.error)
			} else if errors.Is(err, arch.ErrReach) {
				far, farFrom = fmt.Errorf("no memory for its stub is near: %w", err), win.Start
				o.obstructAll(win, far)
			} else {
				return come, nil, err
			}
		}
		gone = append(gone, old...)
	}
	return come, gone, nil
}

// obstructAll keeps every hook of a window from needing it again.
func (o *object) obstructAll(w *window, why error) {
	if len(w.hooks) == 0 {
		o.obstruct(w.fn, w.Start, why)
	}
	for _, h := range w.hooks {
		o.obstruct(w.fn, h.at(), why)
	}
}
