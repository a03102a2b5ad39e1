package detour

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/internal/flow"
	"github.com/ktext/ktext/target"
)

// window is a run of instructions that are run from a stub, and the hooks on
// them. Nothing enters it but at its start. Addresses are as linked.
type window struct {
	arch.Range
	// pad is where a short jump lands on a long one: in padding, or in the bytes
	// that another window of the function does not need.
	pad   uint64
	hooks []*Hook
	fn    int32
	way   way
	// spill is how many bytes of padding after its end the jump takes.
	spill uint8
}

// way is how a thread gets from the text to the hooks.
type way uint8

const (
	byJump way = iota
	byShortJump
	byTrap
	// byTrapInPlace has no stub: the instruction is stepped where it is.
	byTrapInPlace
)

func (w *window) equal(other *window) bool {
	return w.Range == other.Range && w.pad == other.pad && w.way == other.way && slices.Equal(w.hooks, other.hooks)
}

// planner decides on the windows of one function at a time.
type planner struct {
	*Engine
	// again is set when placing has given the planner more to do.
	again bool
	// displaced collects the hooks that stood, and were then refused.
	displaced []*Hook

	// occupied is set if a thread has kept a jump from some bytes of this function.
	occupied bool

	object  *object
	fn      int32
	insns   []arch.Insn
	spots   []spot
	hooks   []*Hook // those of the spots
	windows []window

	hookSlab   slab[*Hook]
	windowSlab slab[window]
}

// spot is an instruction with hooks.
type spot struct {
	insn     int
	from, to int // in planner.hooks
	// noJump is why it must be a trap, if it must.
	noJump error
}

func (p *planner) plan(o *object, fn int32) {
	own := &o.plans[fn]
	for i := range own.windows {
		p.hold(o, &own.windows[i], false)
	}
	own.hooks = slices.DeleteFunc(own.hooks, func(h *Hook) bool { return !h.live.Load() })
	p.object, p.fn, p.windows, p.occupied = o, fn, p.windows[:0], false
	if len(own.hooks) > 0 && !own.lifted {
		p.insns = o.scan.Insns(p.insns[:0], int(fn))
		p.findSpots(own)
		for p.cover(); !p.findPads(); p.cover() {
			for i := range p.windows {
				p.hold(o, &p.windows[i], false)
			}
			p.windows = p.windows[:0]
		}
	}
	own.windows = p.windowSlab.clone(p.windows)
}

// hold takes or gives back the padding that a window uses.
func (p *planner) hold(o *object, w *window, take bool) {
	if w.spill != 0 {
		o.scan.Hold(w.End, w.End+uint64(w.spill), take)
	}
	if w.pad != 0 {
		o.scan.Hold(w.pad, w.pad+uint64(p.abi.Jump.Len), take)
	}
}

// findSpots groups the hooks that may stand by their instruction.
func (p *planner) findSpots(own *plan) {
	for _, h := range own.hooks {
		if h.size == 0 {
			p.settle(h)
		}
	}
	slices.SortFunc(own.hooks, func(a, b *Hook) int { return cmp.Or(cmp.Compare(a.at(), b.at()), cmp.Compare(a.order, b.order)) })
	// A hook that was detached and attached in one change is there twice.
	own.hooks = slices.Compact(own.hooks)
	markBypassed(own.hooks)

	p.spots, p.hooks = p.spots[:0], p.hookSlab.take(len(own.hooks))[:0]
	i := 0
	for _, h := range own.hooks {
		for i < len(p.insns) && p.insns[i].End() <= h.at() {
			i++
		}
		if why := p.unfit(h, i); why != nil {
			p.refuse(h, why)
			continue
		}
		if len(p.spots) == 0 || p.spots[len(p.spots)-1].insn != i {
			p.spots = append(p.spots, spot{insn: i, from: len(p.hooks)})
		}
		p.hooks = append(p.hooks, h)
		s := &p.spots[len(p.spots)-1]
		s.to, s.noJump = len(p.hooks), cmp.Or(s.noJump, p.needsTrap(h))
	}
}

// settle picks the instruction that a hook stands on. One that must stay in
// place passes its hooks on to the next, if that is as good.
func (p *planner) settle(h *Hook) {
	i, ok := flow.Index(p.insns, h.Addr)
	if !ok {
		return
	}
	in := &p.insns[i]
	_, redirects := h.Action.(*Redirect)
	// A landing pad that also signs the return address changes what these see.
	seen := !in.Is(arch.Nop|arch.Pinned) && (redirects || h.handler() != nil)
	if p.stays(i) && !seen && !h.hasPost() && i+1 < len(p.insns) && p.insns[i+1].Addr == in.End() &&
		!p.object.scan.Entered(in.End(), in.End()+1) {
		in = &p.insns[i+1]
	}
	h.skip, h.size = uint8(in.Addr-h.Addr), in.Len
}

