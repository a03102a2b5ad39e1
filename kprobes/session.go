package kprobes

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"syscall"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/internal/detour"
	"github.com/ktext/ktext/target"
)

// Session is the probes of one target. Its methods may be called from any
// goroutine. Several sessions, and ftrace, may share a target and an address.
type Session struct {
	target  target.Target
	engine  *detour.Engine
	abi     *arch.ABI
	unwatch func()
	close   func() error
	clock   func() (clock, error)

	// The rest is only touched while the target is stopped.
	points      []*point // in order of registration
	disarmed    bool
	unoptimized bool
	closed      bool
	recorder    recorder
	c, golang   convention
	calls       *callTable // of return probes without a MaxActive
	data        map[int]*dataPool
}

// New returns a session with no probes.
func New(t target.Target) (*Session, error) {
	engine, err := detour.Acquire(t)
	if err != nil {
		return nil, err
	}
	s := &Session{target: t, engine: engine, abi: t.Backend().(arch.Prober).ABI(), data: map[int]*dataPool{}}
	s.c, s.golang = conventions(t)
	s.close, s.clock = sync.OnceValue(s.release), sync.OnceValues(s.readClock)
	err = engine.Do(func() error {
		if s.unwatch, err = engine.Watch(s.moduleChanged); err == nil {
			engine.AddKin(kin{s})
		}
		return err
	})
	if err != nil {
		return nil, errors.Join(err, engine.Release())
	}
	return s, nil
}

// Target returns the session's target.
func (s *Session) Target() target.Target { return s.target }

// Point is a *[Probe], *[ReturnProbe] or *[Redirect].
type Point interface {
	// prepare checks the fields, and returns the part that the session keeps.
	prepare(s *Session) (*point, error)
	state() *point
}

// Error says which point of a batch could not be registered. Under errors.Is it
// matches the errno that Linux gives: EINVAL, ENOENT or E2BIG.
type Error struct {
	// Index is the point's position in the batch.
	Index int
	Point Point
	Err   error
}

func (e *Error) Error() string { return fmt.Sprintf("%s: %v", e.Point.state().place, e.Err) }
func (e *Error) Unwrap() error { return e.Err }

// failure is an error that also matches an errno.
type failure struct {
	error
	errno syscall.Errno
}

func (f failure) Unwrap() []error { return []error{f.error, f.errno} }

func invalid(format string, args ...any) error {
	return failure{fmt.Errorf(format, args...), syscall.EINVAL}
}

// Register puts points in place, all in one stop of the target. If one is bad,
// none is registered, and the error is an *[Error]. A point's fields must not
// change until it is unregistered.
func (s *Session) Register(points ...Point) error {
	if len(points) == 0 {
		return invalid("no probes to register")
	}
	return s.change(func(spaces []target.Space) error {
		modules, err := s.modules(spaces)
		if err != nil {
			return err
		}
		batch := make([]*point, 0, len(points))
		for i, p := range points {
			own, err := p.prepare(s)
			if err == nil {
				own.session, batch = s, append(batch, own)
				err = own.bindFirst(modules)
			}
			if err != nil {
				forget(batch)
				return &Error{i, p, err}
			}
		}
		if err = s.tryIdle(batch); err == nil {
			err = s.apply(batch)
		}
		if err != nil {
			forget(batch)
			return blame(err, points)
		}
		s.points = append(s.points, batch...)
		return nil
	})
}

// change runs f in a stop of the target, and in later ones while a thread is in its way.
func (s *Session) change(f func([]target.Space) error) error {
	return detour.Retry(func() error { return s.target.Stop(f) })
}

// tryIdle refuses now the points that could not be armed later.
func (s *Session) tryIdle(points []*point) error {
	var hooks []*detour.Hook
	for _, p := range points {
		if p.wanted() {
			continue
		}
		for _, h := range p.hooks {
			h.Traps = p.policy()
		}
		hooks = append(hooks, p.hooks...)
	}
	if len(hooks) == 0 {
		return nil
	}
	return s.engine.Try(hooks)
}

// blame finds the point that a refused hook belongs to.
func blame(err error, points []Point) error {
	bad, ok := errors.AsType[*detour.HookError](err)
	if !ok {
		return err
	}
	i := slices.IndexFunc(points, func(p Point) bool { return slices.Contains(p.state().hooks, bad.Hook) })
	if i < 0 {
		return err
	}
	return &Error{i, points[i], failure{bad.Err, syscall.EINVAL}}
}

