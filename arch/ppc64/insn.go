package ppc64

import (
	"fmt"

	"github.com/ktext/ktext/arch"
)

// reg is a general register. As a base address, and in addi and addis, r0
// reads as zero.
type reg uint32

const (
	r0  reg = 0
	r1  reg = 1 // the stack pointer
	r2  reg = 2 // the TOC pointer
	r3  reg = 3
	r4  reg = 4
	r9  reg = 9
	r11 reg = 11
	r12 reg = 12
	r13 reg = 13 // the thread pointer, or in Linux the paca
)

// spr is a special register.
type spr uint32

const (
	xer      spr = 1
	lr       spr = 8
	ctr      spr = 9
	timeBase spr = 268
)

// Whole instructions.
const (
	nop     = 0x60000000
	mflrR0  = 0x7c0802a6
	mtlrR0  = 0x7c0803a6
	saveR0  = 0xf8010010 // std r0,16(r1)
	blr     = 0x4e800020
	bctr    = 0x4e800420
	readPC  = 0x429f0005 // bcl 20,31,.+4, which return predictors know is no call
	trap    = 0x7fe00008
	sc      = 0x44000002
	hwsync  = 0x7c0004ac
	lwsync  = 0x7c2004ac
	opB     = 0x48000000
	opBL    = opB | bitLK
	opBC    = 0x40000000
	maskLI  = 0x03fffffc // the displacement of an I-form branch
	maskBD  = 0x0000fffc // and of a B-form one
	maskBOI = 0x03ff0000 // the condition of a branch: BO and BI
	bitAA   = 2
	bitLK   = 1
	bitR    = 1 << 20 // in a prefix: the address is relative to the instruction
)

// Conditions on cr0, as BO and BI.
const (
	ifLess     = 12<<21 | 0<<16
	ifNotLess  = 4<<21 | 0<<16
	ifEqual    = 12<<21 | 2<<16
	ifNotEqual = 4<<21 | 2<<16
	ifNoError  = 4<<21 | 3<<16
)

// Primary opcodes.
const (
	opPrefix = 1
	opCMPI   = 11
	opADDI   = 14
	opADDIS  = 15
	opORI    = 24
	opORIS   = 25
	opXORIS  = 27
	opLWZ    = 32
	opLBZ    = 34
	opSTW    = 36
	opSTB    = 38
	opLHZ    = 40
	opSTH    = 44
	opLFD    = 50
	opSTFD   = 54
	opPLD    = 57
	opLD     = 58
	opSTD    = 62
)

// branchReach is how far an I-form branch goes in both directions.
const branchReach = 1<<25 - 4

// redZone is how much below r1 is to be spared by code that runs without a call
// (ELFv2, "Protected Zone"). Compilers, ELFv1 and Linux's own code keep to 288.
const redZone = 512

func primary(w uint32) uint32  { return w >> 26 }
func extended(w uint32) uint32 { return w >> 1 & 0x3ff }
func fieldRT(w uint32) reg     { return reg(w >> 21 & 31) }
func fieldRA(w uint32) reg     { return reg(w >> 16 & 31) }
func fieldRB(w uint32) reg     { return reg(w >> 11 & 31) }

func dForm(op uint32, t, a reg, d int64) uint32 {
	return op<<26 | uint32(t)<<21 | uint32(a)<<16 | uint32(uint16(d))
}

func xForm(xo uint32, t, a, b reg) uint32 {
	return 31<<26 | uint32(t)<<21 | uint32(a)<<16 | uint32(b)<<11 | xo<<1
}

func mdForm(xo uint32, a, s reg, shift, mask uint32) uint32 {
	return 30<<26 | uint32(s)<<21 | uint32(a)<<16 | shift&31<<11 | mask&31<<6 | mask&32 | xo<<2 | shift&32>>4
}

func addi(t, a reg, n int64) uint32     { return dForm(opADDI, t, a, n) }
func addis(t, a reg, n int64) uint32    { return dForm(opADDIS, t, a, n) }
func li(t reg, n int64) uint32          { return addi(t, r0, n) }
func ld(t reg, d int64, a reg) uint32   { return dForm(opLD, t, a, d) }
func lwz(t reg, d int64, a reg) uint32  { return dForm(opLWZ, t, a, d) }
func std(s reg, d int64, a reg) uint32  { return dForm(opSTD, s, a, d) }
func stw(s reg, d int64, a reg) uint32  { return dForm(opSTW, s, a, d) }
func push(size int64) uint32            { return std(r1, -size, r1) | 1 } // stdu
func pop(size int64) uint32             { return addi(r1, r1, size) }
func add(t, a, b reg) uint32            { return xForm(266, t, a, b) }
func sub(t, a, b reg) uint32            { return xForm(40, t, b, a) } // subf
func mr(t, s reg) uint32                { return xForm(444, s, t, s) }
func cmpld(a, b reg) uint32             { return xForm(32, 1, a, b) }
func cmpldi(a reg, n int64) uint32      { return dForm(10, 1, a, n) }
func mfspr(t reg, n spr) uint32         { return xForm(339, t, reg(n&31), reg(n>>5)) }
func mtspr(n spr, s reg) uint32         { return xForm(467, s, reg(n&31), reg(n>>5)) }
func mfcr(t reg) uint32                 { return xForm(19, t, 0, 0) }
func mtcr(s reg) uint32                 { return xForm(144, s, 0, 0) | 0xff<<12 }
func rldicl(t, s reg, n, mb int) uint32 { return mdForm(0, t, s, uint32(n), uint32(mb)) }
func sldi(t, s reg, n int) uint32       { return mdForm(1, t, s, uint32(n), uint32(63-n)) }

// fits reports whether n is a signed number of so many bits.
func fits(n int64, bits int) bool { return n<<(64-bits)>>(64-bits) == n }

// high returns what addis must add so that addi can add the rest of n.
func high(n int64) int64 { return (n + 0x8000) >> 16 }

func reaches(from, to uint64) bool { return fits(int64(to-from), 26) }

// branch completes the I-form branch op.
func branch(op uint32, from, to uint64) (uint32, error) {
	switch {
	case (from|to)&3 != 0:
		return 0, fmt.Errorf("branch from %#x to %#x: %w", from, to, arch.ErrAlign)
	case !reaches(from, to):
		return 0, arch.OutOfReach(from, to)
	}
	return op | uint32(to-from)&maskLI, nil
}

// isBranch reports whether w is op, which is opB or opBL, with any displacement.
func isBranch(w, op uint32) bool { return w&^maskLI == op }

// destination returns where the relative I-form branch w at addr goes.
func destination(w uint32, addr uint64) uint64 {
	return addr + uint64(int32(w&maskLI)<<6>>6)
}

// displacement34 returns the displacement of a prefixed load, store or paddi.
func displacement34(prefix, suffix uint32) int64 {
	return (int64(prefix)<<16 | int64(suffix&0xffff)) << 30 >> 30
}
