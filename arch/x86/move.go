package x86

import (
	"fmt"

	"golang.org/x/arch/x86/x86asm"

	"github.com/ktext/ktext/arch"
)

// The operations of opcode ff that take an address from their operand.
const (
	opIndirect   = 0xff
	groupCall    = 2
	groupFarCall = 3
	groupJump    = 4
	groupFarJump = 5
	groupPush    = 6
)

// AppendMoved implements [arch.Prober].
//
// A call becomes a push of its original return address and a jump, so it
// cannot be moved in a thread that has a shadow stack.
func (Backend) AppendMoved(dst []byte, at uint64, code []byte, in arch.Insn) ([]byte, error) {
	var f fields
	if !f.scan(code) || f.length != in.Len || in.Flow == arch.Halt || f.boundToItsPlace(code) {
		return dst, errImmovable(code, in)
	}
	code = code[:f.length]
	a := newAsm(dst, at)
	switch {
	case in.Is(arch.Nop):
	case in.Flow == arch.Call && in.Is(arch.Indirect):
		a.indirectCall(f, code, in)
	case in.Flow == arch.Call:
		a.pushAddress(in.End())
		a.jump(in.Target)
	case in.Flow == arch.Jump && !in.Is(arch.Indirect):
		a.directJump(&f, in.Target)
	case f.ripRelative() && !reaches(at, &f, in.Ref):
		a.throughRegister(&f, code, in)
	default:
		a.copy(&f, code, in.Ref)
		if f.op == 0x105 && f.vex == 0 { // syscall leaves its own end in %rcx
			a.constant(rcx, in.End())
		}
	}
	return a.finish()
}

func errImmovable(code []byte, in arch.Insn) error {
	text := "nothing"
	if len(code) > 0 {
		text, _ = Backend{}.Disassemble(code, in.Addr)
	}
	return fmt.Errorf("%q at %#x %w", text, in.Addr, arch.ErrImmovable)
}

// boundToItsPlace reports whether the instruction shows its address to others,
// shields the next one from interrupts, or has a width that no compiler uses.
func (f *fields) boundToItsPlace(code []byte) bool {
	if f.ripRelative() && f.prefixes&hasAddressSize != 0 {
		return true
	}
	if f.vex != 0 {
		return false
	}
	narrow := f.immediateSize() == 2
	switch f.op {
	case 0xca, 0xcb, 0xcf, 0x107, 0x134, 0x135, 0xfb: // lret, iret, sysret, sysenter, sysexit, sti
		return true
	case 0xcd:
		return code[f.immAt] != 0x80
	case 0x8e: // mov to %ss
		return f.group() == 2
	case 0xc7: // xbegin
		return f.modrm == 0xf8 && narrow
	case opIndirect:
		g := f.group()
		return g == groupFarCall || g == groupFarJump || g == groupCall && narrow
	}
	return false
}

func reaches(at uint64, f *fields, ref uint64) bool {
	_, ok := rel32(at+uint64(f.length), ref)
	return ok
}

// copy adds the instruction, with any operand relative to %rip aimed at ref.
func (a *asm) copy(f *fields, code []byte, ref uint64) {
	start := len(a.code)
	a.bytes(code...)
	if f.ripRelative() {
		d, ok := rel32(a.pc(), ref)
		if !ok {
			a.fail(arch.OutOfReach(a.pc(), ref))
		}
		le.PutUint32(a.code[start+int(f.modrmAt)+1:], d)
	}
}

func (a *asm) pushAddress(addr uint64) {
	a.bytes(0x68) // push $imm32, which extends the sign
	a.imm32(uint32(addr))
	if addr != uint64(int32(addr)) {
		a.storeImm32(rsp.plus(4), uint32(addr>>32))
	}
}

func (a *asm) storeImm32(m address, v uint32) {
	a.mem(w32, 0xc7, 0, m)
	a.imm32(v)
}

func (a *asm) directJump(f *fields, to uint64) {
	switch f.op {
	case opJump, opJump8:
		a.jump(to)
	case opLoop, opLoopE, opLoopNE, opJumpRCXZ:
		a.counted(f, to)
	case 0xc7: // xbegin
		a.bytes(0xc7)
		a.branch(0xf8, to)
	default:
		a.jumpIf(byte(f.op&15), to)
	}
}

