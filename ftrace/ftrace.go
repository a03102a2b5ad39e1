package ftrace

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"syscall"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/internal/detour"
	"github.com/ktext/ktext/patch"
)

// Ftrace is the call sites of one text or target, and the ops attached to them.
type Ftrace struct {
	trampolines Trampolines
	patcher     *patch.Patcher // or else
	live        *live

	mu      sync.Mutex // over a target, its engine's lock serves instead
	modules []*Module
	handles []*Handle
	down    error // why no more work is taken
}

// Trampolines is the code that sites call on behalf of ops that have none of
// their own, or that share a site. It is yours to write, and [Ftrace.Records]
// says which ops it has to serve.
type Trampolines struct {
	// Plain is Linux's ftrace_caller. Regs is ftrace_regs_caller, or zero if
	// Plain serves ops that want registers too.
	Plain, Regs uint64
	// NopOps and ListOps are what a site with room for a pointer to its ops
	// (CALL_OPS) holds when it has none, and when it has several.
	NopOps, ListOps uint64
}

// New returns an Ftrace for the text of p. [Ftrace.Load] gives it sites.
func New(p *patch.Patcher, t Trampolines) *Ftrace { return &Ftrace{patcher: p, trampolines: t} }

// locked runs work with f to itself.
func (f *Ftrace) locked(work func() error) error {
	if f.live != nil {
		return f.live.engine.Do(work)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	return work()
}

// do is locked for work that needs f to be up.
func (f *Ftrace) do(work func() error) error {
	return detour.Retry(func() error {
		return f.locked(func() error {
			if f.down != nil {
				return f.down
			}
			return work()
		})
	})
}

// Record is a place where ops can be attached.
type Record struct {
	Function, Module string
	// Addr is the site, or the start of a function that has none.
	Addr uint64
	// Ops is what is attached, oldest first, and Flags is all their flags.
	Ops   []*Handle
	Flags Flags
	// State is what the site calls. Go callbacks do not show in it.
	State arch.State
}

// Records returns the records by module, and then in order of address. A filter
// pattern that is a number counts them from 1.
func (f *Ftrace) Records() (records []Record) {
	_ = f.locked(func() error {
		for _, m := range f.modules {
			if m.gone {
				continue
			}
			for i, r := range m.records {
				out := Record{Function: r.fn.Name, Module: m.name, Addr: r.site.Addr + m.loaded.Bias, State: r.state}
				for _, u := range m.users {
					if u.on[i] {
						out.Ops, out.Flags = append(out.Ops, u.handle), out.Flags|u.ops.Flags
					}
				}
				records = append(records, out)
			}
		}
		return nil
	})
	return records
}

// Close detaches all ops and puts every site back as it was found. It tries that
// even after a failed patch has shut f down.
func (f *Ftrace) Close() error {
	closed := false
	err := f.locked(func() (err error) {
		if closed = errors.Is(f.down, errClosed); closed {
			return nil
		}
		f.down = errClosed
		for _, m := range f.modules {
			err = errors.Join(err, f.commit([]revision{{module: m, restore: true}}))
		}
		f.modules, f.handles = nil, nil
		return err
	})
	if f.live != nil && !closed {
		err = errors.Join(err, f.live.close())
	}
	return err
}

// revision is a module with the users that it is to have.
type revision struct {
	module *Module
	users  []*user
	// restore asks for the sites as they were found.
	restore bool
}

// commit makes revisions, all or none. As in Linux, text that could not be
// patched is no longer trusted, so that shuts f down.
func (f *Ftrace) commit(revisions []revision) error {
	var changes []siteChange
	for _, rev := range revisions {
		for i := range rev.module.records {
			r := &rev.module.records[i]
			if len(changes) == 1 {
				changes = slices.Grow(changes, len(rev.module.records)-i)
			}
			want, err := f.stateOf(r, i, rev)
			if err != nil {
				return err
			}
			if want != r.state {
				changes = append(changes, siteChange{rev.module, r, r.state, want})
			}
		}
	}
	var err error
	if f.live != nil {
		err = f.live.apply(revisions, changes)
	} else {
		err = setSites(f.patcher, changes)
	}
	if err != nil {
		is := func(kind error) bool { return errors.Is(err, kind) }
		if f.down == nil && slices.ContainsFunc([]error{patch.ErrRead, patch.ErrMismatch, patch.ErrWrite, patch.ErrDamaged}, is) {
			f.down = refuse(syscall.ENODEV, "ftrace has shut down after a failed patch (%v)", err)
		}
		return err
	}
	for _, c := range changes {
		c.record.state = c.to
	}
	for _, rev := range revisions {
		rev.module.users = rev.users
	}
	return nil
}

type siteChange struct {
	module   *Module
	record   *record
	from, to arch.State
}

func setSites(p *patch.Patcher, changes []siteChange) error {
	batch := p.Batch()
	for _, c := range changes {
		batch.Set(c.record.site.Moved(c.module.loaded.Bias), c.from, c.to)
	}
	return batch.Commit()
}

// stateOf returns what the ith record of a module calls for its users.
func (f *Ftrace) stateOf(r *record, i int, rev revision) (arch.State, error) {
	var sole, direct, modifier *Ops
	var flags Flags
	count := 0
	for _, u := range rev.users {
		if !u.on[i] {
			continue
		}
		ops := &u.ops
		if ops.Flags&Direct != 0 && direct != nil || ops.Flags&IPModify != 0 && modifier != nil {
			return r.state, refuse(syscall.EBUSY, "%q already has ops of that kind; close them first", r.fn.Name)
		}
		if ops.Flags&Direct != 0 {
			direct = ops
		} else if ops.Flags&IPModify != 0 {
			modifier = ops
		}
		if ops.Func == nil {
			sole, flags, count = ops, flags|ops.Flags, count+1
		}
	}
	if direct != nil && modifier != nil && !direct.SharesWithIPModify {
		return r.state, refuse(syscall.EBUSY, "%q cannot have both Direct and IPModify ops unless the first sets SharesWithIPModify", r.fn.Name)
	}
	state := arch.State{Kind: arch.Calling, Target: f.trampolines.Plain, Ops: f.trampolines.ListOps}
	switch {
	case rev.restore || count == 0 && (f.live != nil || r.found.Kind == arch.Calling):
		return r.found, nil
	case count == 0:
		return arch.State{Kind: arch.Off, Ops: f.trampolines.NopOps}, nil
	case flags != 0 && f.trampolines.Regs != 0:
		state.Target = f.trampolines.Regs
	}
	if count == 1 {
		if state.Ops = sole.Addr; sole.Trampoline != 0 {
			state.Target = sole.Trampoline
		}
	}
	if state.Target == 0 {
		return r.state, refuse(syscall.EINVAL, "%q needs a shared trampoline; set Trampolines.Plain", r.fn.Name)
	}
	return state, nil
}

// refusal is an error that matches Linux's errno for it.
type refusal struct {
	text  string
	errno syscall.Errno
}

func refuse(errno syscall.Errno, format string, args ...any) error {
	return &refusal{fmt.Sprintf(format, args...), errno}
}

func (r *refusal) Error() string { return r.text }
func (r *refusal) Unwrap() error { return r.errno }

var errClosed = refuse(syscall.ENODEV, "ftrace has been closed")
