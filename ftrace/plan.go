package ftrace

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/ftrace/internal/recorder"
	"github.com/ktext/ktext/ftrace/tracefile"
	"github.com/ktext/ktext/internal/detour"
	"github.com/ktext/ktext/target"
)

// plan works out the hooks for a selection.
//
// A call may end in a way that no hook of its own function sees: by a jump to
// code that is not traced, or at an exit with no room for a jump. Such a function
// is timed by hooks on the places that it returns to.
type plan struct {
	*Tracer
	selection
	callees
	first   uint32  // the recorder's number for the first function
	chosen  []int32 // for each function of the object, 1 + its index in the selection
	states  []funcState
	planned []detour.Hook
	owners  []int32    // of each hook
	tails   [][2]int32 // from one function to another
	gaps    Coverage
}

type funcState uint8

const (
	untraced funcState = 1 << iota
	refusedExit
	endsUnseen
)

// hook attaches the hooks for a selection.
func (tr *Tracer) hook(s selection) error {
	if len(s.funcs) == 0 {
		return nil
	}
	if int(tr.funcs)+len(s.funcs) > recorder.MaxFuncs {
		return fmt.Errorf("cannot trace more than %d functions; narrow the filter", recorder.MaxFuncs)
	}
	p := &plan{
		Tracer: tr, selection: s, callees: newCallees(s.object, tr.prober), first: tr.funcs,
		chosen: make([]int32, len(s.object.Funcs())), states: make([]funcState, len(s.funcs)),
		planned: make([]detour.Hook, 0, len(s.funcs)*9/4), owners: make([]int32, 0, len(s.funcs)*9/4),
	}
	for i, fn := range s.indexes {
		p.chosen[fn] = int32(i + 1)
	}
	for i := range s.funcs {
		p.planFunc(int32(i))
	}
	tr.funcs += uint32(len(s.funcs))
	tr.recorder.AddFuncs(s.funcs)
	hooks := p.take()
	if err := tr.engine.Change(hooks, nil); err != nil {
		return err
	}
	kept, useless := p.review(hooks)
	tr.hooks = append(tr.hooks, kept...)
	if len(useless) > 0 {
		if err := tr.engine.Change(nil, useless); err != nil {
			tr.hooks = append(tr.hooks, useless...)
			return err
		}
	}
	if err := p.hookReturns(kept); err != nil {
		return err
	}
	if _, counts := tr.native.(*detour.Count); counts {
		tr.mu.Lock()
		tr.counters = append(tr.counters, kept...)
		tr.mu.Unlock()
	}
	p.gaps.Traced = len(s.funcs) - len(p.gaps.Untraced)
	tr.cover(p.gaps)
	return nil
}

// take returns the hooks that have been planned since it was last called.
func (p *plan) take() []*detour.Hook {
	hooks := make([]*detour.Hook, len(p.planned))
	for i := range hooks {
		hooks[i] = &p.planned[i]
	}
	p.planned = nil
	return hooks
}

// wideTrace is the number of chosen functions in a module beyond which the few
// that need a trap are not worth its cost to the whole process.
const wideTrace = 100

// add plans a hook in the function owner that reports on the function about.
func (p *plan) add(owner int32, addr uint64, kind recorder.Kind, about int32, flags detour.Flags) {
	traps := detour.IfOwned
	switch counted := kind == recorder.Entry || kind == recorder.Again; {
	case counted && p.options.AllowTraps:
		traps = detour.IfNeeded
	case counted && len(p.indexes) > wideTrace:
		traps = detour.IfCheap
	case !counted && p.engine.RunsActions():
		traps = detour.Never // it would cost more than most calls take
	}
	p.owners = append(p.owners, owner)
	p.planned = append(p.planned, detour.Hook{
		Object: p.object, Addr: addr, Action: p.of(p.selection.funcs[owner].Func),
		Tag: recorder.Tag(kind, p.first+uint32(about)), Flags: flags | detour.Optional, Traps: traps,
	})
}

func (p *plan) planFunc(i int32) {
	shape, err := p.engine.Shape(p.object, p.indexes[i])
	if err != nil {
		p.refuse(i, untraced, err)
		return
	}
	p.add(i, shape.Entry, recorder.Entry, i, 0)
	for _, exit := range shape.Exits {
		switch flags := exitFlags(exit); {
		case exit.Kind == detour.Again:
			p.add(i, exit.Addr, recorder.Again, i, flags)
		case p.options.Mode == tracefile.Entry || p.options.Mode == tracefile.Count:
		case exit.Kind == detour.Return:
			p.add(i, exit.Addr, recorder.Exit, i, flags)
		default:
			p.planJump(i, exit.Addr, flags)
		}
	}
}