// indirectCall adds
//
//	push OPERAND     faults if the call would, with nothing changed
//	movl …, (%rsp)   twice: replaces that word with the return address
//	jmp *OPERAND     eight bytes further, if it is based on %rsp
func (a *asm) indirectCall(f fields, code []byte, in arch.Insn) {
	as := func(group byte) {
		start := len(a.code)
		a.copy(&f, code, in.Ref)
		a.code[start+int(f.modrmAt)] = f.modrm&^0x38 | group<<3
	}
	as(groupPush)
	a.storeImm32(rsp.plus(0), uint32(in.End()))
	a.storeImm32(rsp.plus(4), uint32(in.End()>>32))

	isSP := func(field byte) bool { return reg(field&7) == rsp && f.rex&rexB == 0 }
	switch {
	case f.modrm >= 0xc0 && isSP(f.modrm):
		a.fail(errImmovable(code, in))
	case f.modrm < 0xc0 && f.modrm&7 == 4 && isSP(f.sib):
		disp := signed(code[f.modrmAt+2:])
		if -16 < disp && disp < 0 || disp+8 != int64(int32(disp+8)) || f.modrmAt+6 > maxLength {
			a.fail(errImmovable(code, in)) // chiefly: the push has overwritten the operand
		}
		a.bytes(code[:f.modrmAt]...)
		a.bytes(modRM(2, groupJump, rsp), f.sib)
		a.imm32(uint32(disp + 8))
	default:
		as(groupJump)
	}
}

// throughRegister adds an instruction whose operand is too far away for %rip.
// Except for lea, it borrows a register, which it keeps below the red zone.
func (a *asm) throughRegister(f *fields, code []byte, in arch.Insn) {
	if f.op == opLea && f.rex&rexW != 0 {
		a.constant(f.reg(), in.Ref)
		return
	}
	if in.Flow != arch.Next || usesSP(f, code) {
		a.fail(arch.OutOfReach(a.pc(), in.Ref))
		return
	}
	// No instruction with a memory operand uses these without naming them.
	var borrowed reg
	for _, borrowed = range [...]reg{rsi, rdi, rbp} {
		if borrowed != f.reg()&7 && borrowed != f.vvvv(code)&7 {
			break
		}
	}
	a.moveSP(-redZone)
	a.push(borrowed)
	a.constant(borrowed, in.Ref)
	start := len(a.code)
	a.bytes(code...)
	moved := a.code[start:]
	moved[f.modrmAt] = modRM(2, f.reg(), borrowed)
	le.PutUint32(moved[f.modrmAt+1:], 0)
	if f.rex != 0 {
		moved[f.opAt-1] &^= rexB
	} else if f.vex != 0 && f.vex != 0xc5 {
		moved[f.opAt+1] |= 0x20 // B, which is stored inverted
	}
	a.pop(borrowed)
	a.moveSP(redZone)
}

// reg returns the register that ModRM names beside the operand. In a vector
// instruction only its low three bits are right.
func (f *fields) reg() reg { return reg(f.group() | f.rex&rexR<<1) }

// vvvv returns the extra register of a vector instruction, or noReg.
func (f *fields) vvvv(code []byte) reg {
	switch f.vex {
	case 0:
		return noReg
	case 0xc5:
		return reg(^code[f.opAt+1] >> 3 & 15)
	}
	return reg(^code[f.opAt+2] >> 3 & 15)
}

// usesSP reports whether an instruction with an operand relative to %rip may
// also use the stack pointer.
func usesSP(f *fields, code []byte) bool {
	if f.op == 0x8f || f.op == opIndirect && f.group() == groupPush {
		return true
	}
	if f.reg() != rsp && f.vvvv(code) != rsp {
		return false
	}
	// The field may as well mean %xmm4, or extend the opcode.
	in, err := x86asm.Decode(code, 64)
	for _, arg := range in.Args {
		if r, ok := generalReg(arg); ok && r == rsp {
			return true
		}
	}
	return err != nil || in.Op == 0 || in.Len != len(code)
}

// generalReg returns the general register of which arg is all or part.
func generalReg(arg x86asm.Arg) (reg, bool) {
	switch r, _ := arg.(x86asm.Reg); {
	case r < x86asm.AL || r > x86asm.R15:
		return noReg, false
	case r < x86asm.AH:
		return reg(r - x86asm.AL), true
	case r < x86asm.AX: // four high bytes, then the low bytes from %spl on
		return reg(r - x86asm.AH), true
	default:
		return reg(r-x86asm.AX) % 16, true
	}
}
