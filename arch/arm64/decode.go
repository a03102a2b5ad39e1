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
	var target, ref uint64
	var flow arch.Flow
	var traits arch.Traits
	switch w := le.Uint32(code); {
	case w&0x1c000000 == 0x14000000:
		flow, traits, target = classifyControl(w, addr)
	case isADR(w):
		ref = adrTarget(w, addr)
	case isLiteral(w):
		ref = imm19.target(w, addr)
	case w&0x3f800000 == 0x08000000 && w&0x80200000 != 0x00200000:
		// Load/store exclusive, less casp, which shares its bits.
		traits = arch.Release
		if w&(1<<22) != 0 {
			traits = arch.Reserve
		}
	case w == 0:
		flow, traits = arch.Halt, arch.Filler
	case w>>16 == 0: // udf
		flow = arch.Halt
	}
	return arch.Insn{Addr: addr, Target: target, Ref: ref, Class: arch.Class{Len: 4, Flow: flow, Traits: traits}}, true
}

// classifyControl covers "Branches, Exception Generating and System instructions".
func classifyControl(w uint32, addr uint64) (_ arch.Flow, _ arch.Traits, target uint64) {
	switch {
	case isBL(w):
		return arch.Call, 0, imm26.target(w, addr)
	case isB(w):
		return arch.Jump, 0, imm26.target(w, addr)
	case w&0xff00000e == opBCond|0xe: // the conditions al and nv always hold
		return arch.Jump, 0, imm19.target(w, addr)
	case isConditional(w):
		return arch.Jump, arch.Conditional, conditionalField(w).target(w, addr)

	case w&0xfe000000 == 0xd6000000: // Unconditional branch (register)
		switch w >> 21 & 7 {
		case 0:
			return arch.Jump, arch.Indirect, 0
		case 1:
			return arch.Call, arch.Indirect, 0
		case 2:
			return arch.Return, 0, 0
		}
		return arch.Halt, 0, 0 // eret and drps go nowhere that code can tell

	case w == nop:
		return arch.Next, arch.Nop | arch.Filler, 0
	case isBTI(w):
		return arch.Next, arch.Landing | arch.Nop, 0
	case w == paciasp, w == pacibsp:
		return arch.Next, arch.Landing, 0
	case w&0xfffff0ff == 0xd503305f: // clrex
		return arch.Next, arch.Release, 0

	case w&0xffe0001f == svc0:
		return arch.Next, arch.SystemCall, 0
	case w&0xffe0001f == 0xd4200000, w == lldFill: // brk
		return arch.Halt, arch.Filler, 0
	case w&0xffe0001f == 0xd4400000: // hlt
		return arch.Halt, 0, 0
	}
	return arch.Next, 0, 0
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
