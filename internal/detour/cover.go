package detour

import (
	"errors"
	"fmt"

	"github.com/ktext/ktext/arch"
)

// Why no jump fits.
var (
	errTight  = errors.New("no jump fits between the ways into the code")
	errOpaque = errors.New("no jump fits within the instruction, near an indirect jump that may lead anywhere")
	errStays  = errors.New("the instruction is a landing pad for indirect branches")
)

// span is the instructions from first to last, and some padding after them.
type span struct {
	first, last int
	spill       uint8
}

// cover gives every spot a window, from left to right.
func (p *planner) cover() {
	floor := 0 // the first instruction that no window has
	for next := 0; next < len(p.spots); {
		s := p.spots[next]
		why := s.noJump
		if why == nil {
			why = p.immovable(s.insn)
		}
		if why == nil {
			if last, ok := p.jump(next, floor); ok {
				floor, next = last+1, p.adopt(next, last)
				continue
			}
			why = p.noRoom()
		}
		p.trap(s, why)
		floor, next = s.insn+1, next+1
	}
}

func (p *planner) noRoom() error {
	if p.object.scan.Opaque(int(p.fn)) {
		return errOpaque
	}
	if p.occupied {
		return fmt.Errorf("no jump fits for now, since %w", errOccupied)
	}
	return errTight
}

// jump covers a spot with a new window, or by a longer last one, and returns
// the window's last instruction.
func (p *planner) jump(spot, floor int) (last int, ok bool) {
	i := p.spots[spot].insn
	if s, ok := p.fit(i, floor, p.abi.Jump.Len); ok {
		p.open(s, byJump)
		return s.last, true
	}
	if p.extend(i, floor) {
		return i, true
	}
	// A thread may be parked on a pad, so pads need to see every thread.
	short, ok := p.prober.(arch.ShortJumper)
	if !ok || p.caps.Kernel {
		return 0, false
	}
	s, ok := p.fit(i, floor, short.ShortJump().Len)
	if !ok {
		return 0, false
	}
	p.open(s, byShortJump)
	return s.last, true
}

func (p *planner) open(s span, way way) {
	w := window{Range: arch.Range{Start: p.insns[s.first].Addr, End: p.insns[s.last].End()}, fn: p.fn, way: way, spill: s.spill}
	p.hold(p.object, &w, true)
	p.windows = append(p.windows, w)
}

// adopt gives the last window the spots from next up to instruction last, and
// returns the next spot.
func (p *planner) adopt(next, last int) int {
	w := &p.windows[len(p.windows)-1]
	from := p.spots[next].from - len(w.hooks)
	for ; next < len(p.spots) && p.spots[next].insn <= last; next++ {
		for _, h := range p.hooks[p.spots[next].from:p.spots[next].to] {
			h.placed.Store(jumping)
		}
	}
	w.hooks = p.hooks[from:p.spots[next-1].to]
	return next
}

// fit finds size bytes around instruction i, starting as late as it can.
func (p *planner) fit(i, floor, size int) (span, bool) {
	s := span{first: i, last: i}
	length := func() int { return int(p.insns[s.last].End() - p.insns[s.first].Addr) }
	for length() < size && p.joins(s.last+1) {
		s.last++
	}
	end := p.insns[s.last].End()
	for !p.insns[s.last].FallsThrough() && length()+int(s.spill) < size && p.object.scan.Spare(end+uint64(s.spill), end+uint64(s.spill)+1) {
		s.spill++
	}
	for length()+int(s.spill) < size {
		if s.first <= floor || !p.joins(s.first) {
			return span{}, false
		}
		s.first--
	}
	s.spill = uint8(max(size-length(), 0))
	return s, true
}

// extend lengthens the last window, which ends at floor, to take instruction i.
func (p *planner) extend(i, floor int) bool {
	if len(p.windows) == 0 {
		return false
	}
	w := &p.windows[len(p.windows)-1]
	if w.way > byShortJump || w.End != p.insns[floor].Addr {
		return false
	}
	for k := floor; k <= i; k++ {
		if !p.joins(k) {
			return false
		}
	}
	w.End = p.insns[i].End()
	return true
}

// joins reports whether instruction k may be in one window with the one before.
func (p *planner) joins(k int) bool {
	if k >= len(p.insns) {
		return false
	}
	before, in, scan := &p.insns[k-1], &p.insns[k], p.object.scan
	if !before.FallsThrough() || before.End() != in.Addr || scan.Entered(in.Addr, in.Addr+1) {
		return false
	}
	if scan.Opaque(int(p.fn)) && !p.inEntrySled(k) {
		return false
	}
	return p.immovable(k-1) == nil && p.immovable(k) == nil && !p.mustTrap(k) && !p.object.awaited(p.fn, in.Addr)
}

// inEntrySled reports whether a function has only nops up to instruction k.
// The compiler puts no label among those that it leaves for patching.
func (p *planner) inEntrySled(k int) bool {
	for _, in := range p.insns[:k+1] {
		if !in.Is(arch.Nop) {
			return false
		}
	}
	return true
}

func (p *planner) mustTrap(k int) bool {
	for lo, hi := 0, len(p.spots); lo < hi; {
		switch mid := (lo + hi) / 2; {
		case p.spots[mid].insn == k:
			return p.spots[mid].noJump != nil
		case p.spots[mid].insn < k:
			lo = mid + 1
		default:
			hi = mid
		}
	}
	return false
}

// immovable returns why a jump cannot cover an instruction, if it cannot.
func (p *planner) immovable(i int) error {
	in := &p.insns[i]
	switch {
	case p.stays(i):
		return errStays
	case in.Flow == arch.Halt, p.object.scan.Entered(in.Addr+1, in.End()):
		return errTight
	case p.object.obstacles != nil && p.object.obstacles[in.Addr] != nil:
		return p.object.obstacles[in.Addr]
	}
	return p.object.forbids(in)
}