// stays reports whether an instruction must not be covered by a jump.
func (p *planner) stays(i int) bool { return p.insns[i].Is(arch.Landing) || p.pinned(i) }

func (p *planner) pinned(i int) bool {
	return p.insns[i].Is(arch.Pinned) && i > 0 && p.insns[i-1].Flow == arch.Call
}

// unfit returns why a hook cannot stand on instruction i in any way.
func (p *planner) unfit(h *Hook, i int) error {
	switch {
	case i == len(p.insns) || h.at() < p.insns[i].Addr:
		return errors.New("the address is in data, or in code that is not understood")
	case h.at() != p.insns[i].Addr:
		return fmt.Errorf("the address is in the middle of the instruction at %#x", p.insns[i].Addr)
	}
	in := &p.insns[i]
	if why := p.object.forbids(in); why != nil {
		return why
	}
	// What is out of reach can be stepped in place, unless it may block there.
	if why := p.object.obstacles[in.Addr]; why != nil && (!errors.Is(why, arch.ErrReach) || !p.atTrap(h) || in.Is(arch.SystemCall)) {
		return why
	}
	_, redirects := h.Action.(*Redirect)
	switch {
	case in.Is(arch.Filler):
		return errors.New("the address is in padding that never runs")
	case in.Flow == arch.Halt:
		return errors.New("the instruction is itself a trap")
	case p.pinned(i):
		return errors.New("the unwinder reads this instruction")
	case p.object.funcs[p.fn].Traits&target.GoAsm != 0 && arch.AmidScalable(p.object.engine.prober, p.insns, i, p.object.scan.Bytes):
		return fmt.Errorf("a goroutine's stack has no room for the scalable vectors in use here; probe the function's entry: %w", errors.ErrUnsupported)
	case h.handler() == nil && !redirects && !p.actions:
		return fmt.Errorf("this target runs no actions of its own: %w", errors.ErrUnsupported)
	case h.Flags&IfTaken != 0 && h.handler() != nil && (!p.handlers || h.hasPost()):
		return fmt.Errorf("this handler cannot depend on a branch: %w", errors.ErrUnsupported)
	case h.hasPost() && !p.caps.Traps && in.Flow != arch.Next:
		return fmt.Errorf("a post handler on a branch needs a trap: %w", errors.ErrUnsupported)
	}
	return nil
}

// atTrap reports whether a hook needs no stub if its window is a trap.
func (p *planner) atTrap(h *Hook) bool {
	return (h.handler() != nil || h.onlyCounts()) && h.Flags&IfTaken == 0
}

// Why a hook is a trap.
var (
	errAsked      = errors.New("a trap was asked for")
	errPost       = errors.New("it has a post handler")
	errNoHandlers = errors.New("no jump leads to a Go handler in this target")
)

func (p *planner) needsTrap(h *Hook) error {
	switch {
	case !p.caps.Traps:
		return nil
	case h.Traps == Always:
		return errAsked
	case h.hasPost():
		return errPost
	case h.handler() != nil && !p.handlers:
		return errNoHandlers
	}
	return nil
}

func (p *planner) refuse(h *Hook, why error) {
	if tier, _ := h.Placement(); tier != Unplaced {
		p.displaced = append(p.displaced, h)
	}
	h.refuse(why)
}

func (p *planner) mayTrap(h *Hook) bool {
	switch h.Traps {
	case IfOwned:
		return p.caps.Owned || h.hasPost()
	case IfCheap:
		return p.caps.Owned && (len(p.spaces) == 0 || !p.spaces[0].watchesTraps())
	}
	return h.Traps != Never
}

// trap covers a spot that no jump can, if any of its hooks allows it.
func (p *planner) trap(s spot, why error) {
	hooks, in := p.hooks[s.from:s.to], p.insns[s.insn]
	if !p.caps.Traps || !slices.ContainsFunc(hooks, p.mayTrap) {
		if p.caps.Traps && hooks[0].Traps != Never {
			harm := "kill the process if the tracer died"
			if p.caps.Owned {
				harm = "slow every system call"
			}
			why = fmt.Errorf("%w, and a trap would %s: ask for one to accept that", why, harm)
		}
		for _, h := range hooks {
			p.refuse(h, why)
		}
		return
	}
	w := window{Range: arch.Range{Start: in.Addr, End: in.End()}, hooks: hooks, fn: p.fn, way: byTrap}
	// A kernel stops whole at a trap, so there stepping in place costs nothing.
	if (p.caps.Kernel || p.object.obstacles[in.Addr] != nil) && !slices.ContainsFunc(hooks, func(h *Hook) bool { return !p.atTrap(h) }) {
		w.way = byTrapInPlace
	}
	p.windows = append(p.windows, w)
	trapped := &placement{Trap, why}
	for _, h := range hooks {
		h.placed.Store(trapped)
	}
}
