package tapset

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/ktext/ktext/kprobes"
	"github.com/ktext/ktext/kprobes/events"
	"github.com/ktext/ktext/target"
)

// Options say what becomes of hits.
type Options struct {
	// Emit gets each event, one at a time, while its thread waits. The event is
	// valid during the call. If Emit is nil, hits are only counted. Neither Emit
	// nor an alias's body may call the set.
	Emit  func(*events.Event)
	Traps kprobes.Traps
	// Aliases are added to the built-in ones.
	Aliases []Alias
}

// Set is the probes of some specs.
type Set struct {
	session *kprobes.Session
	options Options
	now     func() int64
	unwatch func()

	// These are only touched while the target is stopped.
	finder
	wishes []*wish
	sites  []*site
	places int

	turn   sync.Mutex // held while a hit is served; guards the rest
	closed bool
	hit    Hit
	event  events.Event
}

// wish is the routes of one spec that give events the same name, or with a
// wildcard, names of the same form.
type wish struct {
	name   string
	routes []route
	rows   map[string]*row
	// why is the reason for a lack of rows, and failures is what went wrong in
	// modules that loaded later.
	why      error
	failures []error
}

// Register puts the probes of specs in a session: all, or none. A point in a
// module that is not loaded waits for it. A copy of a function that cannot be
// probed is left out, and listed in its [Total], unless none is left.
func Register(session *kprobes.Session, specs []*Spec, o Options) (*Set, error) {
	t := session.Target()
	aliases, err := define(slices.Concat(processAliases, o.Aliases), t.Backend().Info().Name)
	if err != nil {
		return nil, err
	}
	s := &Set{session: session, options: o, unwatch: func() {}, finder: finder{kernel: t.Caps().Kernel}}
	if o.Emit != nil {
		if s.now, err = session.Clock(); err != nil {
			return nil, err
		}
	}
	if err := t.Stop(func([]target.Space) error { return s.start(specs, aliases) }); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (s *Set) start(specs []*Spec, aliases map[string][]definition) error {
	unwatch, err := s.session.Watch(s.loaded)
	if err != nil {
		return err
	}
	s.unwatch = unwatch
	x := expander{finder: &s.finder, aliases: aliases}
	var wishes []*wish
	for _, spec := range specs {
		routes, err := x.list(definition{specs: []*Spec{spec}})
		if err != nil {
			return err
		}
		byName := map[string]*wish{}
		for _, r := range routes {
			name := cmp.Or(r.alias, r.String())
			if byName[name] == nil {
				byName[name] = &wish{name: name, rows: map[string]*row{}}
				wishes = append(wishes, byName[name])
			}
			byName[name].routes = append(byName[name].routes, r)
		}
	}
	s.wishes = wishes
	return s.place(s.objects, true)
}

// loaded probes a module that loads later, and only notes those before.
func (s *Set) loaded(m target.Module) {
	if slices.ContainsFunc(s.objects, func(o *object) bool { return o.Object == m.Object }) {
		return
	}
	o := &object{Object: m.Object, late: s.wishes != nil}
	_ = s.session.Target().Stop(func(spaces []target.Space) error { // it is stopped already
		o.main = !s.kernel && slices.ContainsFunc(spaces, func(space target.Space) bool {
			modules, _ := space.Modules() // a space that has gone has none
			return len(modules) > 0 && modules[0].Object == m.Object
		})
		return nil
	})
	s.objects = append(s.objects, o)
	_ = s.place([]*object{o}, false) // the totals tell of failures
}

// place probes what the wishes name in some objects. If strict, a route that
// comes to nothing is an error.
func (s *Set) place(objects []*object, strict bool) error {
	p := placement{Set: s, shared: map[siteKey]*site{}}
	var attempts []*attempt
	for _, w := range s.wishes {
		for _, r := range w.routes {
			a := &attempt{wish: w, route: r}
			if err := p.add(a, objects); err != nil {
				if strict {
					return a.blame(err)
				}
				w.fail(err)
			}
			attempts = append(attempts, a)
		}
	}
	for _, site := range p.fresh {
		site.build()
	}
	p.register(p.fresh)
	for _, a := range attempts {
		if err := a.refusal(); err != nil && strict {
			return a.blame(err)
		}
	}
	return nil
}

// handles reports whether a binding's hits must come to Go.
func (s *Set) handles(b *binding) bool { return s.options.Emit != nil || b.skips() }

func (s *Set) emit(h *Hit) {
	s.event = events.Event{Probe: h.row.name, Time: s.now(), PID: h.PID(), TID: h.TID(), Args: h.variables}
	if s.kernel {
		task := h.Task()
		s.event.PID, s.event.TID, s.event.Comm = task.PID, task.TID, task.Comm
	}
	s.options.Emit(&s.event)
}

// stopped calls f while no module can load, even if the target is lost.
func (s *Set) stopped(f func()) {
	if s.session.Target().Stop(func([]target.Space) error { f(); return nil }) != nil {
		f()
	}
}

// Close takes the probes out, and returns after the last event. Their totals
// stay readable, but for their mode.
func (s *Set) Close() error {
	s.unwatch()
	var probes []kprobes.Point
	s.stopped(func() { probes = probesOf(s.sites) })
	err := s.session.Unregister(probes...)
	s.turn.Lock()
	s.closed = true
	s.turn.Unlock()
	if err != nil && !errors.Is(err, target.ErrGone) {
		return fmt.Errorf("take out probes: %w", err)
	}
	return nil
}

func probesOf(sites []*site) []kprobes.Point {
	probes := make([]kprobes.Point, len(sites))
	for i, s := range sites {
		probes[i] = s.probe
	}
	return probes
}
