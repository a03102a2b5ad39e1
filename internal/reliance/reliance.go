// Package reliance finds callers that count on a function to leave a register
// alone, though the ABI lets it change that one. GCC's -fipa-ra makes such callers
// at -O2, and a replacement of the function would break them.
//
// It looks for proof: a read of the register after the call, with nothing between
// that could have written it. Code that it cannot follow yields none.
package reliance

import (
	"fmt"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/internal/flow"
	"github.com/ktext/ktext/target"
)

// Code is the code of one object. It is not safe for concurrent use.
type Code struct {
	text   *flow.Map
	prober arch.Prober
	syntax *syntax // nil where there is nothing to find

	changes map[int]registers
	// entries has the direct calls of each function, and the jumps to it.
	entries map[int][]arch.Insn
}

// New returns the code of a map that has been scanned.
func New(text *flow.Map, prober arch.Prober) *Code {
	return &Code{text: text, prober: prober, syntax: syntaxes[prober.Info().Machine], changes: map[int]registers{}}
}

// Check returns an error if a caller of the function from is sure to need a
// register that the function to, in other code, may change. An unknown one is -1.
func (c *Code) Check(from int, other *Code, to int) error {
	if c.syntax == nil || c.text.Funcs[from].Traits&(target.Go|target.GoAsm) != 0 {
		return nil
	}
	s := search{Code: c, seen: map[uint64]registers{}}
	s.returnFrom(from, other.changedBy(to))
	for len(s.work) > 0 {
		at := s.work[len(s.work)-1]
		s.work = s.work[:len(s.work)-1]
		if name, fn := s.step(at); name != "" {
			return fmt.Errorf("%s counts on it to leave %s alone, and the replacement may not; build it with -fno-ipa-ra, or mark it noipa", c.text.Funcs[fn].Name, name)
		}
	}
	return nil
}

func (c *Code) funcAt(addr uint64) int { return target.FuncAt(c.text.Funcs, addr) }

func (c *Code) assembly(addr uint64) string {
	asm, _ := c.prober.Disassemble(c.text.Bytes(addr), addr)
	return asm
}

// changedBy returns what a function, or any that it reaches, may write.
func (c *Code) changedBy(fn int) registers {
	if set, ok := c.changes[fn]; ok {
		return set
	}
	var set registers
	for work, seen := []int{fn}, map[int]bool{fn: true}; len(work) > 0 && set != all; work = work[1:] {
		if work[0] < 0 || c.text.Opaque(work[0]) {
			set = all
			break
		}
		for _, in := range c.text.Insns(nil, work[0]) {
			if in.Is(arch.Indirect) && !c.text.IsSwitch(in.Addr) || set == all {
				set = all
				break
			}
			set |= c.syntax.use(c.assembly(in.Addr)).writes
			if to := c.funcAt(in.Target); in.Target != 0 && !seen[to] {
				work, seen[to] = append(work, to), true
			}
		}
	}
	c.changes[fn] = set
	return set
}

func (c *Code) entriesOf(fn int) []arch.Insn {
	if c.entries == nil {
		c.entries = map[int][]arch.Insn{}
		var insns []arch.Insn
		for i, f := range c.text.Funcs {
			insns = c.text.Departures(insns[:0], i)
			for _, in := range insns {
				if to := c.funcAt(in.Target); to >= 0 && (in.Flow == arch.Call || !f.Contains(in.Target)) {
					c.entries[to] = append(c.entries[to], in)
				}
			}
		}
	}
	return c.entries[fn]
}

// search follows registers that nothing has written since the call.
type search struct {
	*Code
	work []place
	seen map[uint64]registers
}

type place struct {
	addr uint64
	kept registers
	// deeper is set within a later callee, whose other callers are no concern.
	deeper bool
}

func (s *search) visit(at place) {
	key := at.addr << 1
	if at.deeper {
		key++
	}
	if at.kept &^= s.seen[key]; at.kept != 0 {
		s.work, s.seen[key] = append(s.work, at), s.seen[key]|at.kept
	}
}

// returnFrom goes on wherever a function returns to. Its callers may in turn
// count on whatever it does not change.
func (s *search) returnFrom(fn int, kept registers) {
	key := ^uint64(fn)
	if kept &^= s.changedBy(fn) | s.seen[key]; kept == 0 {
		return
	}
	s.seen[key] |= kept
	for _, in := range s.entriesOf(fn) {
		if in.Flow == arch.Call {
			s.visit(place{addr: in.End(), kept: kept})
		} else {
			s.returnFrom(s.funcAt(in.Addr), kept)
		}
	}
}

// step returns the name of a kept register that an instruction reads, and its
// function, or else goes on from it.
func (s *search) step(at place) (name string, fn int) {
	in, ok := s.prober.Decode(s.text.Bytes(at.addr), at.addr)
	if fn = s.funcAt(at.addr); !ok || fn < 0 {
		return "", 0
	}
	asm := s.assembly(at.addr)
	u := s.syntax.use(asm)
	if read := u.reads & at.kept; read != 0 {
		s.syntax.each(asm, func(r registers, spelled string) {
			if r&read != 0 {
				name = spelled
			}
		})
		return name, fn
	}
	at.kept &^= u.writes
	next, to := at.kept, s.funcAt(in.Target)
	switch {
	case in.Flow == arch.Jump && to == fn:
		s.visit(place{in.Target, at.kept, at.deeper})
	case in.Flow == arch.Call || in.Flow == arch.Jump:
		changed := s.changedBy(to)
		if changed != all { // the others may be variadic, and store every argument register
			s.visit(place{in.Target, at.kept, true})
		}
		if in.Flow == arch.Call {
			next &^= changed
		} else if !at.deeper {
			s.returnFrom(fn, at.kept)
		}
	case in.Flow == arch.Return && !at.deeper:
		s.returnFrom(fn, at.kept)
	}
	if in.FallsThrough() && s.text.Funcs[fn].Contains(in.End()) {
		s.visit(place{in.End(), next, at.deeper})
	}
	return "", 0
}
