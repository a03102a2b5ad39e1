package riscv64

import (
	"math/bits"

	"github.com/ktext/ktext/arch"
)

// More instructions with all their operands zero.
const (
	opLUI   = 0x37
	opJAL   = 0x6f
	opBEQ   = 0x63
	opBNE   = 0x1063
	opBLTU  = 0x6063
	opADDI  = 0x13
	opADDIW = 0x1b
	opSLLI  = 0x1013
	opSRLI  = 0x5013
	opANDI  = 0x7013
	opADD   = 0x33
	opSUB   = 0x40000033
	opXOR   = 0x4033
	opAND   = 0x7033
	opLoad  = 0x03 // lb
	opStore = 0x23 // sb
	opSD    = 0x3023
	opFLD   = 0x3007
	opFSD   = 0x3027

	ecall       = 0x73
	ebreak      = 0x00100073
	unimp       = 0xc0001073
	shortEBREAK = 0x9002
	shortJ      = 0xa001

	// invert turns a conditional branch into its opposite.
	invert = 1 << 12
)

func opcode(w uint32) uint32 { return w & 0x7f }
func funct3(w uint32) uint32 { return w >> 12 & 7 }

func typeR(op uint32, d, s1, s2 reg) uint32 { return op | d<<7 | s1<<15 | s2<<20 }

func typeS(op uint32, value, base reg, imm int64) uint32 {
	return op | uint32(imm&31)<<7 | base<<15 | value<<20 | uint32(imm>>5)<<25
}

// offsetField is a branch's distance, whose bits are scattered. Each piece is a
// run of them, and the last is the sign.
type offsetField []struct{ inInsn, inOffset, bits uint }

var (
	fieldJ  = offsetField{{21, 1, 10}, {20, 11, 1}, {12, 12, 8}, {31, 20, 1}}
	fieldB  = offsetField{{8, 1, 4}, {25, 5, 6}, {7, 11, 1}, {31, 12, 1}}
	fieldCB = offsetField{{3, 1, 2}, {10, 3, 2}, {2, 5, 1}, {5, 6, 2}, {12, 8, 1}}
	fieldCJ = offsetField{{3, 1, 3}, {11, 4, 1}, {2, 5, 1}, {7, 6, 1}, {6, 7, 1}, {9, 8, 2}, {8, 10, 1}, {12, 11, 1}}
)

func (f offsetField) width() uint { return f[len(f)-1].inOffset + 1 }

// target returns where w, which stands at addr, goes.
func (f offsetField) target(w uint32, addr uint64) uint64 {
	var v int64
	for _, p := range f {
		v |= int64(w>>p.inInsn&(1<<p.bits-1)) << p.inOffset
	}
	return addr + uint64(v<<(64-f.width())>>(64-f.width()))
}

func (f offsetField) reaches(from, to uint64) bool { return fits(int64(to-from), f.width()) }

// aim returns w, whose field is zero, as it must be at from in order to go to to.
func (f offsetField) aim(w uint32, from, to uint64) (uint32, error) {
	if !f.reaches(from, to) {
		return 0, arch.OutOfReach(from, to)
	}
	for _, p := range f {
		w |= uint32(to-from) >> p.inOffset & (1<<p.bits - 1) << p.inInsn
	}
	return w, checkAligned(from, to)
}

// assembler collects the code for an address, and keeps the first error.
type assembler struct {
	at   uint64
	code []byte
	err  error
}

func (a *assembler) pc() uint64 { return a.at + uint64(len(a.code)) }

func (a *assembler) appendTo(dst []byte) ([]byte, error) {
	if a.fail(checkAligned(a.at, a.at)); a.err != nil {
		return dst, a.err
	}
	return append(dst, a.code...), nil
}

func (a *assembler) fail(err error) {
	if a.err == nil {
		a.err = err
	}
}

func (a *assembler) emit(words ...uint32) {
	for _, w := range words {
		a.code = le.AppendUint32(a.code, w)
	}
}

func (a *assembler) branch(w uint32, f offsetField, to uint64) {
	w, err := f.aim(w, a.pc(), to)
	a.fail(err)
	a.emit(w)
}

// branchIf emits the conditional branch w, or if that is too short for to, its
// opposite over a jump.
func (a *assembler) branchIf(w uint32, to uint64) {
	if fieldB.reaches(a.pc(), to) {
		a.branch(w, fieldB, to)
		return
	}
	a.branch(w^invert, fieldB, a.pc()+8)
	a.branch(opJAL, fieldJ, to)
}

func (a *assembler) addImm(d, s reg, v int64) { a.emit(typeI(opADDI, d, s, v)) }

// constant sets d to v, with no other register.
func (a *assembler) constant(d reg, v int64) {
	low := v << 52 >> 52
	switch {
	case low == v:
		a.addImm(d, zero, v)
	case fits(v, 32):
		a.emit(opLUI|d<<7|uint32(v-low), typeI(opADDIW, d, d, low))
	default:
		shift := bits.TrailingZeros64(uint64(v - low))
		a.constant(d, (v-low)>>shift)
		a.emit(typeI(opSLLI, d, d, int64(shift)))
		if low != 0 {
			a.addImm(d, d, low)
		}
	}
}

// address sets d to addr. It ends in an addition, so that it never seems to
// make a pair with what follows.
func (a *assembler) address(d reg, addr uint64) {
	if words, ok := pair(opADDI, d, d, int64(addr-a.pc())); ok {
		a.code = le.AppendUint64(a.code, words)
		return
	}
	a.constant(d, int64(addr&^0x7ff))
	a.addImm(d, d, int64(addr&0x7ff))
}

// leap goes to any address, at the cost of t1 if that is far away.
func (a *assembler) leap(to uint64) {
	if fieldJ.reaches(a.pc(), to) {
		a.branch(opJAL, fieldJ, to)
		return
	}
	a.fail(checkAligned(a.pc(), to))
	a.address(t1, to)
	a.emit(typeI(opJALR, zero, t1, 0))
}
