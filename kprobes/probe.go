package kprobes

import (
	"slices"

	"github.com/ktext/ktext/internal/detour"
	"github.com/ktext/ktext/target"
)

// Probe fires before an instruction runs. One without handlers or Record only
// counts. Several on one instruction fire newest first.
type Probe struct {
	// The instruction is Offset bytes into Symbol, or at Addr. Symbol alone
	// means wherever every call of the function begins, and it means all the
	// functions of that name, or what an IFUNC resolves to.
	//
	// Module, such as "libc" or "libc.so.6", says where to look, and need not be
	// loaded yet. With it, Addr is as the module's file has it.
	Module, Symbol string
	Offset, Addr   uint64
	// Object may stand for Module, and means no other of the same name. With it,
	// the address of a function means where its calls begin, as Symbol does.
	Object target.Object

	// If must hold in full, or the hit is not counted, and neither Pre nor
	// Record is called. It cannot be used with Post.
	If []Condition

	// Pre runs before the instruction, and Post after it. Neither may block.
	// A post handler makes the probe a trap, in a target that has traps.
	Pre  func(Hit) Verdict
	Post func(Hit)

	// Record gets Values as they were at each hit, some time later and without
	// holding the thread up, unless it falls far behind. Calls come one at a
	// time and in order for each thread, and must not call the session.
	Record func(Event)
	Values []Value

	// Disabled registers the probe without arming it.
	Disabled bool
	Traps    Traps

	point
}

// Traps says when a probe may be a trap. A trap that outlives its tracer kills
// the program.
type Traps uint8

// The policies.
const (
	// TrapsIfOwned uses a trap where no jump is safe, but in a process that we
	// did not start refuses the probe, unless it has a post handler.
	TrapsIfOwned Traps = iota
	// TrapsIfNeeded uses a trap where no jump is safe, in any process.
	TrapsIfNeeded
	// TrapsAlways never uses a jump.
	TrapsAlways
)

func (p *point) choose(traps Traps, disabled bool) {
	p.traps, p.disabled = traps, disabled
}

// Verdict is a pre handler's result.
type Verdict bool

const (
	// Continue goes on with the instruction. PC and SP must not have changed.
	Continue Verdict = false
	// Diverted goes on from the PC that the handler has set. The instruction,
	// older probes and post handlers do not run.
	Diverted Verdict = true
)

func (p *Probe) prepare(s *Session) (*point, error) {
	if err := p.reset(s, place{module: p.Module, symbol: p.Symbol, offset: p.Offset, addr: p.Addr}.within(p.Object)); err != nil {
		return nil, err
	}
	p.choose(p.Traps, p.Disabled)
	p.kind, p.hook = 'k', p.hookAt
	if len(p.Values) > maxValues {
		return nil, invalid("it has more than %d values", maxValues)
	}
	if len(p.If) > 0 && p.Post != nil {
		return nil, invalid("a condition cannot hold a post handler back")
	}
	return &p.point, nil
}

// justCount is the action of every probe that has no more to do.
var justCount = &detour.Count{}

func (p *Probe) hookAt(at spot) ([]*detour.Hook, error) {
	s := p.session
	if at.entry && (p.Symbol != "" || p.Object != nil) {
		// Code that is never called has no shape, and is probed at its start.
		if entry, err := s.engine.Entry(at.object, at.fn); err == nil {
			at.addr = entry
		}
	}
	c := s.convention(at)
	tests, err := c.tests(p.If)
	if err != nil {
		return nil, err
	}
	values, err := c.values(p.Values)
	if err != nil {
		return nil, err
	}
	h := &detour.Hook{Object: at.object, Addr: at.addr, Func: int32(at.fn), Action: justCount}
	if p.Record != nil {
		if h.Tag, err = s.recorder.add(s, p); err != nil {
			return nil, err
		}
	}
	switch {
	// A probe that is a trap anyway is quicker to count here.
	case p.Pre != nil || p.Post != nil || !s.engine.RunsActions() || p.traps == TrapsAlways || readsMemory(tests, values):
		h.Action = p.handler(c, tests, values)
	case p.Record != nil:
		h.Action = &detour.Record{Sink: &s.recorder, If: tests, Values: values}
	case len(tests) > 0:
		h.Action = &detour.Count{If: tests}
	}
	return []*detour.Hook{h}, nil
}

func (p *Probe) handler(c *convention, tests []detour.Test, values []detour.Value) *detour.Handler {
	recorder := &p.session.recorder
	handler := &detour.Handler{Pre: func(raw *detour.Hit) bool {
		h := Hit{raw, c}
		if len(tests) > 0 && slices.ContainsFunc(tests, h.fails) {
			return false
		}
		p.hits.add(raw)
		if p.Record != nil {
			recorder.recordNow(h, values, p.Record)
		}
		return p.Pre != nil && p.Pre(h) == Diverted
	}}
	if p.Post != nil {
		handler.Post = func(raw *detour.Hit) { p.Post(Hit{raw, c}) }
	}
	return handler
}
