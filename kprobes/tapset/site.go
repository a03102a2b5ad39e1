package tapset

import (
	"slices"
	"strings"

	"github.com/ktext/ktext/kprobes"
	"github.com/ktext/ktext/kprobes/events"
)

// binding is a route, located in one instance.
type binding struct {
	instance instance
	layers   []boundLayer
	// chosen is set if only the values of the last layer are shown.
	chosen bool
	row    *row
	site   *site
}

type boundLayer struct {
	values []value
	body   func(*Hit) bool
}

func bind(r route, in instance) *binding {
	b := &binding{instance: in, layers: make([]boundLayer, len(r.layers))}
	for i, l := range r.layers {
		b.layers[i].body, b.chosen = l.body, len(l.values) > 0
		for n := range l.values {
			b.layers[i].values = append(b.layers[i].values, locate(&l.values[n], in, r.returns()))
		}
	}
	return b
}

// values yields those of every layer, in order.
func (b *binding) values(yield func(*value) bool) {
	for _, l := range b.layers {
		for i := range l.values {
			if !yield(&l.values[i]) {
				return
			}
		}
	}
}

// skips reports whether some hits may not count.
func (b *binding) skips() bool {
	return slices.ContainsFunc(b.layers, func(l boundLayer) bool { return l.body != nil })
}

// run gives h the variables to show, and reports whether the hit counts.
func (b *binding) run(h *Hit, early []events.Value) bool {
	h.Function, h.row, h.variables = b.instance.Name, b.row, h.variables[:0]
	for i, l := range b.layers {
		from := &h.variables
		if i == len(b.layers)-1 && b.chosen {
			from, h.variables = new(slices.Clone(h.variables)), h.variables[:0]
		}
		for _, v := range l.values {
			switch {
			case v.early:
				h.Set(v.name, early[0])
				early = early[1:]
			case v.read == nil:
				h.Set(v.name, from.get(v.source))
			default:
				h.Set(v.name, v.read(h.Hit))
			}
			if v.as.task {
				h.setTask(v.name)
			}
		}
		if l.body != nil && !l.body(h) {
			return false
		}
	}
	if b.row.alias && !b.chosen {
		h.variables = slices.DeleteFunc(h.variables, func(v events.Arg) bool { return hidden(v.Name) })
	}
	return true
}

// site is one probe, and the bindings that share it.
type site struct {
	set      *Set
	bindings []*binding
	returns  bool
	probe    kprobes.Point
	// early holds, for each call under way, what each binding read at its entry.
	// The key is the call's data, which is reused, so a call that never returns
	// leaves nothing behind for long.
	early map[*byte][][]events.Value
}

// build makes the site's probe. Only one that has work for Go gets handlers.
func (s *site) build() {
	in, options := s.bindings[0].instance, s.set.options
	symbol, addr := "", in.Addr
	if in.indirect {
		symbol, addr = in.Name, 0
	}
	slices.SortStableFunc(s.bindings, func(a, b *binding) int { return strings.Compare(a.row.name, b.row.name) })
	handles := slices.ContainsFunc(s.bindings, s.set.handles)
	if !s.returns {
		p := &kprobes.Probe{Object: in.object.Object, Symbol: symbol, Addr: addr, Traps: options.Traps}
		if s.probe = p; handles {
			p.Pre = func(h kprobes.Hit) kprobes.Verdict {
				s.fire(h, kprobes.Call{})
				return kprobes.Continue
			}
		}
		return
	}
	p := &kprobes.ReturnProbe{Object: in.object.Object, Symbol: symbol, Addr: addr, Traps: options.Traps}
	if s.probe = p; handles {
		p.Return = s.fire
	}
	for _, b := range s.bindings {
		for v := range b.values {
			if v.early && handles && s.early == nil {
				p.Entry, p.DataSize, s.early = s.enter, 1, map[*byte][][]events.Value{}
			}
		}
	}
}

func (s *site) enter(h kprobes.Hit, c kprobes.Call) bool {
	early := make([][]events.Value, len(s.bindings))
	for i, b := range s.bindings {
		for v := range b.values {
			if v.early {
				early[i] = append(early[i], v.read(h))
			}
		}
	}
	s.set.turn.Lock()
	defer s.set.turn.Unlock()
	s.early[&c.Data[0]] = early
	return true
}

func (s *site) fire(raw kprobes.Hit, c kprobes.Call) {
	set := s.set
	set.turn.Lock()
	defer set.turn.Unlock()
	if set.closed {
		return
	}
	var early [][]events.Value
	if s.early != nil {
		early = s.early[&c.Data[0]]
		delete(s.early, &c.Data[0])
	}
	h := &set.hit
	h.Hit, h.hasTask = raw, false
	for i, b := range s.bindings {
		var own []events.Value
		if early != nil {
			own = early[i]
		}
		if !set.handles(b) || !b.run(h, own) {
			continue
		}
		if b.row.hits.Add(1); set.options.Emit != nil {
			set.emit(h)
		}
	}
}