func forget(points []*point) {
	for _, p := range points {
		p.session = nil
	}
}

// Unregister takes points out, all in one stop of the target. Those that are
// not registered are passed over. No handler of theirs starts afterwards, and
// their counts stay readable.
func (s *Session) Unregister(points ...Point) error {
	err := s.engine.Do(func() error {
		var batch []*point
		for _, p := range points {
			if own := p.state(); own.session == s {
				batch = append(batch, own)
			}
		}
		return s.unregister(batch)
	})
	s.Flush()
	return err
}

func (s *Session) unregister(batch []*point) error {
	forget(batch)
	s.points = slices.DeleteFunc(slices.Clone(s.points), func(p *point) bool { return p.session == nil })
	return s.apply(batch)
}

// apply attaches the hooks of the points that are to be armed, and detaches the
// others'.
func (s *Session) apply(points []*point) error {
	add, remove := make([]*detour.Hook, 0, len(points)), []*detour.Hook(nil)
	for _, p := range points {
		if !p.wanted() {
			remove = append(remove, p.hooks...)
			continue
		}
		policy := p.policy()
		for _, h := range p.hooks {
			if h.Traps != policy {
				remove = append(remove, h)
			}
			h.Traps = policy
		}
		add = append(add, p.hooks...)
	}
	if err := s.engine.Change(add, remove); err != nil {
		return err
	}
	for _, p := range points {
		if p.applied != nil {
			p.applied()
		}
	}
	return nil
}

// set changes a switch that points depend on, and changes it back on failure.
func (s *Session) set(points []*point, field *bool, value bool) error {
	was := *field
	*field = value
	err := s.apply(points)
	if err != nil {
		*field = was
		return errors.Join(failure{err, syscall.EINVAL}, s.apply(points))
	}
	return nil
}

// Enable arms a registered point that is disabled.
func (s *Session) Enable(p Point) error { return s.setDisabled(p.state(), false) }

// Disable disarms a point, and keeps it registered.
func (s *Session) Disable(p Point) error { return s.setDisabled(p.state(), true) }

func (s *Session) setDisabled(p *point, disabled bool) error {
	return s.change(func(spaces []target.Space) error {
		if p.session != s {
			return invalid("the probe is not registered")
		}
		switch modules, err := s.modules(spaces); {
		case disabled:
		case err != nil:
			return err
		case p.gone(modules):
			return invalid("the code of %s has gone", p.place)
		}
		return s.set([]*point{p}, &p.disabled, disabled)
	})
}

// SetArmed arms or disarms all points at once. Each stays enabled or disabled.
func (s *Session) SetArmed(on bool) error {
	return s.change(func([]target.Space) error { return s.set(s.points, &s.disarmed, !on) })
}

// SetOptimization with false turns every jump into a trap, in a target that
// has traps, and with true turns them back. It changes nothing if a trap would
// leave no room for the jump of a tracer that may not use one.
func (s *Session) SetOptimization(on bool) error {
	return s.change(func([]target.Space) error { return s.set(s.points, &s.unoptimized, !on) })
}

// Flush returns once every hit so far has been given to its [Probe.Record].
func (s *Session) Flush() { s.engine.Flush() }

// Lost returns how many hits in the target ran nothing, for want of memory or,
// in a kernel, of time. Which probes they were is not known.
func (s *Session) Lost() uint64 { return s.engine.Lost() }

// Done is closed when probing has ended: by Close, by the target's Close, or by
// a handler's panic. If others share the target, Close alone does not end it.
func (s *Session) Done() <-chan struct{} { return s.engine.Done() }

// Err returns the first failure that had no call to be reported to, such as a
// handler's panic.
func (s *Session) Err() error { return s.engine.Err() }

// Close unregisters every point. It leaves the target open, and running.
func (s *Session) Close() error { return s.close() }

func (s *Session) release() error {
	s.unwatch()
	err := s.engine.Do(func() error {
		s.closed = true
		s.engine.RemoveKin(kin{s})
		return s.unregister(s.points)
	})
	if errors.Is(err, target.ErrGone) {
		err = nil
	}
	s.Flush()
	return errors.Join(err, s.engine.Release())
}
