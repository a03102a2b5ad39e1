package arm64

import "github.com/ktext/ktext/arch"

// lldFill is what lld puts between sections of code. It is undefined.
const lldFill = 0xd4d4d4d4

// Decode implements [arch.Prober]. It looks only at the classes that bear on
// probing: whether an instruction exists is for AppendMoved to find out.
func (Backend) Decode(code []byte, addr uint64) (arch.Insn, bool) {
	if len(code) < 4 || addr%4 != 0 {
		return arch.Insn{}, false
	}
	w := le.Uint32(code)
	in := arch.Insn{Addr: addr, Len: 4}
	switch {
	case w&0x1c000000 == 0x14000000:
		classifyControl(&in, w)
	case isADR(w):
		in.Ref = adrTarget(w, addr)
	case isLiteral(w):
		in.Ref = imm19.target(w, addr)
	case w&0x3f800000 == 0x08000000 && w&0x80200000 != 0x00200000:
		// Load/store exclusive, less casp, which shares its bits.
		in.Traits = arch.Release
		if w&(1<<22) != 0 {
			in.Traits = arch.Reserve
		}
	case w == 0:
		in.Flow, in.Traits = arch.Halt, arch.Filler
	case w>>16 == 0: // udf
		in.Flow = arch.Halt
	}
	return in, true
}

// classifyControl covers "Branches, Exception Generating and System instructions".
func classifyControl(in *arch.Insn, w uint32) {
	switch {
	case isBL(w):
		in.Flow, in.Target = arch.Call, imm26.target(w, in.Addr)
	case isB(w):
		in.Flow, in.Target = arch.Jump, imm26.target(w, in.Addr)
	case w&0xff00000e == opBCond|0xe: // the conditions al and nv always hold
		in.Flow, in.Target = arch.Jump, imm19.target(w, in.Addr)
	case isConditional(w):
		in.Flow, in.Target, in.Traits = arch.Jump, conditionalField(w).target(w, in.Addr), arch.Conditional

	case w&0xfe000000 == 0xd6000000: // Unconditional branch (register)
		switch w >> 21 & 7 {
		case 0:
			in.Flow, in.Traits = arch.Jump, arch.Indirect
		case 1:
			in.Flow, in.Traits = arch.Call, arch.Indirect
		case 2:
			in.Flow = arch.Return
		default: // eret and drps go nowhere that code can tell
			in.Flow = arch.Halt
		}

	case w == nop:
		in.Traits = arch.Nop | arch.Filler
	case isBTI(w), w == paciasp, w == pacibsp:
		in.Traits = arch.Landing
	case w&0xfffff0ff == 0xd503305f: // clrex
		in.Traits = arch.Release

	case w&0xffe0001f == svc0:
		in.Traits = arch.SystemCall
	case w&0xffe0001f == 0xd4200000, w == lldFill: // brk
		in.Flow, in.Traits = arch.Halt, arch.Filler
	case w&0xffe0001f == 0xd4400000: // hlt
		in.Flow = arch.Halt
	}
}

// isConditional reports whether w is b.cond, bc.cond, cbz, cbnz, tbz or tbnz.
func isConditional(w uint32) bool { return w>>24 == opBCond>>24 || w&0x7c000000 == 0x34000000 }

func conditionalField(w uint32) offsetField {
	if w&0x7e000000 == opTBZ {
		return imm14
	}
	return imm19
}

// inverted returns the conditional branch that is taken when w is not.
func inverted(w uint32) uint32 {
	if w>>24 == opBCond>>24 {
		return w ^ 1
	}
	return w ^ 1<<24
}
