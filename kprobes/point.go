package kprobes

import (
	"errors"
	"slices"
	"sync/atomic"

	"github.com/ktext/ktext/internal/detour"
	"github.com/ktext/ktext/target"
)

// point is what all kinds of probe have in common. But for its counts, it is
// only touched while the target is stopped.
type point struct {
	session *Session // nil unless registered
	engine  *detour.Engine
	place   place
	kind    byte // as listed
	// traps and disabled are the user's choices.
	traps    Traps
	disabled bool

	// hook returns the hooks for one instruction or function that the place names.
	hook func(at spot) ([]*detour.Hook, error)
	// awaits, unless nil, returns the hooks that other modules now allow.
	awaits func(modules []module) ([]*detour.Hook, error)
	// applied, unless nil, hears that the point has been armed or disarmed.
	applied func()
	// follower is nil unless it is a return probe.
	follower *follower

	objects []target.Object // those in which the place has been looked up
	spots   []spot
	hooks   []*detour.Hook
	// late is why a module that loaded later could not be probed.
	late error

	hits   tally
	missed atomic.Uint64
}

func (p *point) state() *point { return p }

// reset readies a point for a registration.
func (p *point) reset(s *Session, at place) error {
	if p.session != nil {
		return invalid("the probe is registered already")
	}
	if p.engine != nil {
		p.objects, p.spots, p.hooks, p.late = nil, nil, nil, nil
		p.hits.reset()
		p.missed.Store(0)
	}
	p.place, p.engine = at, s.engine
	return at.check()
}

func (p *point) wanted() bool { return p.session != nil && !p.disabled && !p.session.disarmed }

func (p *point) policy() detour.Traps {
	switch {
	case p.traps == TrapsAlways || p.session.unoptimized:
		return detour.Always
	case p.traps == TrapsIfNeeded:
		return detour.IfNeeded
	}
	return detour.IfOwned
}

// attach gives a registered point more hooks.
func (p *point) attach(hooks ...*detour.Hook) error {
	if p.session == nil {
		return errors.New("the probe is not registered")
	}
	for _, h := range hooks {
		h.Traps = p.policy()
	}
	var err error
	if p.wanted() {
		err = p.engine.Change(hooks, nil)
	}
	if err == nil {
		p.hooks = append(p.hooks, hooks...)
	}
	return err
}

// Mode is how a probe takes its hits.
type Mode uint8

// The modes, from slowest to fastest.
const (
	// Off is a probe that is unregistered, disabled, disarmed, waiting for its
	// module, or that could not be placed there.
	Off Mode = iota
	// Trap stops the thread, and costs microseconds.
	Trap
	// JumpToHandler hands the registers to Go while the thread spins.
	JumpToHandler
	// JumpToAction counts or records in the target, and costs nanoseconds.
	JumpToAction
)

func (m Mode) String() string { return [...]string{"off", "trap", "handler", "action"}[m] }

// ErrHeld is the reason from [Probe.Mode] if a kernel's own ftrace or kprobes
// have, or for a time had, the probe's place. It misses the hits of that time.
var ErrHeld = detour.ErrHeld

// Mode returns the probe's slowest way of taking a hit, and for a trap or a
// refusal, the reason. After the probe is unregistered it is Off.
func (p *point) Mode() (mode Mode, why error) {
	if p.engine == nil {
		return Off, nil
	}
	// A target that has gone has nothing left to race with.
	_ = p.engine.Do(func() error {
		mode, why = p.mode()
		return nil
	})
	return mode, why
}

func (p *point) mode() (mode Mode, why error) {
	why = p.late
	for _, h := range p.hooks {
		tier, reason := h.Placement()
		own := JumpToAction
		if _, handles := h.Action.(*detour.Handler); handles {
			own = JumpToHandler
		}
		switch {
		case tier == detour.Unplaced && h.Flags&detour.Optional == 0:
			return Off, reason
		case tier == detour.Trap:
			mode, why = Trap, reason
		case tier == detour.Jump && (mode == Off || own < mode):
			mode = own
		}
		if why == nil && h.Yielded() {
			why = ErrHeld
		}
	}
	return mode, why
}

// Hits returns how often the probe has fired since it was registered.
func (p *point) Hits() uint64 { return Counts(pointer{p})[0].Hits }

// Missed returns how often the probe should have fired and did not: it was hit
// from within a handler, or a return could not be followed.
func (p *point) Missed() uint64 { return Counts(pointer{p})[0].Missed }

// pointer is the Point of a point.
type pointer struct{ *point }

func (p pointer) prepare(*Session) (*point, error) { return p.point, nil }

// Count is the figures of one point.
type Count struct {
	Hits, Missed uint64
	// Mode and Why are what [Probe.Mode] returns.
	Mode Mode
	Why  error
}

// Counts returns the figures of points of one session, in one stop of the target.
func Counts(points ...Point) []Count {
	counts := make([]Count, len(points))
	i := slices.IndexFunc(points, func(p Point) bool { return p.state().engine != nil })
	if i < 0 {
		return counts
	}
	engine := points[i].state().engine
	var hooks []*detour.Hook
	ends := make([]int, len(points))
	gather := func() error {
		hooks = hooks[:0]
		for i, p := range points {
			hooks = append(hooks, p.state().hooks...)
			ends[i] = len(hooks)
			counts[i].Mode, counts[i].Why = p.state().mode()
		}
		return nil
	}
	if engine.Do(gather) != nil {
		_ = gather() // the connection is lost, so nothing else runs
	}
	engine.Flush()
	inTarget, next := engine.Counts(hooks), 0
	for i, p := range points {
		c := &counts[i]
		c.Hits, c.Missed = p.state().hits.load(), p.state().missed.Load()
		for ; next < ends[i]; next++ {
			c.Hits += inTarget[next]
			if hooks[next].Flags&detour.Optional == 0 {
				c.Missed += hooks[next].Missed()
			}
		}
	}
	return counts
}
