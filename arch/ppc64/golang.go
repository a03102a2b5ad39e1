package ppc64

import (
	"slices"

	"github.com/ktext/ktext/arch"
)

// AppendMovedGo implements [arch.GoMover]. Without a frame, LR is right as it is.
func (b *Backend) AppendMovedGo(dst []byte, at uint64, code []byte, in arch.Insn, before []byte) ([]byte, bool, error) {
	moved, err := b.appendMoved(dst, at, code, in, arch.Env{NoRedZone: true})
	if err != nil || !b.followsPointer(code) || !b.opensGoFrame(before) {
		return moved, false, err
	}
	// Go keeps nothing below r1.
	a := b.assemble(dst, at)
	a.emit(std(r12, -8, r1), mfspr(r12, lr), std(r12, -16, r1))
	a.constant(r12, in.Addr)
	a.emit(mtspr(lr, r12), ld(r12, -8, r1))
	if w := b.word(code); primary(w) == opPrefix {
		a.prefixed(w, b.word(code[4:]))
	} else {
		a.emit(w)
	}
	a.emit(std(r12, -8, r1), ld(r12, -16, r1), mtspr(lr, r12), ld(r12, -8, r1))
	dst, err = a.done()
	return dst, true, err
}

// followsPointer reports whether an instruction may access memory through a
// register other than r1, which it leaves alone.
func (b *Backend) followsPointer(code []byte) bool {
	const ldx = 21
	switch w := b.word(code); primary(w) {
	case opPrefix:
		return !isRelative(w) && fieldRA(b.word(code[4:])) != r1
	case 31: // the indexed loads and stores, and a few others, end in these five bits
		return slices.Contains([]uint32{7, 12, 13, 20, 21, 22, 23}, extended(w)&31) && fieldRA(w) != r1 && (extended(w) != ldx || fieldRT(w) != r1)
	case opLD:
		return fieldRA(w) != r1 && fieldRT(w) != r1
	case 59, 60, 63: // arithmetic
		return false
	default:
		return primary(w) >= opLWZ && fieldRA(w) != r1
	}
}

// opensGoFrame reports whether the start of a Go function moves r1.
func (b *Backend) opensGoFrame(code []byte) bool {
	const prologue, source = 48 * 4, 31 << 21
	for insn := range slices.Chunk(code[:min(len(code)&^3, prologue)], 4) {
		w := b.word(insn)
		if w&^(source|0xfffc) == push(0)&^source || fieldRT(w) == r1 && (primary(w) == opADDI || primary(w) == 31 && extended(w) == 266) {
			return true // stdu, addi or add
		}
	}
	return false
}