func exitFlags(exit detour.Exit) detour.Flags {
	if exit.Conditional {
		return detour.Last | detour.IfTaken
	}
	return detour.Last
}

// planJump deals with a jump out of a function.
func (p *plan) planJump(i int32, addr uint64, flags detour.Flags) {
	in := p.decode(addr)
	to, imported := p.destination(in)
	switch {
	case to >= 0 && strings.HasSuffix(p.all[to].Name, "_return_thunk"): // Linux's stand-in for a return
		p.add(i, addr, recorder.Exit, i, flags)
	case to >= 0 && p.chosen[to] > 0:
		p.add(i, addr, recorder.Tail, p.chosen[to]-1, flags)
		p.tails = append(p.tails, [2]int32{i, p.chosen[to] - 1})
	default:
		p.states[i] |= endsUnseen
		if imported && p.modules > 1 || !imported && to < 0 && in.Is(arch.Indirect) {
			p.selection.funcs[i].Jumps = true
		}
	}
}

func (p *plan) refuse(i int32, state funcState, why error) {
	if p.states[i]&(untraced|state) == 0 {
		list := &p.gaps.Estimated
		if state == untraced {
			list = &p.gaps.Untraced
		}
		*list = append(*list, Gap{p.selection.funcs[i].Name, p.object.Name(), why})
	}
	p.states[i] |= state | endsUnseen
}

// review notes the hooks that were refused, and sets apart those of functions
// whose calls cannot be counted.
func (p *plan) review(hooks []*detour.Hook) (kept, useless []*detour.Hook) {
	var exits []int
	for n, h := range hooks {
		tier, why := h.Placement()
		if tier != detour.Unplaced || why == nil {
			continue
		}
		if kind, _ := recorder.Untag(h.Tag); kind == recorder.Entry || kind == recorder.Again {
			p.refuse(p.owners[n], untraced, why)
		} else {
			exits = append(exits, n)
		}
	}
	for _, n := range exits {
		_, why := hooks[n].Placement()
		p.refuse(p.owners[n], refusedExit, why)
	}
	if len(p.gaps.Untraced) == 0 {
		return hooks, nil
	}
	for n, h := range hooks {
		if p.states[p.owners[n]]&untraced != 0 {
			useless = append(useless, h)
		} else {
			kept = append(kept, h)
		}
	}
	return kept, useless
}

// hookReturns adds the hooks of planReturns, except in functions where they
// would take the room of those that stand already.
func (p *plan) hookReturns(standing []*detour.Hook) error {
	p.planReturns()
	returns := p.take()
	if len(returns) == 0 {
		return nil
	}
	before := make([]detour.Tier, len(standing))
	for i, h := range standing {
		before[i], _ = h.Placement()
	}
	p.hooks = append(p.hooks, returns...)
	if err := p.engine.Change(returns, nil); err != nil {
		return err
	}
	crowded := map[int]bool{}
	for i, h := range standing {
		if tier, _ := h.Placement(); tier < before[i] {
			crowded[target.FuncAt(p.all, h.Addr)] = true
		}
	}
	if len(crowded) == 0 {
		return nil
	}
	return p.engine.Change(nil, slices.DeleteFunc(returns, func(h *detour.Hook) bool { return !crowded[target.FuncAt(p.all, h.Addr)] }))
}

// planReturns plans a hook on the instruction after each direct call that may end unseen.
func (p *plan) planReturns() {
	if p.options.Mode != tracefile.Graph || !p.engine.RunsActions() {
		return
	}
	for range recorder.MaxChain {
		p.tails = slices.DeleteFunc(p.tails, func(tail [2]int32) bool {
			p.states[tail[0]] |= p.states[tail[1]] & endsUnseen
			return p.states[tail[0]]&endsUnseen != 0
		})
	}
	wanted := func(s funcState) bool { return s&(endsUnseen|untraced) == endsUnseen }
	if !slices.ContainsFunc(p.states, wanted) {
		return
	}
	p.eachCall(p.engine, p.object, func(caller, callee int) bool {
		// The hook runs the callee's action, and Go's needs the goroutine's register.
		i := p.chosen[callee] - 1
		return i >= 0 && wanted(p.states[i]) && (p.of(&p.all[callee]) != p.golang || p.of(&p.all[caller]) == p.golang)
	}, func(callee int, next uint64) {
		p.add(p.chosen[callee]-1, next, recorder.Returned, p.chosen[callee]-1, 0)
	})
}
