package riscv64

import "github.com/ktext/ktext/arch"

// Major opcodes that no constant of an instruction stands for.
const (
	majorLoadFP  = 0x07
	majorStoreFP = 0x27
	majorAtomic  = 0x2f
	majorSystem  = 0x73
)

// Decode implements [arch.Prober]. An auipc and the jalr that uses it count as
// one instruction of 8 bytes: a direct call or jump.
func (Backend) Decode(code []byte, addr uint64) (arch.Insn, bool) {
	switch {
	case len(code) < 2 || addr%2 != 0:
	case code[0]&3 != 3:
		return decodeShort(uint32(le.Uint16(code)), addr), true
	case len(code) >= 4 && code[0]&0x1f != 0x1f: // longer ones are not ratified
		return decodeLong(code, addr), true
	}
	return arch.Insn{}, false
}

func decodeShort(w uint32, addr uint64) arch.Insn {
	in := arch.Insn{Addr: addr, Class: arch.Class{Len: 2}}
	switch {
	case w == 0, w == shortEBREAK:
		in.Flow, in.Traits = arch.Halt, arch.Filler
	case w == shortNop:
		in.Traits = arch.Nop | arch.Filler
	case w&0xe003 == shortJ:
		in.Flow, in.Target = arch.Jump, fieldCJ.target(w, addr)
	case w&0xc003 == 0xc001: // c.beqz, c.bnez
		in.Flow, in.Traits, in.Target = arch.Jump, arch.Conditional, fieldCB.target(w, addr)
	case w&0xe07f == 0x8002 && rd(w) != zero: // c.jr, c.jalr
		in.Flow, in.Traits = flowOfJALR(widenJALR(w))
	}
	return in
}

func decodeLong(code []byte, addr uint64) arch.Insn {
	in := arch.Insn{Addr: addr, Class: arch.Class{Len: 4}}
	switch w := le.Uint32(code); opcode(w) {
	case opAUIPC:
		return decodeAUIPC(code, addr)
	case opJAL:
		in.Flow, in.Target = flowOfLink(rd(w)), fieldJ.target(w, addr)
	case opJALR:
		in.Flow, in.Traits = flowOfJALR(w)
	case opBEQ:
		in.Flow, in.Traits, in.Target = arch.Jump, arch.Conditional, fieldB.target(w, addr)
	case majorAtomic:
		switch w >> 27 {
		case 2: // lr
			in.Traits = arch.Reserve
		case 3: // sc
			in.Traits = arch.Release
		}
	case majorSystem:
		switch w {
		case ecall:
			in.Traits = arch.SystemCall
		case ebreak, unimp:
			in.Flow, in.Traits = arch.Halt, arch.Filler
		}
	case opADDI:
		if w == nop {
			in.Traits = arch.Nop | arch.Filler
		}
	}
	return in
}

// decodeAUIPC looks ahead for the rest of the address. The page alone is
// nothing that the program refers to.
func decodeAUIPC(code []byte, addr uint64) arch.Insn {
	in := arch.Insn{Addr: addr, Class: arch.Class{Len: 4}}
	w := le.Uint32(code)
	if rd(w) == zero {
		in.Traits = arch.Landing // lpad, of Zicfilp
		return in
	}
	if len(code) < 8 || rs1(le.Uint32(code[4:])) != rd(w) {
		return in
	}
	page := addr + uint64(immU(w))
	switch next := le.Uint32(code[4:]); {
	case next&0x707f == opJALR:
		in.Len, in.Flow, in.Target = 8, flowOfLink(rd(next)), (page+uint64(immI(next)))&^1
	case next&0x707f == opADDI, opcode(next) == opLoad, opcode(next) == majorLoadFP:
		in.Ref = page + uint64(immI(next))
	case opcode(next) == opStore, opcode(next) == majorStoreFP:
		in.Ref = page + uint64(immI(next)&^31) + uint64(rd(next))
	}
	return in
}

func flowOfLink(link reg) arch.Flow {
	if link == zero {
		return arch.Jump
	}
	return arch.Call
}

func flowOfJALR(w uint32) (arch.Flow, arch.Traits) {
	if w == typeI(opJALR, zero, ra, 0) {
		return arch.Return, 0
	}
	return flowOfLink(rd(w)), arch.Indirect
}

// widenJALR returns the jalr that the c.jr or c.jalr w stands for.
func widenJALR(w uint32) uint32 { return typeI(opJALR, w>>12&1, rd(w), 0) }

// condition returns the conditional branch in code at full length, with no distance.
func condition(code []byte) uint32 {
	if code[0]&3 == 3 {
		return le.Uint32(code) & 0x01fff07f
	}
	w := uint32(le.Uint16(code))
	return typeR(opBEQ|w>>13&1*invert, zero, 8+w>>7&7, zero)
}

// jalrOf returns the jalr that code ends in, at full length.
func jalrOf(code []byte) uint32 {
	if len(code) == 2 {
		return widenJALR(uint32(le.Uint16(code)))
	}
	return le.Uint32(code[len(code)-4:])
}
