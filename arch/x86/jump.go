package x86

import "github.com/ktext/ktext/arch"

// AppendJump implements [arch.Prober].
func (Backend) AppendJump(dst []byte, at, to uint64) ([]byte, error) {
	d, ok := rel32(at+5, to)
	if !ok {
		return dst, arch.OutOfReach(at, to)
	}
	return le.AppendUint32(append(dst, opJump), d), nil
}

// ShortJump implements [arch.ShortJumper].
func (Backend) ShortJump() arch.Branch { return arch.Branch{Len: 2, Reach: 126} }

// AppendShortJump implements [arch.ShortJumper].
func (Backend) AppendShortJump(dst []byte, at, to uint64) ([]byte, error) {
	d := int64(to - (at + 2))
	if d != int64(int8(d)) {
		return dst, arch.OutOfReach(at, to)
	}
	return append(dst, opJump8, byte(d)), nil
}

// AppendRedirect implements [arch.Prober]. It changes no register.
func (Backend) AppendRedirect(dst []byte, at uint64, _, to arch.Callee) ([]byte, error) {
	a := newAsm(dst, at)
	a.jump(to.Addr)
	return a.finish()
}

// jump adds a jump to any address.
func (a *asm) jump(to uint64) {
	if _, ok := rel32(a.pc()+5, to); ok {
		a.branch(opJump, to)
	} else {
		a.code = appendFarJump(a.code, to)
	}
}

// jumpIf adds a conditional jump to any address.
func (a *asm) jumpIf(condition byte, to uint64) {
	if _, ok := rel32(a.pc()+6, to); ok {
		a.branch(opJumpIf+uint16(condition), to)
		return
	}
	skip := a.jump8(opJumpIf8 + condition ^ 1)
	a.jump(to)
	a.land8(skip)
}

// counted adds loop or jrcxz, which have only a short form, to any address.
func (a *asm) counted(f *fields, to uint64) {
	a.countWidth(f)
	taken := a.jump8(byte(f.op))
	skip := a.jump8(opJump8)
	a.land8(taken)
	a.jump(to)
	a.land8(skip)
}

// countWidth adds the prefix that makes f count in %ecx, if it has that.
func (a *asm) countWidth(f *fields) {
	if f.prefixes&hasAddressSize != 0 {
		a.bytes(prefixAddr)
	}
}

// The loop instructions.
const (
	opLoopNE = 0xe0 + iota
	opLoopE
	opLoop
)

// AppendTest implements [arch.Emitter].
func (Backend) AppendTest(dst []byte, at uint64, code []byte, in arch.Insn, to uint64) ([]byte, error) {
	var f fields
	if !f.scan(code) || f.vex != 0 || f.op >= 0x200 || roles[f.op] != branches {
		return dst, errImmovable(code, in)
	}
	a := newAsm(dst, at)
	switch f.op {
	case opJumpRCXZ:
		a.counted(&f, to)
	case opLoop, opLoopE, opLoopNE:
		a.mem(w64, opLea, rcx, rcx.plus(-1))
		a.countWidth(&f)
		last := a.jump8(opJumpRCXZ)
		a.mem(w64, opLea, rcx, rcx.plus(1))
		switch f.op {
		case opLoopE:
			a.jumpIf(ifEqual, to)
		case opLoopNE:
			a.jumpIf(ifNotEqual, to)
		default:
			a.jump(to)
		}
		done := a.jump8(opJump8)
		a.land8(last)
		a.mem(w64, opLea, rcx, rcx.plus(1))
		a.land8(done)
	default:
		a.jumpIf(byte(f.op&15), to)
	}
	return a.finish()
}
