package flow

import (
	"cmp"
	"errors"
	"slices"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/target"
)

// Shape is where the calls of a function begin and end.
type Shape struct {
	// Entry is an instruction that every call runs, with the arguments, stack
	// pointer and return address as the caller left them.
	Entry uint64
	Exits []Exit
}

// Exit is an instruction that may end a call.
type Exit struct {
	Addr uint64
	// Target is where a Tail goes.
	Target      uint64
	Kind        ExitKind
	Conditional bool
}

// ExitKind is how a call ends.
type ExitKind uint8

// The kinds of exit.
const (
	// Return goes back to the caller.
	Return ExitKind = iota
	// Tail jumps to another function.
	Tail
	// Indirect jumps through a register or pointer: a tail call, unless the
	// same call is seen to go on afterwards.
	Indirect
	// Again is no exit, but a branch back to Entry, where no new call begins.
	Again
)

// maxParts bounds how many split-off parts are followed from one function.
const maxParts = 16

// Shaper finds shapes, and reuses its memory from one to the next.
type Shaper struct {
	insns []arch.Insn
	parts []int
	exits []Exit
}

// Entry returns [Shape.Entry] alone.
func (s *Shaper) Entry(m *Map, fn int) (uint64, error) {
	f := &m.Funcs[fn]
	if f.Traits&target.Fragment != 0 {
		return 0, errors.New("it is entered by a jump, not by a call")
	}
	entry := f.Start + uint64(f.Local)
	if f.Traits&(target.Go|target.GoAsm) != 0 {
		s.insns = m.Insns(s.insns[:0], fn)
		entry = pastStackCheck(s.insns, entry, f.Range)
	}
	return entry, nil
}

// Shape returns the shape of a function, valid until the next call.
func (s *Shaper) Shape(m *Map, fn int) (Shape, error) {
	entry, err := s.Entry(m, fn)
	if err != nil {
		return Shape{}, err
	}
	s.exits, s.parts = s.exits[:0], append(s.parts[:0], fn)
	for i := 0; i != len(s.parts); i++ { // findExits adds parts
		// Marks know of no entry but a function's start, and so neither of Go's.
		if f := &m.Funcs[fn]; i == 0 && m.traits[fn]&intricate == 0 && entry == f.Start+uint64(f.Local) {
			s.insns = m.marked(s.insns[:0], fn, leaves)
		} else {
			s.insns = m.Insns(s.insns[:0], s.parts[i])
			if _, ok := Index(s.insns, entry); i == 0 && !ok {
				return Shape{}, errors.New("its first instruction is not understood")
			}
		}
		s.findExits(m, s.parts[i], entry)
	}
	return Shape{entry, s.exits}, nil
}

func (s *Shaper) findExits(m *Map, part int, entry uint64) {
	own := m.Funcs[part].Range
	for _, in := range s.insns {
		kind := Return
		switch {
		case in.Flow == arch.Return:
		case in.Flow != arch.Jump:
			continue
		case in.Is(arch.Indirect):
			if m.switches[in.Addr] {
				continue
			}
			kind = Indirect
		case in.Target == entry:
			kind = Again
		case own.Contains(in.Target):
			continue
		default:
			other := m.partAt(in.Target)
			if other >= 0 && slices.Contains(s.parts, other) {
				continue
			}
			if other >= 0 && m.Funcs[other].Traits&target.Fragment != 0 && len(s.parts) < maxParts {
				s.parts = append(s.parts, other)
				continue
			}
			kind = Tail
		}
		s.exits = append(s.exits, Exit{in.Addr, in.Target, kind, in.Is(arch.Conditional)})
	}
}

// Index finds the instruction that starts at addr, or else the one after addr.
func Index(insns []arch.Insn, addr uint64) (int, bool) {
	return slices.BinarySearchFunc(insns, addr, func(in arch.Insn, addr uint64) int { return cmp.Compare(in.Addr, addr) })
}

// pastStackCheck skips the prologue in which a Go function grows its stack and
// starts over, which would count one call twice.
func pastStackCheck(insns []arch.Insn, entry uint64, own arch.Range) uint64 {
	// straight returns the first branch at or after addr.
	straight := func(addr uint64) arch.Insn {
		i, _ := Index(insns, addr)
		for ; i < len(insns); i++ {
			if insns[i].Flow != arch.Next {
				return insns[i]
			}
		}
		return arch.Insn{}
	}
	grows := func(addr uint64) bool {
		call := straight(addr)
		back := straight(call.End())
		return call.Flow == arch.Call && back.Flow == arch.Jump && !back.Is(arch.Conditional) &&
			own.Start <= back.Target && back.Target <= entry
	}
	for body := entry; ; {
		switch check := straight(body); {
		case check.Flow != arch.Jump || !check.Is(arch.Conditional) || check.Target <= check.Addr:
			return body
		case grows(check.Target):
			body = check.End()
		case grows(check.End()):
			return check.Target
		default:
			return body
		}
	}
}
