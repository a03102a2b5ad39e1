package ftrace

import (
	"cmp"
	"slices"
	"syscall"

	"github.com/ktext/ktext/ftrace/filter"
	"github.com/ktext/ktext/internal/detour"
	"github.com/ktext/ktext/target"
)

// Ops says what to call, and from which functions.
type Ops struct {
	// Filter chooses functions, with the patterns of package filter. As in
	// Linux, one that chooses none means every site, and over a running target
	// also the main program's functions without one. Notrace then takes some
	// away. Only patterns with :mod: reach modules that load later.
	Filter, Notrace []string

	// Func, over a running target, is called at the start of each call. Several
	// may run at once.
	Func func(*Call)

	// Without Func, Trampoline is what a site calls while it has no other ops.
	// If it is zero, the site always calls one of the shared [Trampolines].
	Trampoline uint64
	// Addr is what such a site then holds, if it has room for a pointer.
	Addr uint64

	Flags Flags
	// SharesWithIPModify lets Direct ops have a site along with IPModify ops.
	SharesWithIPModify bool
}

// Flags are what ops need from a site.
type Flags uint8

// The flags. IPModify and Direct imply Regs and need a filter, and a site can
// have only one of each: a second fails with EBUSY.
const (
	// Regs asks for all the registers, and lets a callback change them.
	Regs Flags = 1 << iota
	// IPModify also lets it change where the thread goes on.
	IPModify
	// Direct has sites call Trampoline itself. Where they have other ops too,
	// the shared trampoline is to go there last.
	Direct
)

// Handle is ops that are registered.
type Handle struct {
	f   *Ftrace
	ops Ops
	choice
}

// choice is what ops ask of modules that load later.
type choice struct {
	filter, notrace *filter.Filter
	everything      bool
}

// user is the part that one module has in some ops.
type user struct {
	handle *Handle
	ops    Ops
	on     []bool // for each record
	hooks  []*detour.Hook
	// optional passes over functions that cannot be hooked, since they were not
	// asked for by name or there is nobody to tell.
	optional bool
}

// Register attaches ops to every function that they choose, or to none.
func (f *Ftrace) Register(ops Ops) (*Handle, error) {
	h := &Handle{f: f}
	err := f.do(func() error {
		if err := h.set(ops); err != nil {
			return err
		}
		f.handles = append(f.handles, h)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return h, nil
}

// Set replaces the ops, to change their filter or trampoline for example. A
// function that both choose is never without one or the other. After an error
// the old ops remain.
func (h *Handle) Set(ops Ops) error {
	return h.f.do(func() error {
		if !slices.Contains(h.f.handles, h) {
			return refuse(syscall.ENODEV, "the ops have been closed")
		}
		return h.set(ops)
	})
}

// Close detaches the ops. Closing them again, or after their Ftrace, does nothing.
func (h *Handle) Close() error {
	f := h.f
	return f.locked(func() error {
		i := slices.Index(f.handles, h)
		if i < 0 {
			return nil
		}
		if f.down != nil {
			return f.down
		}
		var revisions []revision
		for _, m := range f.modules {
			revisions = append(revisions, revision{module: m, users: slices.Delete(slices.Clone(m.users), i, i+1)})
		}
		if err := f.commit(revisions); err != nil {
			return err
		}
		f.handles = slices.Delete(f.handles, i, i+1)
		return nil
	})
}

func (f *Ftrace) check(ops Ops) error {
	switch {
	case ops.Func != nil && f.live == nil:
		return refuse(syscall.EINVAL, "a Go callback needs a running target; use Attach, or name a trampoline")
	case ops.Func != nil && (ops.Trampoline != 0 || ops.Flags&Direct != 0):
		return refuse(syscall.EINVAL, "ops have either a Func or a trampoline, not both")
	case ops.Flags&Direct != 0 && (ops.Trampoline == 0 || ops.Flags&IPModify != 0):
		return refuse(syscall.EINVAL, "Direct ops need a Trampoline, and cannot be IPModify too")
	}
	return nil
}

func (h *Handle) set(ops Ops) error {
	f := h.f
	if err := f.check(ops); err != nil {
		return err
	}
	chosen, waits, err := f.expand(ops.Filter, ops)
	if err != nil {
		return err
	}
	excluded, _, err := f.expand(ops.Notrace, ops)
	if err != nil {
		return err
	}
	c := choice{chosen.Later(), excluded.Later(), !chosen.any && !waits}
	if c.everything && ops.Flags&(IPModify|Direct) != 0 {
		return refuse(syscall.EINVAL, "IPModify and Direct ops need a filter that chooses some functions")
	}
	revisions := make([]revision, len(f.modules))
	for i, m := range f.modules {
		u, users := h.newUser(m, ops, c.everything, chosen.sets[i], excluded.sets[i]), slices.Clone(m.users)
		if at := slices.Index(f.handles, h); at >= 0 {
			users[at] = u
		} else {
			users = append(users, u)
		}
		revisions[i] = revision{module: m, users: users}
	}
	if err := f.commit(revisions); err != nil {
		return err
	}
	h.ops, h.choice = ops, c
	return nil
}

// expansion is the records of each module that some patterns choose.
type expansion struct {
	*filter.Filter
	sets [][]bool
	any  bool
}

// expand also reports whether a pattern waits for a module.
func (f *Ftrace) expand(patterns []string, ops Ops) (e expansion, waits bool, err error) {
	if e.Filter, err = filter.New(patterns...); err != nil {
		return e, false, err
	}
	var objects []target.Object
	first := 1
	for _, m := range f.modules {
		set := m.match(e.Filter, ops, first)
		e.sets, e.any = append(e.sets, set), e.any || slices.Contains(set, true)
		if objects = append(objects, m.loaded.Object); !m.gone {
			first += len(m.records)
		}
	}
	if err = e.CheckLoaded(objects...); err != nil && f.live != nil {
		// A target that has ended has no functions, and the filter is not to blame.
		_, _, gone := loadedObjects(f.live.target)
		err = cmp.Or(gone, err)
	}
	return e, e.Waits(), err
}

// match returns which records a filter adds. They are numbered from first.
func (m *Module) match(f *filter.Filter, ops Ops, first int) []bool {
	set := make([]bool, len(m.records))
	if !f.Touches(m.name) {
		return set
	}
	for i := range m.records {
		r := &m.records[i]
		set[i] = r.suits(ops) && f.Judge(m.name, r.fn, first+i) == filter.Added
	}
	return set
}

func (r *record) suits(ops Ops) bool { return r.site.Form != nil || ops.Func != nil }

func (h *Handle) newUser(m *Module, ops Ops, everything bool, chosen, excluded []bool) *user {
	for i := range m.records {
		r := &m.records[i]
		chosen[i] = (chosen[i] || everything && r.suits(ops) && (r.site.Form != nil || m.main)) && !excluded[i]
	}
	return &user{handle: h, ops: ops, on: chosen, optional: everything}
}

// laterUser returns the part of h in a module that has just loaded. It yields
// the records that it cannot share with the users before it, since there is no
// caller left to refuse.
func (h *Handle) laterUser(rev revision) *user {
	m := rev.module
	u := h.newUser(m, h.ops, h.everything, m.match(h.filter, h.ops, 0), m.match(h.notrace, h.ops, 0))
	u.optional, rev.users = true, append(slices.Clone(rev.users), u)
	for i := range m.records {
		if _, err := h.f.stateOf(&m.records[i], i, rev); err != nil {
			u.on[i] = false
		}
	}
	return u
}
