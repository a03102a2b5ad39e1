package arm64

import (
	"fmt"

	"github.com/ktext/ktext/arch"
)

// reg is a register's number in an instruction, and also its [arch.Reg].
type reg = uint32

const (
	x0  reg = 0
	x8  reg = 8
	x9  reg = 9
	x16 reg = 16 // x16 and x17 are the ones that a linker's veneer may change
	x17 reg = 17
	x19 reg = 19 // the first that a callee preserves
	fp  reg = 29
	lr  reg = 30
	sp  reg = 31 // as a base, or in an addition of an immediate
	xzr reg = 31 // elsewhere
)

// Whole instructions.
const (
	nop       = 0xd503201f
	btiC      = 0xd503245f
	paciasp   = 0xd503233f
	pacibsp   = 0xd503237f
	autia1716 = 0xd503219f
	xpaclri   = 0xd50320ff
	dmbISH    = 0xd5033bbf
	maskDAIF  = 0xd5034fdf // msr daifset, #0xf
	svc0      = 0xd4000001
	saveLink  = 0xaa1e03e9 // mov x9, x30
)

// Instructions with all their operands zero. Those with a choice are 64-bit.
const (
	opB     = 0x14000000
	opBL    = 0x94000000
	opBCond = 0x54000000
	opCBZ   = 0xb4000000
	opCBNZ  = 0xb5000000
	opTBZ   = 0x36000000
	opBR    = 0xd61f0000
	opBLR   = 0xd63f0000
	opRET   = 0xd65f0000

	opADR    = 0x10000000
	opADRP   = 0x90000000
	opAddImm = 0x91000000
	opSubImm = 0xd1000000
	opAndImm = 0x92000000
	opMOVN   = 0x92800000
	opMOVZ   = 0xd2800000
	opMOVK   = 0xf2800000
	opUBFM   = 0xd3400000

	opADD  = 0x8b000000
	opSUB  = 0xcb000000
	opSUBS = 0xeb000000
	opAND  = 0x8a000000
	opORR  = 0xaa000000
	opEOR  = 0xca000000

	opLoadLiteral = 0x58000000
	opLDR         = 0xf9400000 // unsigned offset
	opSTR         = 0xf9000000
	opLDRB        = 0x39400000
	opSTRB        = 0x39000000
	opLDP         = 0xa9400000 // signed offset
	opSTP         = 0xa9000000
	opLDPPost     = 0xa8c00000
	opSTPPre      = 0xa9800000

	opMRS = 0xd5300000
	opMSR = 0xd5100000
)

// System registers, as the operand of mrs and msr.
const (
	sysNZCV     = 0xb4200
	sysDAIF     = 0xb4220
	sysFPSR     = 0xb4420
	sysSPEL0    = 0x84100
	sysFPMR     = 0xb4440
	sysSVCR     = 0xb4240
	sysPFR0     = 0x80400 // ID_AA64PFR0_EL1
	sysPFR1     = 0x80420
	sysPFR2     = 0x80440
	sysSMFR0    = 0x804a0
	sysCNTVCT   = 0xbe040
	sysTPIDREL0 = 0xbd040
)

// class is the instructions whose bits under mask are value.
type class struct{ mask, value uint32 }

func (c class) has(w uint32) bool { return w&c.mask == c.value }

func isB(w uint32) bool       { return w&0xfc000000 == opB }
func isBL(w uint32) bool      { return w&0xfc000000 == opBL }
func isBTI(w uint32) bool     { return w&^0xc0 == 0xd503241f }
func isADR(w uint32) bool     { return w&0x1f000000 == opADR } // or adrp
func isLiteral(w uint32) bool { return w&0x3b000000 == 0x18000000 }

// The register fields: destination, and first and second source.
func rd(w uint32) reg { return w & 31 }
func rn(w uint32) reg { return w >> 5 & 31 }
func rm(w uint32) reg { return w >> 16 & 31 }

// threeReg encodes the shifted-register classes, with no shift.
func threeReg(op uint32, d, n, m reg) uint32 { return op | m<<16 | n<<5 | d }

// pair encodes a load or store of two 64-bit registers at sp+off.
func pair(op uint32, t1, t2 reg, off int) uint32 {
	return op | uint32(off/8)&0x7f<<15 | t2<<10 | sp<<5 | t1
}

// single encodes a load or store of one 64-bit register at base+off.
func single(op uint32, t, base reg, off int) uint32 { return op | uint32(off/8)<<10 | base<<5 | t }

// offsetField is a signed count of instructions from the one that holds it.
type offsetField struct{ shift, bits uint8 }

var (
	imm26 = offsetField{0, 26} // b and bl
	imm19 = offsetField{5, 19} // b.cond, cbz, cbnz and literal loads
	imm14 = offsetField{5, 14} // tbz and tbnz
)

// target returns where w, which stands at addr, points.
func (f offsetField) target(w uint32, addr uint64) uint64 {
	return addr + uint64(int64(int32(w<<(32-f.shift-f.bits))>>(32-f.bits))*4)
}

func (f offsetField) reaches(from, to uint64) bool { return fits(int64(to-from), f.bits+2) }

// with returns w pointing delta bytes away, which must be within reach.
func (f offsetField) with(w uint32, delta uint64) uint32 {
	mask := (uint32(1)<<f.bits - 1) << f.shift
	return w&^mask | uint32(delta>>2)<<f.shift&mask
}

// aim returns w as it must be at from in order to point at to.
func (f offsetField) aim(w uint32, from, to uint64) (uint32, error) {
	if (from|to)%4 != 0 {
		return 0, fmt.Errorf("a branch from %#x to %#x is %w", from, to, arch.ErrAlign)
	}
	if !f.reaches(from, to) {
		return 0, arch.OutOfReach(from, to)
	}
	return f.with(w, to-from), nil
}

// fits reports whether v is a signed number of the given width.
func fits(v int64, bits uint8) bool { return v<<(64-bits)>>(64-bits) == v }

// adrTarget returns what the adr or adrp w computes at addr.
func adrTarget(w uint32, addr uint64) uint64 {
	imm := uint64(int64(int32(w<<8)>>13<<2) | int64(w>>29&3))
	if w&opADRP == opADRP {
		return addr&^0xfff + imm<<12
	}
	return addr + imm
}

// adrp encodes an adrp at from for the page of to, if that is within reach.
func adrp(d reg, from, to uint64) (uint32, bool) {
	pages := int64(to&^0xfff-from&^0xfff) >> 12
	return opADRP | uint32(pages)&3<<29 | uint32(pages>>2)&0x7ffff<<5 | d, fits(pages, 21)
}

func checkAligned(addr uint64) error {
	if addr%4 != 0 {
		return fmt.Errorf("%#x is %w for an instruction", addr, arch.ErrAlign)
	}
	return nil
}

// wordAt returns the instruction at addr, or zero, which is udf, if text has none.
func wordAt(text arch.Code, addr uint64) uint32 {
	if b := text.From(addr); len(b) >= 4 {
		return le.Uint32(b)
	}
	return 0
}
