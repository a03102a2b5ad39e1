package ftrace

import (
	"cmp"
	"errors"
	"slices"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/internal/detour"
	"github.com/ktext/ktext/patch"
	"github.com/ktext/ktext/target"
)

// live is the part of an Ftrace that deals with a running target.
type live struct {
	target  target.Target
	engine  *detour.Engine
	prober  arch.Prober
	abi     *arch.ABI
	unwatch func()
}

// Attach returns an Ftrace for a running target, whose modules it follows. It has
// a record for every site, and for every function without one. Only ops that
// name trampolines need t; they change a module where it was first loaded.
func Attach(tgt target.Target, t Trampolines) (*Ftrace, error) {
	engine, err := detour.Acquire(tgt)
	if err != nil {
		return nil, err
	}
	l := &live{target: tgt, engine: engine, prober: tgt.Backend().(arch.Prober)}
	l.abi = l.prober.ABI()
	f := &Ftrace{trampolines: t, live: l}
	if l.unwatch, err = engine.Watch(f.moduleChanged); err != nil {
		return nil, errors.Join(err, l.close())
	}
	return f, nil
}

func (l *live) close() error {
	l.unwatch()
	return cmp.Or(l.engine.Release(), l.engine.Err())
}

func (f *Ftrace) moduleChanged(loaded target.Module, present bool) {
	l, o := f.live, loaded.Object
	if f.down != nil {
		return
	}
	if !present {
		// A fork may still have it, so callbacks stay. Its sites are gone, though.
		for _, m := range f.modules {
			if m.loaded == loaded {
				m.gone = true
			}
		}
		return
	}
	if i := slices.IndexFunc(f.modules, func(m *Module) bool { return m.loaded.Object == o }); i >= 0 {
		if m := f.modules[i]; m.gone {
			m.loaded, m.gone = loaded, false
			for i := range m.records {
				m.records[i].state = m.records[i].found
			}
			_ = f.commit([]revision{{module: m, users: m.users}}) // a failed patch is kept in f.down
		}
		return
	}
	_, mains, _ := loadedObjects(l.target)
	m := &Module{f: f, name: o.Name(), loaded: loaded, main: mains[o], records: l.records(o)}
	_ = f.add(m) // likewise
}

// records returns those of an object's sites, and of its other functions.
func (l *live) records(o target.Object) []record {
	funcs := o.Funcs()
	sites, _ := o.Sites() // without them, callbacks still have the entries
	records := siteRecords(funcs, sites)
	if l.target.Caps().Kernel {
		return records
	}
	all := make([]record, 0, len(funcs))
	for i := range funcs {
		fn, before := &funcs[i], len(all)
		for len(records) > 0 && records[0].fn == fn {
			all, records = append(all, records[0]), records[1:]
		}
		if len(all) == before && fn.Traits&target.Fragment == 0 {
			all = append(all, record{fn: fn, site: arch.Site{Addr: fn.Start}})
		}
	}
	return all
}

// apply changes the hooks of callbacks, and then the sites.
func (l *live) apply(revisions []revision, changes []siteChange) error {
	var add, remove []*detour.Hook
	for _, rev := range revisions {
		for _, u := range rev.users {
			if u.ops.Func != nil && !slices.Contains(rev.module.users, u) {
				if err := l.planCallbacks(rev.module, u); err != nil {
					return err
				}
				add = append(add, u.hooks...)
			}
		}
		for _, u := range rev.module.users {
			if !slices.Contains(rev.users, u) {
				remove = append(remove, u.hooks...)
			}
		}
	}
	if err := l.engine.Change(add, remove); err != nil {
		return err
	}
	if err := l.rewrite(changes); err != nil {
		return errors.Join(err, l.engine.Change(remove, add))
	}
	return nil
}

// rewrite makes changes a module at a time, all or none.
func (l *live) rewrite(changes []siteChange) error {
	if len(changes) == 0 {
		return nil
	}
	m := changes[0].module
	windows := make([]arch.Range, 0, len(changes))
	for _, c := range changes {
		if c.module == m {
			windows = append(windows, c.record.site.Moved(m.loaded.Bias).Window())
		}
	}
	own := changes[:len(windows)]
	set := func(changes []siteChange) error {
		err := l.engine.Rewrite(m.loaded, windows, func(p *patch.Patcher) error { return setSites(p, changes) })
		if errors.Is(err, target.ErrGone) {
			return nil
		}
		return err
	}
	if err := set(own); err != nil {
		return err
	}
	err := l.rewrite(changes[len(own):])
	if err != nil {
		undo := slices.Clone(own)
		for i, c := range own {
			undo[i].from, undo[i].to = c.to, c.from
		}
		err = errors.Join(err, set(undo))
	}
	return err
}
