package events

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/kprobes"
	"github.com/ktext/ktext/target"
)

// Options say what becomes of hits.
type Options struct {
	// Emit gets each event, one at a time, in order for each probe and thread.
	// The event is valid during the call. If Emit is nil, hits are only counted.
	Emit  func(*Event)
	Traps kprobes.Traps
}

// Set is the probes of some specs.
type Set struct {
	options Options
	session *kprobes.Session
	reader  reader
	now     func() int64
	probes  []*probe
	points  []kprobes.Point
	// ordered is set if some probe takes a handler, and so all must, or their
	// events would overtake each other.
	ordered bool

	mu    sync.Mutex // held while Emit runs
	event Event
}

type probe struct {
	*Spec
	// rejected counts the hits that a handler has filtered out.
	rejected atomic.Uint64
}

// Register puts the probes of specs in a session: all, or none.
func Register(session *kprobes.Session, specs []*Spec, o Options) (*Set, error) {
	t := session.Target()
	s := &Set{options: o, session: session}
	s.reader = reader{target: t, abi: t.Backend().(arch.Prober).ABI(), order: t.Backend().Info().ByteOrder, modules: map[target.Space][]target.Module{}}
	if o.Emit != nil {
		var err error
		if s.now, err = session.Clock(); err != nil {
			return nil, err
		}
		s.ordered = slices.ContainsFunc(specs, func(spec *Spec) bool { return spec.returns || !s.inTarget(spec) })
	}
	for _, spec := range specs {
		for _, a := range spec.args {
			if _, ok := s.reader.abi.Reg(a.fetch.name); a.source == fromReg && !ok {
				return nil, fmt.Errorf("probe %s: %s has no register %q", spec.Name, t.Backend().Info().Name, a.fetch.name)
			}
		}
		p := &probe{Spec: spec}
		s.probes, s.points = append(s.probes, p), append(s.points, s.point(p))
	}
	if len(specs) == 0 {
		return s, nil
	}
	err := session.Register(s.points...)
	if bad, ok := errors.AsType[*kprobes.Error](err); ok {
		err = fmt.Errorf("probe %s at %w", specs[bad.Index].Name, err)
	}
	if err != nil {
		return nil, err
	}
	return s, nil
}

// Close takes the probes out. Their totals stay readable, but for their mode.
func (s *Set) Close() error { return s.session.Unregister(s.points...) }

// Total is the figures of one probe.
type Total struct {
	Probe string
	kprobes.Count
}

// Totals returns each probe's figures so far. Hits are those that its filter let through.
func (s *Set) Totals() []Total {
	totals := make([]Total, len(s.probes))
	for i, count := range kprobes.Counts(s.points...) {
		count.Hits -= min(count.Hits, s.probes[i].rejected.Load())
		totals[i] = Total{s.probes[i].Name, count}
	}
	return totals
}

// value returns an argument as one that the target can fetch, if it can.
func (s *Set) value(a argument) (kprobes.Value, bool) {
	reg, _ := s.reader.abi.Reg(a.fetch.name)
	switch {
	case len(a.offsets) > 0 || a.kind == Text || a.shift != 0:
	case a.source == fromConst:
		return kprobes.Const(a.n), true
	case a.source == fromArg:
		return kprobes.Arg(int(a.n)), int(a.n) < len(s.reader.abi.Args)
	case a.source == fromReg && reg != s.reader.abi.PC:
		return kprobes.Reg(a.fetch.name), true
	case a.source == fromSP:
		return kprobes.Reg(s.reader.abi.Regs[s.reader.abi.SP].Names[0]), true
	}
	return kprobes.Value{}, false
}

// inTarget reports whether the target can fetch all the arguments that are needed.
func (s *Set) inTarget(spec *Spec) bool {
	for i, a := range spec.args {
		needed := s.options.Emit != nil || slices.ContainsFunc(spec.filter, func(t term) bool { return t.arg == i })
		if _, ok := s.value(a); needed && !ok {
			return false
		}
	}
	return true
}

func (s *Set) point(p *probe) kprobes.Point {
	if p.returns {
		return s.returnProbe(p)
	}
	k := &kprobes.Probe{Module: p.module, Symbol: p.symbol, Offset: p.offset, Addr: p.addr, Traps: s.options.Traps}
	if s.ordered || !s.inTarget(p.Spec) {
		k.Pre = func(h kprobes.Hit) kprobes.Verdict {
			s.handle(p, h, nil)
			return kprobes.Continue
		}
		return k
	}
	for _, t := range p.filter {
		t.Value, _ = s.value(p.args[t.arg])
		k.If = append(k.If, t.Condition)
	}
	if s.options.Emit == nil {
		return k
	}
	args := make([]Arg, len(p.args))
	for i, a := range p.args {
		v, _ := s.value(a)
		k.Values, args[i].Name = append(k.Values, v), a.name
	}
	k.Record = func(e kprobes.Event) {
		for i, n := range e.Values {
			args[i].Value = p.args[i].number(n)
		}
		s.emit(Event{Probe: p.Name, Time: e.Time, PID: e.PID, TID: e.TID, Args: args})
	}
	return k
}

func (s *Set) returnProbe(p *probe) *kprobes.ReturnProbe {
	r := &kprobes.ReturnProbe{Module: p.module, Symbol: p.symbol, Addr: p.addr, MaxActive: p.maxActive, Traps: s.options.Traps}
	for _, a := range p.args {
		if a.source == fromArg {
			r.DataSize = max(r.DataSize, 8*int(a.n+1))
		}
	}
	r.Entry = func(h kprobes.Hit, c kprobes.Call) bool {
		for i := 0; i < len(c.Data); i += 8 {
			binary.NativeEndian.PutUint64(c.Data[i:], h.Arg(i/8))
		}
		return true
	}
	r.Return = func(h kprobes.Hit, c kprobes.Call) { s.handle(p, h, c.Data) }
	return r
}

func (s *Set) handle(p *probe, h kprobes.Hit, entry []byte) {
	if s.options.Emit == nil && len(p.filter) == 0 {
		return
	}
	args := make([]Arg, len(p.args))
	for i := range p.args {
		args[i] = Arg{p.args[i].name, s.reader.read(h, &p.args[i], entry)}
	}
	if !p.passes(args) {
		p.rejected.Add(1)
	} else if s.options.Emit != nil {
		pid, tid := h.IDs()
		s.emit(Event{Probe: p.Name, Time: s.now(), PID: pid, TID: tid, Args: args})
	}
}

func (s *Set) emit(e Event) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.event = e
	s.options.Emit(&s.event)
}
