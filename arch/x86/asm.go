package x86

import "github.com/ktext/ktext/arch"

// reg is a general register, numbered as in instructions.
type reg uint8

const (
	rax reg = iota
	rcx
	rdx
	rbx
	rsp
	rbp
	rsi
	rdi
	r8
	r9
	r10
	r11
	r12
	r13
	r14
	r15
	noReg
)

// address is the operand disp(base, index, 1<<scale).
type address struct {
	base, index reg
	scale       byte
	disp        int32
}

func (r reg) plus(disp int32) address { return address{base: r, index: noReg, disp: disp} }

// Opcodes, numbered as in [fields], and instructions without operands.
const (
	opStore    = 0x89
	opLoad     = 0x8b
	opLea      = 0x8d
	opJumpIf8  = 0x70  // plus a condition
	opJumpIf   = 0x180 // plus a condition
	opJumpRCXZ = 0xe3

	pushFlags = "\x9c"
	popFlags  = "\x9d"
	ret       = "\xc3"
)

// Conditions. The opposite of each differs in the lowest bit.
const (
	ifBelow    = 2
	ifEqual    = 4
	ifNotEqual = 5
)

// The REX prefixes that choose an operand's width.
const (
	w32 = 0
	w64 = rex | rexW
)

// asm appends instructions (SDM volume 2, chapter 2). None of its named ones
// changes a flag. It keeps the first error.
type asm struct {
	code  []byte
	start int    // of what it has added
	at    uint64 // the address of code[start]
	err   error
}

func newAsm(dst []byte, at uint64) asm { return asm{code: dst, start: len(dst), at: at} }

// finish returns the code, or after an error what there was before.
func (a *asm) finish() ([]byte, error) {
	if a.err != nil {
		return a.code[:a.start], a.err
	}
	return a.code, nil
}

func (a *asm) fail(err error) {
	if a.err == nil {
		a.err = err
	}
}

func (a *asm) pc() uint64 { return a.at + uint64(len(a.code)-a.start) }

func (a *asm) raw(bytes string) { a.code = append(a.code, bytes...) }

func (a *asm) bytes(bytes ...byte) { a.code = append(a.code, bytes...) }

func (a *asm) imm32(v uint32) { a.code = le.AppendUint32(a.code, v) }

// opcode adds op, after a REX prefix if that has any bit set.
func (a *asm) opcode(prefix byte, op uint16) {
	if prefix != 0 {
		a.bytes(rex | prefix)
	}
	a.raw([...]string{"", "\x0f", "\x0f\x38"}[op>>8])
	a.bytes(byte(op))
}

// extension returns bit if r is one of the upper eight registers.
func (r reg) extension(bit byte) byte { return byte(r) >> 3 & 1 * bit }

func modRM(mod byte, r, rm reg) byte { return mod<<6 | byte(r&7)<<3 | byte(rm&7) }

// regs adds an instruction with two register operands.
func (a *asm) regs(width byte, op uint16, r, rm reg) {
	a.opcode(width|r.extension(rexR)|rm.extension(rexB), op)
	a.bytes(modRM(3, r, rm))
}

// mem adds an instruction with a register and a memory operand.
func (a *asm) mem(width byte, op uint16, r reg, m address) {
	a.opcode(width|r.extension(rexR)|m.index.extension(rexX)|m.base.extension(rexB), op)
	var mod byte
	base := m.base
	switch {
	case base == noReg:
		base = rbp // which with mod 0 means a displacement alone
	case m.disp != int32(int8(m.disp)):
		mod = 2
	case m.disp != 0 || base&7 == rbp:
		mod = 1
	}
	switch {
	case m.index != noReg:
		a.bytes(modRM(mod, r, rsp), modRM(m.scale, m.index, base))
	case base&7 == rsp || m.base == noReg:
		a.bytes(modRM(mod, r, rsp), modRM(0, rsp, base))
	default:
		a.bytes(modRM(mod, r, base))
	}
	if mod == 1 {
		a.bytes(byte(m.disp))
	} else if mod == 2 || m.base == noReg {
		a.imm32(uint32(m.disp))
	}
}

func (a *asm) push(r reg) { a.opcode(r.extension(rexB), 0x50+uint16(r&7)) }

func (a *asm) pop(r reg) { a.opcode(r.extension(rexB), 0x58+uint16(r&7)) }

func (a *asm) load(r reg, m address) { a.mem(w64, opLoad, r, m) }

func (a *asm) store(m address, r reg) { a.mem(w64, opStore, r, m) }

func (a *asm) move(to, from reg) {
	if to != from {
		a.regs(w64, opLoad, to, from)
	}
}

// moveSP adds delta to the stack pointer.
func (a *asm) moveSP(delta int32) {
	if delta != 0 {
		a.mem(w64, opLea, rsp, rsp.plus(delta))
	}
}

func (a *asm) constant(r reg, v uint64) {
	switch v {
	case uint64(uint32(v)):
		a.opcode(r.extension(rexB), 0xb8+uint16(r&7))
		a.imm32(uint32(v))
	case uint64(int32(v)):
		a.regs(w64, 0xc7, 0, r)
		a.imm32(uint32(v))
	default:
		a.opcode(w64|r.extension(rexB), 0xb8+uint16(r&7))
		a.code = le.AppendUint64(a.code, v)
	}
}

// branch adds a call or jump with a 32-bit displacement.
func (a *asm) branch(op uint16, to uint64) {
	a.opcode(0, op)
	d, ok := rel32(a.pc()+4, to)
	if !ok {
		a.fail(arch.OutOfReach(a.pc(), to))
	}
	a.imm32(d)
}

// jump8 adds a short forward jump, to where its result is given to land8.
func (a *asm) jump8(op byte) int {
	a.bytes(op, 0)
	return len(a.code)
}

func (a *asm) land8(jump int) { a.code[jump-1] = byte(len(a.code) - jump) }
