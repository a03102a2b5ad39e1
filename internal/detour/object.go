package detour

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sort"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/internal/flow"
	"github.com/ktext/ktext/internal/reliance"
	"github.com/ktext/ktext/target"
)

// object is the hooks of a [target.Object], and where they go. It is shared by
// every space that loads it.
type object struct {
	target.Object
	engine *Engine
	funcs  []target.Func
	// scan is the same as bytes, once that has been scanned.
	bytes, scan *flow.Map
	reliance    *reliance.Code // nil before its first redirect

	guards   []target.Guard
	guardErr error
	// obstacles holds, for one round, why an instruction could not be moved.
	obstacles map[uint64]error

	plans     []plan // by function
	unplanned []int32
	recent    int // the function of the last hook
	// instances are its modules, in all spaces.
	instances []*loaded
	// loaderHook is ours, if the object is a dynamic loader.
	loaderHook *Hook
}

// plan is the hooks of one function, and the windows that cover them.
type plan struct {
	hooks   []*Hook
	windows []window // never changed, only replaced
	queued  bool
	lifted  bool // its text is being rewritten
}

// fetchAhead is how many functions fetchHooks takes at a time.
const fetchAhead = 64

// fetchHooks brings the hooks of some functions into the cache. They lie in the
// order in which they were made, and in so short a loop their misses overlap.
func (o *object) fetchHooks(fns []int32) {
	for _, fn := range fns {
		for _, h := range o.plans[fn].hooks {
			_, _ = h.live.Load(), h.placed.Load()
		}
	}
}

func (e *Engine) object(t target.Object) *object {
	o := e.objects[t]
	if o == nil {
		o = &object{Object: t, engine: e}
		e.objects[t] = o
	}
	return o
}

// text returns the object's bytes, as they are without hooks.
func (o *object) text() *flow.Map {
	if o.bytes == nil {
		o.bytes = flow.New(o.Object, o.engine.prober)
	}
	return o.bytes
}

// flow decodes the object's text, which is only done for objects with hooks.
func (o *object) flow() *flow.Map {
	if o.scan == nil {
		o.scan = o.text().Scan()
		o.funcs = o.scan.Funcs
		o.plans = make([]plan, len(o.funcs))
		if guarded, ok := o.Object.(target.Guarded); ok {
			o.guards, o.guardErr = guarded.Guards()
		}
	}
	return o.scan
}

// Calls appends the calls that a function makes. It is called as Shape is.
func (e *Engine) Calls(dst []arch.Insn, o target.Object, fn int) []arch.Insn {
	return e.object(o).flow().Calls(dst, fn)
}

// funcNear returns the function that has addr, or -1. Addresses mostly come in
// order, so it first tries the function last and the next.
func (o *object) funcNear(last int, addr uint64) int {
	for fn := max(last, 0); fn < min(last+2, len(o.funcs)); fn++ {
		if o.funcs[fn].Contains(addr) {
			return fn
		}
	}
	return target.FuncAt(o.funcs, addr)
}

func (o *object) add(h *Hook) {
	o.flow()
	o.recent = o.funcNear(cmp.Or(int(h.Func), o.recent), h.Addr)
	h.Func = int32(o.recent)
	switch {
	case h.Func >= 0:
		p := &o.plans[h.Func]
		if p.hooks == nil {
			p.hooks = o.engine.planner.hookSlab.take(2)[:0]
		}
		p.hooks = append(p.hooks, h)
		o.touch(h.Func)
	case o.scan.Bytes(h.Addr) == nil:
		h.refuse(errors.New("the address is not in text"))
	default:
		h.refuse(errors.New("the address is in no known function"))
	}
}

// touch has a function planned again.
func (o *object) touch(fn int32) {
	if fn >= 0 && !o.plans[fn].queued {
		o.plans[fn].queued = true
		o.unplanned = append(grow(o.unplanned, 1), fn)
	}
}

// takeUnplanned returns the functions to plan, and marks them for placing.
func (o *object) takeUnplanned() []int32 {
	fns := o.unplanned
	o.unplanned = nil
	slices.Sort(fns)
	for _, fn := range fns {
		o.plans[fn].queued = false
	}
	for _, l := range o.instances {
		l.stale = append(l.stale, fns...)
	}
	return fns
}

// obstruct notes why an instruction cannot be moved, and plans around it.
func (o *object) obstruct(fn int32, addr uint64, why error) {
	if o.obstacles == nil {
		o.obstacles = map[uint64]error{}
	}
	o.obstacles[addr] = why
	o.touch(fn)
	o.engine.planner.again = true
}

// forbids returns why no probe may touch an instruction, if none may.
func (o *object) forbids(in *arch.Insn) error {
	if o.scan.Exclusive(in.Addr) {
		return errExclusive
	}
	if o.isHeld(in) {
		return ErrHeld
	}
	if len(o.guards) == 0 {
		return o.guardErr
	}
	i := sort.Search(len(o.guards), func(i int) bool { return o.guards[i].End > in.Addr })
	if i < len(o.guards) && o.guards[i].Start < in.End() {
		return fmt.Errorf("the address is in %s", o.guards[i].Reason)
	}
	return nil
}

var errExclusive = errors.New("a probe between a load-exclusive and its store would make it fail forever")

// reread takes over some text, at loaded addresses, that was changed in s.
func (o *object) reread(s *space, bias uint64, windows []arch.Range) error {
	var code []byte
	for len(windows) > 0 {
		// Windows that are close together share a read.
		n := 1
		for n < len(windows) && windows[n].Start-windows[n-1].End < rereadGap {
			n++
		}
		start, size := windows[0].Start, int(windows[n-1].End-windows[0].Start)
		code = slices.Grow(code[:0], size)[:size]
		if err := s.Read(start, code); err != nil {
			return err
		}
		for _, w := range windows[:n] {
			o.text().Rewrite(w.Start-bias, code[w.Start-start:w.End-start])
		}
		windows = windows[n:]
	}
	return nil
}

// rereadGap is too small to hold a page that is not mapped.
const rereadGap = 4096

// grow makes room in s by doubling it, where append would add only a quarter.
func grow[T any](s []T, n int) []T {
	if cap(s)-len(s) < n {
		return slices.Grow(s, n+len(s))
	}
	return s
}

// slab hands out small slices from large allocations.
type slab[T any] struct {
	free []T
	size int
}

func (s *slab[T]) take(n int) []T {
	if len(s.free) < n {
		s.size = min(2*s.size+8, 2048)
		s.free = make([]T, max(n, s.size))
	}
	taken := s.free[:n:n]
	s.free = s.free[n:]
	return taken
}

func (s *slab[T]) clone(from []T) []T {
	to := s.take(len(from))
	copy(to, from)
	return to
}
