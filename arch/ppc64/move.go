package ppc64

import (
	"fmt"

	"github.com/ktext/ktext/arch"
)

// AppendJump implements [arch.Prober].
func (b *Backend) AppendJump(dst []byte, at, to uint64) ([]byte, error) {
	a := b.assemble(dst, at)
	a.branch(opB, to)
	return a.done()
}

// AppendMoved implements [arch.Prober]. Data is reached from anywhere. A
// branch must be within 32 MiB of its target, as any longer one needs CTR.
func (b *Backend) AppendMoved(dst []byte, at uint64, code []byte, in arch.Insn) ([]byte, error) {
	return b.appendMoved(dst, at, code, in, arch.Env{})
}

func (b *Backend) appendMoved(dst []byte, at uint64, code []byte, in arch.Insn, env arch.Env) ([]byte, error) {
	if decoded, ok := b.Decode(code, in.Addr); !ok || decoded.Len != in.Len {
		return dst, fmt.Errorf("instruction at %#x %w: it is incomplete", in.Addr, arch.ErrImmovable)
	}
	if why := b.objection(code[:in.Len]); why != "" {
		text, _ := b.Disassemble(code, in.Addr)
		return dst, fmt.Errorf("%s %w: %s", text, arch.ErrImmovable, why)
	}
	a := b.assemble(dst, at)
	a.spill = frameSize(env)
	switch w := b.word(code); {
	case primary(w) == opPrefix:
		a.movePrefixed(w, b.word(code[4:]), in.Addr)
	case isADDPCIS(w):
		a.constant(fieldRT(w), addpcisResult(w, in.Addr))
	case primary(w) == primary(opB), primary(w) == primary(opBC):
		a.moveLink(w, in.Addr)
		a.moveBranch(w, in.Addr)
	case primary(w) == 19 && (extended(w) == xoBCCTR || extended(w) == xoBCTAR):
		a.moveLink(w, in.Addr)
		a.emit(w &^ bitLK)
	case primary(w) == 19 && extended(w) == xoBCLR && w&bitLK != 0:
		// A copy would have to branch through CTR, which may be live.
		return dst, fmt.Errorf("it needs LR for both its target and its return address, so a copy is %w", arch.ErrReach)
	default:
		a.emit(w)
	}
	return a.done()
}

// moveLink sets LR as the branch w at addr would, taken or not.
func (a *asm) moveLink(w uint32, addr uint64) {
	if w&bitLK != 0 {
		a.borrow(r0)
		a.constant(r0, addr+4)
		a.emit(mtlrR0)
		a.giveBack(r0)
	}
}

func (a *asm) moveBranch(w uint32, addr uint64) {
	switch to := branchTarget(w, addr); {
	case w&bitAA != 0:
		a.emit(w &^ bitLK)
	case to == addr+4 && conditional(w):
		a.emit(opBC | w&maskBOI | 4) // it may still count down
	case to == addr+4 && w&bitLK != 0:
	case conditional(w):
		a.branchIf(w&maskBOI, to)
	default:
		a.branch(opB, to)
	}
}

// branchIf is a bc with the reach of a b. The condition is kept as it is,
// because one on both CTR and CR has no opposite.
func (a *asm) branchIf(condition uint32, to uint64) {
	a.emit(opBC|condition|8, opB|8)
	a.branch(opB, to)
}

func (a *asm) movePrefixed(prefix, suffix uint32, addr uint64) {
	if !isRelative(prefix) {
		a.prefixed(prefix, suffix)
		return
	}
	if fieldRA(suffix) != r0 {
		a.fail(fmt.Errorf("instruction at %#x %w: it is both relative and based", addr, arch.ErrImmovable))
	}
	ref := addr + uint64(displacement34(prefix, suffix))
	prefix, suffix = prefix&^0x3ffff, suffix&^0xffff
	t := fieldRT(suffix)
	a.alignPrefix()
	switch d := int64(ref - a.pc()); {
	case fits(d, 34):
		a.emit(prefix|uint32(d>>16)&0x3ffff, suffix|uint32(uint16(d)))
	case primary(suffix) == opADDI:
		a.constant(t, ref)
	case t&^1 == r0 && usesStackPointer(prefix, suffix):
		a.fail(fmt.Errorf("load or store of r1 at %#x: %w", ref, arch.ErrReach))
	default:
		base := r11
		if t|1 == r11 { // plq and pstq take a pair
			base = r9
		}
		a.borrow(base)
		a.constant(base, ref)
		a.prefixed(prefix&^bitR, suffix|uint32(base)<<16)
		a.giveBack(base)
	}
}

// usesStackPointer reports whether a prefixed load or store, whose register
// field is 0 or 1, transfers r1.
func usesStackPointer(prefix, suffix uint32) bool {
	op := primary(suffix)
	if prefix&(1<<25) != 0 { // type 2, in which lfs is the first of the floats
		return op < 48 && fieldRT(suffix) == r1
	}
	const plwa, plq, pstq, pstd = 41, 56, 60, 61
	return op == plq || op == pstq || fieldRT(suffix) == r1 && (op == plwa || op == opPLD || op == pstd)
}

// AppendTest implements [arch.Emitter].
func (b *Backend) AppendTest(dst []byte, at uint64, code []byte, in arch.Insn, to uint64) ([]byte, error) {
	if in, _ := b.Decode(code, in.Addr); !in.Is(arch.Conditional) {
		return dst, fmt.Errorf("instruction at %#x %w: it is no conditional branch", in.Addr, arch.ErrImmovable)
	}
	a := b.assemble(dst, at)
	condition := b.word(code) & maskBOI
	if condition&boKeepCTR != 0 {
		a.branchIf(condition, to)
		return a.done()
	}
	// The branch counts down, which both ways must undo.
	a.borrow(r0)
	a.emit(mfspr(r0, ctr))
	taken := a.skipIf(condition)
	a.emit(mtspr(ctr, r0))
	a.giveBack(r0)
	a.emit(opB | 20)
	a.land(taken)
	a.emit(mtspr(ctr, r0))
	a.giveBack(r0)
	a.branch(opB, to)
	return a.done()
}
