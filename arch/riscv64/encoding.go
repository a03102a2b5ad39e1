package riscv64

import (
	"fmt"

	"github.com/ktext/ktext/arch"
)

// reg is a register's number in an instruction, and also its [arch.Reg].
type reg = uint32

const (
	zero, ra, sp, tp = 0, 1, 2, 4
	t0, t1, t2, t3   = 5, 6, 7, 28
	a0, a1, a7, s2   = 10, 11, 17, 18
)

// Instructions with all their operands zero.
const (
	opAUIPC  = 0x17
	opJALR   = 0x67
	opLD     = 0x3003
	nop      = 0x13
	shortNop = 0x01 // c.nop
)

func rd(w uint32) reg     { return w >> 7 & 31 }
func rs1(w uint32) reg    { return w >> 15 & 31 }
func immI(w uint32) int64 { return int64(int32(w) >> 20) }
func immU(w uint32) int64 { return int64(int32(w) >> 12 << 12) }

func typeI(op uint32, d, s reg, imm int64) uint32 { return op | d<<7 | s<<15 | uint32(imm)<<20 }

// fits reports whether v is a signed number of the given width.
func fits(v int64, bits uint) bool { return v<<(64-bits)>>(64-bits) == v }

// pair encodes an auipc of base, and then an op of type I that adds the rest of
// delta. That rest is signed, so the auipc rounds to the nearest page.
func pair(op uint32, d, base reg, delta int64) (words uint64, ok bool) {
	upper := opAUIPC | base<<7 | uint32((delta+0x800)>>12<<12)
	return uint64(typeI(op, d, base, delta))<<32 | uint64(upper), fits(delta+0x800, 32)
}

// unpair returns the delta for which pair gives words, if there is one.
func unpair(op uint32, d, base reg, words uint64) (delta int64, ok bool) {
	delta = immU(uint32(words)) + immI(uint32(words>>32))
	again, _ := pair(op, d, base, delta)
	return delta, again == words
}

func checkAligned(from, to uint64) error {
	if (from|to)%2 != 0 {
		return fmt.Errorf("a branch from %#x to %#x is %w", from, to, arch.ErrAlign)
	}
	return nil
}
