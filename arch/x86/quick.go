package x86

import "github.com/ktext/ktext/arch"

// Most of the time that scan takes goes on branches that the CPU cannot
// predict. Nine instructions in ten have no prefix but REX, and for those a
// table of scan's own answers needs none.

// summary is what follows from an opcode and the group field after it.
type summary struct {
	// unless holds the REX bits that make the summary wrong, or always.
	unless byte
	// operand is 0xff if there is a ModRM byte, and direct -1 if the immediate
	// is a displacement to a target.
	operand byte
	direct  int8
	imm     uint8
	flow    arch.Flow
	traits  arch.Traits
}

const always = 0x80

var summaries = func() (table [0x200][8]summary) {
	for op := range table {
		for group := range table[op] {
			table[op][group] = summarise(op, byte(group))
		}
	}
	return table
}()

func summarise(op int, group byte) summary {
	code := [32]byte{0x0f, byte(op), group<<3 | 0xc0}
	start, shape := 0, twoByteMap[op&0xff]
	if op < 0x100 {
		start, shape = 1, oneByteMap[op]
	}
	var s summary
	switch {
	case shape == 'v':
		s.unless = rexW
	case op == 0x90:
		s.unless = rexB
	case shape == 'p', shape == 'r', shape == '0', shape == 'V', shape == 'X', shape == 'c', op == 0x00, op == 0xcd, op == 0xc7 && group == 7:
		return summary{unless: always}
	}
	var f fields
	in, ok := f.decode(code[start:], 1<<40)
	if !ok {
		return summary{unless: always}
	}
	if f.modrmAt != 0 {
		s.operand = 0xff
	}
	if in.Target != 0 {
		s.direct = -1
	}
	s.imm, s.flow, s.traits = f.length-f.immAt, in.Flow, in.Traits
	return s
}

// is returns 1 if two small numbers are equal and otherwise 0, without a branch.
func is(a, b uint64) uint64 { return ((a ^ b) - 1) >> 63 }

// Decode implements [arch.Prober].
func (Backend) Decode(code []byte, addr uint64) (arch.Insn, bool) {
	if len(code) < maxLength {
		return new(fields).decode(code, addr)
	}
	b := le.Uint64(code)
	hasREX := is(b&0xf0, rex)
	prefix := byte(b&-hasREX) | always
	b >>= 8 * hasREX & 8
	escaped := is(b&0xff, 0x0f)
	b >>= 8 * escaped & 8
	s := &summaries[(escaped<<8|b&0xff)%0x200][b>>11&7]
	if s.unless&prefix != 0 {
		return new(fields).decode(code, addr)
	}
	operand := (operandSizes[byte(b>>8)] + 4*uint8(is(b&0x07c700, 0x050400))) & s.operand
	n := uint8(1+hasREX+escaped) + operand + s.imm
	end := addr + uint64(n)
	unused := (64 - 8*s.imm) % 64
	return arch.Insn{
		Addr: addr, Class: arch.Class{Len: n, Flow: s.flow, Traits: s.traits},
		Target: (end + uint64(int64(b>>8<<unused)>>unused)) & uint64(s.direct),
		Ref:    (end + uint64(int32(b>>16))) & -(is(b&0xc700, 0x0500) & uint64(s.operand)),
	}, true
}
