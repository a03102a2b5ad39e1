package arm64

import "github.com/ktext/ktext/arch"

// What may last have set the register of an indirect jump.
var (
	addsRegisters = class{0xff000000, opADD} // shifted or extended
	copiesReg     = class{0xffe0ffe0, opORR | xzr<<5}
	loadsPointer  = class{0xffc00000, opLDR}
	loadsUnscaled = class{0xffe00000, 0xf8400000} // ldur, and ldr with writeback
	loadsPair     = class{0xfe400000, 0xa8400000}
	storesInteger = class{0x0ec00000, 0x08000000}
	storesPair    = class{0x3e400000, 0x28000000}
	usesVector    = class{0x0e000000, 0x0c000000} // loads and stores only
)

// maxLookBack is how many instructions before a jump are searched.
const maxLookBack = 64

// JumpTargets implements [arch.TableReader]. A probe never covers more than one
// instruction here, so it only tells a switch, which adds a table's entry to a
// label and may go anywhere in its function, from a jump through a pointer.
func (Backend) JumpTargets(dst []uint64, fn []arch.Insn, i int, read func(uint64) []byte) ([]uint64, bool) {
	if i < 0 || i >= len(fn) {
		return dst, false
	}
	word := func(i int) uint32 { return wordAt(arch.Code{Bytes: read(fn[i].Addr)}, 0) }
	r := rn(word(i))
	for j := i - 1; j >= 0; j-- {
		w := word(j)
		switch {
		case i-j > maxLookBack, !fn[j].FallsThrough():
			return dst, false
		case fn[j].Flow == arch.Call && r == x0, loadsPair.has(w) && (rd(w) == r || w>>10&31 == r):
			return dst, true
		case rd(w) != r, fn[j].Flow != arch.Next, storesInteger.has(w), storesPair.has(w), usesVector.has(w):
		case copiesReg.has(w):
			r = rm(w)
		case addsRegisters.has(w):
			for _, in := range fn {
				dst = append(dst, in.Addr)
			}
			return dst, true
		default:
			// An indexed load may be a computed goto as well as a tail call.
			return dst, loadsPointer.has(w) || loadsUnscaled.has(w)
		}
	}
	return dst, true // an argument
}
