package detour

import (
	"errors"
	"maps"
	"slices"

	"github.com/ktext/ktext/patch"
	"github.com/ktext/ktext/target"
)

// space is what we have put in one address space.
type space struct {
	target.Space
	engine  *Engine
	patcher *patch.Patcher
	breaker target.Breaker // nil if traps are written into the text
	family  *family        // nil until a hook needs an agent
	modules []*loaded

	arenas []*arena
	// retired stubs have no way in any more, but may have a thread inside.
	retired []*stub
	// trapped is the stub of the trap whose handlers are running.
	trapped *stub
	// interrupted holds the places in our code where signals have struck.
	interrupted map[uint64]bool
	// keep is set once the program may hold a pointer to our code.
	keep   bool
	census *census

	landings  landings
	redirects redirects
	// diverted holds the stubs that a landing leads into, which are kept for good.
	diverted map[*stub]bool
}

// loaded is a module, and the stubs of its windows.
type loaded struct {
	target.Module
	space  *space
	object *object
	stubs  [][]*stub // by function; the lists are never changed, only replaced
	traps  int       // how many of them a trap leads to
	// stale lists the functions whose plan may differ from their stubs.
	stale []int32
	// unloaded is set between its unmapping and the loader's word of that.
	unloaded bool
}

func (e *Engine) newSpace(t target.Space) *space {
	s := &space{Space: t, engine: e, patcher: patch.New(t, e.prober), interrupted: map[uint64]bool{}, diverted: map[*stub]bool{}}
	s.breaker, _ = t.(target.Breaker)
	e.mu.Lock()
	defer e.mu.Unlock()
	e.spaces = append(e.spaces, s)
	return s
}

func (e *Engine) space(t target.Space) *space {
	for _, s := range slices.Backward(e.spaces) {
		if s.Space == t {
			return s
		}
	}
	return nil
}

// addSpace takes on a space that has none of our changes.
func (e *Engine) addSpace(t target.Space) error {
	s := e.newSpace(t)
	if err := s.refresh(); err != nil {
		return err
	}
	return s.watchLoader()
}

// fork takes on a copy of s.
func (s *space) fork(t target.Space) {
	child := s.engine.newSpace(t)
	for _, l := range s.modules {
		c := &loaded{Module: l.Module, space: child, object: l.object, stubs: slices.Clone(l.stubs), traps: l.traps, stale: slices.Clone(l.stale), unloaded: l.unloaded}
		child.modules, l.object.instances = append(child.modules, c), append(l.object.instances, c)
	}
	for _, a := range s.arenas {
		child.arenas = append(child.arenas, a.clone())
	}
	child.retired, child.interrupted, child.keep = slices.Clone(s.retired), maps.Clone(s.interrupted), s.keep
	child.diverted = maps.Clone(s.diverted)
	child.redirects.inherit(&s.redirects)
	if f, ok := s.follower(); ok {
		f.Forked(t, s.Space)
		child.family = s.family
	}
}

// end forgets a space that has gone, or that we have left.
func (s *space) end() {
	e := s.engine
	e.note(s.leaveFamily(false))
	for _, l := range s.modules {
		l.forget()
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.spaces = slices.DeleteFunc(slices.Clone(e.spaces), func(other *space) bool { return other == s })
}

func (l *loaded) forget() {
	l.object.instances = slices.DeleteFunc(l.object.instances, func(other *loaded) bool { return other == l })
}

func (s *space) find(m target.Module) *loaded {
	for _, l := range s.modules {
		if l.is(m) && !l.unloaded {
			return l
		}
	}
	return nil
}

func (l *loaded) is(m target.Module) bool { return l.Object == m.Object && l.Bias == m.Bias }

// moduleAt returns the module whose text has addr, or nil.
func (s *space) moduleAt(addr uint64) *loaded {
	for _, l := range s.modules {
		if l.Contains(addr) && !l.unloaded {
			return l
		}
	}
	return nil
}

// forgetUnloaded keeps us from writing where a module no longer is.
func (s *space) forgetUnloaded() {
	if now, err := s.Modules(); err == nil {
		s.markUnloaded(now)
	}
}

func (s *space) markUnloaded(now []target.Module) {
	for _, l := range s.modules {
		if !l.unloaded && !slices.ContainsFunc(now, l.is) {
			for _, stubs := range l.stubs {
				s.retire(stubs...)
			}
			l.unloaded, l.stubs = true, nil
			l.forget()
		}
	}
}

// refresh learns which modules have come and gone, and tells the watchers.
func (s *space) refresh() error {
	e := s.engine
	now, err := s.Modules()
	if err == nil {
		err = s.readHeld()
	}
	if err != nil {
		return err
	}
	s.markUnloaded(now)
	var kept, news []*loaded
	for _, l := range s.modules {
		if l.unloaded {
			news = append(news, l)
		}
	}
	for _, m := range now {
		l := s.find(m)
		if l == nil {
			l = s.load(m)
			news = append(news, l)
		}
		kept = append(kept, l)
	}
	if len(news) == 0 {
		return nil
	}
	s.modules = kept
	s.reviewRedirects()
	err = e.reconcile(nil)
	for _, l := range news {
		for _, w := range e.watchers {
			w.call(l.Module, !l.unloaded)
		}
	}
	return err
}

func (s *space) load(m target.Module) *loaded {
	l := &loaded{Module: m, space: s, object: s.engine.object(m.Object)}
	l.object.instances = append(l.object.instances, l)
	for fn := range l.object.plans {
		if len(l.object.plans[fn].windows) > 0 {
			l.stale = append(l.stale, int32(fn))
		}
	}
	return l
}

// watchLoader hooks the dynamic loader, to hear of dlopen and dlclose.
func (s *space) watchLoader() error {
	e, addr := s.engine, s.LoaderHook()
	l := s.moduleAt(addr)
	if addr == 0 || l == nil || l.object.loaderHook != nil {
		return nil
	}
	h := &Hook{Object: l.Object, Addr: addr - l.Bias, Flags: Optional}
	if s.breaker != nil {
		// A stub's trap goes when we do, and its targets are slow to stop.
		h.Traps = Always
	}
	h.Action = &Handler{Pre: func(hit *Hit) bool {
		t := hit.Space
		e.note(e.Do(func() error {
			observer{e}.ModulesChanged(t)
			return nil
		}))
		return false
	}}
	l.object.loaderHook = h
	if err := e.change([]*Hook{h}, nil); err != nil {
		return err
	}
	if tier, why := h.Placement(); tier == Unplaced {
		e.note(errors.Join(errors.New("libraries that load later will not be seen"), why))
	}
	return nil
}
