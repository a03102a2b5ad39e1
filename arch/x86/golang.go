package x86

import "github.com/ktext/ktext/arch"

// AppendMovedGo implements [arch.GoMover]. Go has no red zone for the push to spoil.
func (b Backend) AppendMovedGo(dst []byte, at uint64, code []byte, in arch.Insn, _ []byte) ([]byte, bool, error) {
	var f fields
	if in.Flow != arch.Next || in.Is(arch.Nop) || !f.scan(code) || f.length != in.Len || !f.followsPointer(code[:in.Len]) || f.boundToItsPlace(code) {
		dst, err := b.AppendMoved(dst, at, code, in)
		return dst, false, err
	}
	a := newAsm(dst, at)
	a.pushAddress(in.Addr)
	a.bytes(code[:in.Len]...)
	a.moveSP(8)
	dst, err := a.finish()
	return dst, true, err
}

// followsPointer reports whether an instruction that does not use the stack
// pointer accesses memory through a register that may be nil.
func (f *fields) followsPointer(code []byte) bool {
	if f.vex == 0 && (f.op&^1 == 0xa4 || f.op&^1 == 0xaa) { // movs, stos
		return true
	}
	if f.modrmAt == 0 || f.modrm >= 0xc0 || f.ripRelative() || f.op == opLea {
		return false
	}
	base := reg(f.modrm & 7)
	if base == rsp {
		base = reg(f.sib & 7)
	}
	if f.rex&rexB != 0 || f.vex != 0 && f.vex != 0xc5 && code[f.opAt+1]&0x20 == 0 {
		base += 8
	}
	stackCheck := f.op == 0x3b && base == r14 // cmp with a field of the goroutine
	return base != rsp && !stackCheck && (f.vex != 0 || !usesSP(f, code))
}
