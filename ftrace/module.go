package ftrace

import (
	"slices"
	"syscall"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/target"
)

// Module is a program, library, kernel or kernel module whose sites an [Ftrace] keeps.
type Module struct {
	f    *Ftrace
	name string
	// loaded is where it is. Over a bare patcher its Object has only a name and
	// functions.
	loaded  target.Module
	records []record
	users   []*user // oldest first
	// main is set for the program of a target.
	main bool
	// gone is set while a target does not have it where it was loaded.
	gone bool
}

// record is a site as linked, or with no Form, a function that has none.
type record struct {
	fn           *target.Func
	site         arch.Site
	found, state arch.State
}

type table struct {
	target.Object
	name  string
	funcs []target.Func
}

func (t *table) Name() string         { return t.name }
func (t *table) Funcs() []target.Func { return t.funcs }

// Load adds the sites of a module to an Ftrace from [New]. It turns them off, or
// on for the ops whose filters have waited for them. funcs and sites are as a
// [target.Object] gives them, at the addresses of the patcher. A site that is
// outside every function is left alone, and so is one that calls something
// until ops are attached to it.
func (f *Ftrace) Load(name string, funcs []target.Func, sites []target.Site) (*Module, error) {
	if f.live != nil {
		return nil, refuse(syscall.EINVAL, "a running target reports its own modules")
	}
	m := &Module{f: f, name: name, loaded: target.Module{Object: &table{name: name, funcs: funcs}}}
	m.records = siteRecords(funcs, sites)
	if err := f.do(func() error { return f.add(m) }); err != nil {
		return nil, err
	}
	return m, nil
}

func siteRecords(funcs []target.Func, sites []target.Site) []record {
	records := make([]record, 0, len(sites))
	for _, s := range sites {
		if i := target.FuncAt(funcs, s.Addr); i >= 0 {
			records = append(records, record{&funcs[i], s.Site, s.State, s.State})
		}
	}
	return records
}

func (f *Ftrace) add(m *Module) error {
	rev := revision{module: m}
	for _, h := range f.handles {
		rev.users = append(rev.users, h.laterUser(rev))
	}
	if err := f.commit([]revision{rev}); err != nil {
		return err
	}
	f.modules = append(f.modules, m)
	return nil
}

// Unload forgets a module whose text has gone, or is about to. It writes nothing.
func (m *Module) Unload() {
	_ = m.f.locked(func() error {
		m.f.modules = slices.DeleteFunc(m.f.modules, func(other *Module) bool { return other == m })
		return nil
	})
}

// FreeInit is [Module.Unload] for only the functions marked [target.Init].
func (m *Module) FreeInit() {
	_ = m.f.locked(func() error {
		kept := 0
		for i, r := range m.records {
			if r.fn.Traits&target.Init == 0 {
				for _, u := range m.users {
					u.on[kept] = u.on[i]
				}
				m.records[kept] = r
				kept++
			}
		}
		m.records = m.records[:kept]
		return nil
	})
}
