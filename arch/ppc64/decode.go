package ppc64

import "github.com/ktext/ktext/arch"

// Bits of a conditional branch's BO field.
const (
	boIgnoreCR = 16 << 21
	boKeepCTR  = 4 << 21
	boAlways   = boIgnoreCR | boKeepCTR
)

// Extended opcodes of primary opcode 19.
const (
	xoBCLR  = 16
	xoBCCTR = 528
	xoBCTAR = 560
)

// Decode implements [arch.Prober].
func (b *Backend) Decode(code []byte, addr uint64) (arch.Insn, bool) {
	if len(code) < 4 || addr&3 != 0 {
		return arch.Insn{}, false
	}
	var (
		target, ref uint64
		size        uint8 = 4
		flow        arch.Flow
		traits      arch.Traits
	)
	switch w := b.word(code); primary(w) {
	case 0:
		if flow = arch.Halt; w == 0 {
			traits = arch.Filler
		}
	case opPrefix:
		if len(code) < 8 || addr%64 == 60 {
			return arch.Insn{}, false
		}
		if size = 8; isRelative(w) {
			ref = addr + uint64(displacement34(w, b.word(code[4:])))
		}
	case 16, 18: // bc, b
		target = branchTarget(w, addr)
		if flow, traits = branchFlow(w); flow == arch.Call && target == addr+4 {
			flow, traits, target, ref = arch.Next, 0, 0, target // only reads the PC
		}
	case 17: // sc, scv
		traits = arch.SystemCall
	case 19:
		switch xo := extended(w); {
		case isADDPCIS(w):
			ref = addpcisResult(w, addr)
		case xo == xoBCLR && w&bitLK == 0:
			_, traits = branchFlow(w)
			flow = arch.Return
		case xo == xoBCLR, xo == xoBCCTR, xo == xoBCTAR:
			flow, traits = branchFlow(w)
			traits |= arch.Indirect
		case returnsFromInterrupt(w):
			flow, traits = arch.Jump, arch.Indirect
		}
	case opORI:
		// Assemblers also pad with the nops that end a dispatch group.
		if w == nop || w == dForm(opORI, r1, r1, 0) || w == dForm(opORI, r2, r2, 0) {
			traits = arch.Nop | arch.Filler
		}
	case 2, 3: // tdi, twi
		if fieldRT(w) == 31 {
			flow = arch.Halt
		}
	case 31:
		switch extended(w) {
		case 4, 68: // tw, td
			if fieldRT(w) == 31 {
				flow, traits = arch.Halt, arch.Filler
			}
		case 20, 52, 84, 116, 276: // lwarx, lbarx, ldarx, lharx, lqarx
			traits = arch.Reserve
		case 150, 182, 214, 694, 726: // stwcx., stqcx., stdcx., stbcx., sthcx.
			traits = arch.Release
		}
	case opLD:
		if w == b.restoreTOC() {
			traits = arch.Pinned
		}
	}
	return arch.Insn{Addr: addr, Target: target, Ref: ref, Class: arch.Class{Len: size, Flow: flow, Traits: traits}}, true
}

// branchTarget returns where the b or bc at addr goes.
func branchTarget(w uint32, addr uint64) uint64 {
	if w&bitAA != 0 {
		addr = 0
	}
	if primary(w) == primary(opB) {
		return destination(w, addr)
	}
	return addr + uint64(int16(w&maskBD))
}

func branchFlow(w uint32) (flow arch.Flow, traits arch.Traits) {
	if conditional(w) {
		traits = arch.Conditional
	}
	if w&bitLK != 0 {
		return arch.Call, traits
	}
	return arch.Jump, traits
}

func conditional(branch uint32) bool {
	return primary(branch) != primary(opB) && branch&boAlways != boAlways
}

func isADDPCIS(w uint32) bool { return primary(w) == 19 && w>>1&31 == 2 }

// addpcisResult gathers the three parts of a DX-form's immediate.
func addpcisResult(w uint32, addr uint64) uint64 {
	d := int16(w&0xffc1 | w>>15&0x3e)
	return addr + 4 + uint64(d)<<16
}

func returnsFromInterrupt(w uint32) bool {
	switch extended(w) {
	case 18, 38, 50, 51, 82, 146, 274, 306: // rfid, rfmci, rfi, rfci, rfscv, rfebb, hrfid, urfid
		return primary(w) == 19
	}
	return false
}

// JumpTargets implements [arch.TableReader]. A jump replaces one instruction
// here, so it only matters whether a branch stays in its function: a switch
// may go to any instruction of it.
func (b *Backend) JumpTargets(dst []uint64, fn []arch.Insn, i int, read func(addr uint64) []byte) ([]uint64, bool) {
	word := func(i int) uint32 { return b.at(arch.Code{Bytes: read(fn[i].Addr)}, 0) }
	if i < 0 || i >= len(fn) || extended(word(i)) != xoBCCTR {
		return dst, false
	}
	// Find the mtctr, and then what made its operand.
	source, found := r0, false
	for i--; i >= 0 && fn[i].FallsThrough(); i-- {
		switch w := word(i); {
		case !found:
			source, found = fieldRT(w), w == mtspr(ctr, fieldRT(w))
		case adds(w, source):
			for _, in := range fn {
				dst = append(dst, in.Addr)
			}
			return dst, true
		case !b.info.Descriptors && w == mr(r12, fieldRT(w)) && (source == r12 || source == fieldRT(w)):
			return dst, true // ready for a global entry
		case primary(w) == opLD && w&3 == 0 && fieldRT(w) == source:
			return dst, true
		}
	}
	return dst, false
}

// adds reports whether w makes t by adding a table's address to an entry.
func adds(w uint32, t reg) bool { return w == add(t, fieldRA(w), fieldRB(w)) }
