package detour

import (
	"cmp"
	"slices"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/internal/flow"
	"github.com/ktext/ktext/target"
)

// findPads gives each short jump a place to land. If one has none, it rules out
// a jump for that window's spots, and reports false.
func (p *planner) findPads() bool {
	found := true
	for i := 0; i < len(p.windows); i++ {
		w := p.windows[i]
		if w.way != byShortJump || w.pad != 0 {
			continue
		}
		reach := around(w.Start, p.prober.(arch.ShortJumper).ShortJump().Reach)
		pad := p.padding(reach)
		if pad == 0 {
			pad = p.makeRoom(reach)
			i = slices.IndexFunc(p.windows, func(other window) bool { return other.Start == w.Start })
		}
		if p.windows[i].pad = pad; pad != 0 {
			p.hold(p.object, &p.windows[i], true)
			continue
		}
		found = false
		for k := range p.spots {
			if s := &p.spots[k]; w.Contains(p.insns[s.insn].Addr) {
				s.noJump = p.noRoom()
			}
		}
	}
	return found
}

// padding finds room for a jump in padding. It prefers the end of a run, since
// a return before it may need the start.
func (p *planner) padding(reach arch.Range) uint64 {
	size, align := uint64(p.abi.Jump.Len), uint64(p.prober.Info().Align)
	for _, margin := range [...]uint64{size - 1, 0} {
		for pad := reach.End &^ (align - 1); pad >= reach.Start && pad >= margin+align; pad -= align {
			if p.object.scan.Spare(pad-margin, pad+size) {
				return pad
			}
		}
	}
	return 0
}

// makeRoom frees bytes for a jump by moving more instructions than a window's
// own jump hides. It lengthens a window, or else opens one that has no hooks.
func (p *planner) makeRoom(reach arch.Range) uint64 {
	size := uint64(p.abi.Jump.Len)
	for i, w := range p.windows {
		if w.way != byJump {
			continue
		}
		pad := w.Start + size
		for p.object.scan.Held(pad) {
			pad += size
		}
		if end, ok := p.stretch(w.End, pad+size, i+1); ok && reach.Contains(pad) {
			p.windows[i].End = end
			return pad
		}
	}
	first, _ := flow.Index(p.insns, reach.Start)
	for k := first; k < len(p.insns) && reach.Contains(p.insns[k].Addr+size); k++ {
		in := &p.insns[k]
		next, _ := slices.BinarySearchFunc(p.windows, in.Addr, func(w window, addr uint64) int { return cmp.Compare(w.End, addr+1) })
		if next < len(p.windows) && p.windows[next].Start <= in.Addr || in.Is(arch.Filler) || p.immovable(k) != nil {
			continue
		}
		if end, ok := p.stretch(in.End(), in.Addr+2*size, next); ok {
			p.windows = slices.Insert(p.windows, next, window{Range: arch.Range{Start: in.Addr, End: end}, fn: p.fn, way: byJump})
			return in.Addr + size
		}
	}
	return 0
}

// stretch moves the end of a window on until it is at least want, short of the
// window with index next.
func (p *planner) stretch(end, want uint64, next int) (uint64, bool) {
	for k, _ := flow.Index(p.insns, end); end < want; k++ {
		if !p.joins(k) || next < len(p.windows) && p.windows[next].Start <= end {
			return 0, false
		}
		end = p.insns[k].End()
	}
	return end, true
}

// leavePad moves a thread from a pad back to the short jump that it has just
// taken, since the pad may be gone when it runs again.
func (s *space) leavePad(pc uint64) uint64 {
	l := s.moduleAt(pc)
	short, ok := s.engine.prober.(arch.ShortJumper)
	if !ok || l == nil || l.stubs == nil {
		return pc
	}
	near, funcs := around(pc-l.Bias, short.ShortJump().Reach+reachMargin), l.object.funcs
	fn, _ := slices.BinarySearchFunc(funcs, near.Start, func(f target.Func, addr uint64) int { return cmp.Compare(f.End, addr) })
	for ; fn < len(funcs) && funcs[fn].Start < near.End; fn++ {
		for _, st := range l.stubs[fn] {
			if st.way == byShortJump && l.Bias+st.pad == pc {
				return l.Bias + st.Start
			}
		}
	}
	return pc
}
