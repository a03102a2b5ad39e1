package arm64

import (
	"fmt"
	"slices"

	"github.com/ktext/ktext/arch"
)

// AppendMovedGo implements [arch.GoMover]. Without a frame, x30 is right as it is.
func (b Backend) AppendMovedGo(dst []byte, at uint64, code []byte, in arch.Insn, before []byte) ([]byte, bool, error) {
	moved, err := b.AppendMoved(dst, at, code, in)
	if err != nil {
		return dst, false, err
	}
	w := le.Uint32(code)
	if accesses := w&0x0a000000 == 0x08000000; !accesses || isLiteral(w) || rn(w) == sp || !opensGoFrame(before) {
		return moved, false, nil
	}
	isPair, isIndexed := w&0x38000000 == 0x28000000, w&0x3b200000 == 0x38200000
	if general := w&(1<<26) == 0; rn(w) == lr || isIndexed && rm(w) == lr || general && (rd(w) == lr || isPair && w>>10&31 == lr) {
		return dst, false, fmt.Errorf("it uses x30, which must tell Go of a fault, so a copy is %w", arch.ErrReach)
	}
	// Go keeps one word below sp, and takes signals on another stack.
	const keep = -32
	a := assemble(dst, at)
	a.emit(pair(opSTP, lr, xzr, keep))
	a.address(lr, in.Addr)
	a.emit(w, pair(opLDP, lr, xzr, keep))
	dst, err = a.finish()
	return dst, true, err
}

// opensGoFrame reports whether the start of a Go function moves sp.
func opensGoFrame(code []byte) bool {
	const prologue = 32 * 4
	for insn := range slices.Chunk(code[:min(len(code)&^3, prologue)], 4) {
		// str x30,[sp,#-n]! or, for a large frame, an addition to sp
		if w := le.Uint32(insn); w&0xffe00fff == 0xf8000ffe || w&0xbf80001f == opAddImm|sp {
			return true
		}
	}
	return false
}
