package riscv64

import (
	"fmt"

	"github.com/ktext/ktext/arch"
)

var (
	_ arch.Prober      = Backend{}
	_ arch.ShortJumper = Backend{}
)

// AppendMoved implements [arch.Prober]. A direct branch must stay within 1 MiB
// of its target, since going further would take a register.
func (b Backend) AppendMoved(dst []byte, at uint64, code []byte, in arch.Insn) ([]byte, error) {
	addr := in.Addr
	in, ok := b.Decode(code[:min(len(code), int(in.Len))], addr)
	if !ok {
		return dst, fmt.Errorf("what stands at %#x is no whole instruction, and %w", addr, arch.ErrImmovable)
	}
	code = code[:in.Len]
	if why := whyImmovable(code, in); why != "" {
		return dst, fmt.Errorf("the instruction at %#x %w: %s", addr, arch.ErrImmovable, why)
	}

	a := assembler{at: at}
	major := opcode(uint32(code[0]))
	if major == opAUIPC && !in.Is(arch.Landing) {
		w := le.Uint32(code)
		if in.Len == 4 || rd(jalrOf(code)) != rd(w) {
			a.address(rd(w), addr+uint64(immU(w)))
		}
	}
	switch {
	case in.Is(arch.Conditional):
		a.branchIf(condition(code), in.Target)
	case major == opJAL:
		a.link(rd(le.Uint32(code)), in)
		a.branch(opJAL, fieldJ, in.Target)
	case in.Len == 8 || in.Flow == arch.Call:
		w := jalrOf(code)
		if a.link(rd(w), in); rd(w) == rs1(w) {
			a.branch(opJAL, fieldJ, in.Target)
		} else {
			a.emit(typeI(opJALR, zero, rs1(w), immI(w)))
		}
	case in.Flow == arch.Jump && !in.Is(arch.Indirect):
		a.branch(opJAL, fieldJ, in.Target)
	case len(a.code) == 0:
		a.code = code
	}
	return a.appendTo(dst)
}

// link gives a moved call the return address of the original.
func (a *assembler) link(d reg, in arch.Insn) {
	if d != zero {
		a.address(d, in.End())
	}
}

func whyImmovable(code []byte, in arch.Insn) string {
	switch {
	case in.Flow == arch.Halt:
		return "it traps"
	case in.Is(arch.Reserve | arch.Release):
		return "it is part of an lr/sc sequence"
	case in.Len == 4 && !isStandard(le.Uint32(code)):
		return "it is privileged, reserved or a vendor's own"
	case in.Flow == arch.Call && in.Is(arch.Indirect) && rd(jalrOf(code)) == rs1(jalrOf(code)):
		return "it reads the register in which the return address must be put first"
	}
	return ""
}

// isStandard reports whether w is in a part of the opcode map where only the
// instructions that Decode knows depend on their address.
func isStandard(w uint32) bool {
	switch opcode(w) {
	case 0x0b, 0x2b, 0x5b, 0x6b, 0x7b: // custom and reserved
		return false
	case opBEQ:
		return funct3(w)>>1 != 1
	case opJALR:
		return funct3(w) == 0
	case majorSystem:
		return funct3(w) != 0 || w == ecall
	}
	return true
}

// AppendJump implements [arch.Prober].
func (Backend) AppendJump(dst []byte, at, to uint64) ([]byte, error) {
	w, err := fieldJ.aim(opJAL, at, to)
	if err != nil {
		return dst, err
	}
	return le.AppendUint32(dst, w), nil
}

// ShortJump implements [arch.ShortJumper].
func (Backend) ShortJump() arch.Branch { return arch.Branch{Len: 2, Reach: 1<<11 - 2} }

// AppendShortJump implements [arch.ShortJumper].
func (Backend) AppendShortJump(dst []byte, at, to uint64) ([]byte, error) {
	w, err := fieldCJ.aim(shortJ, at, to)
	if err != nil {
		return dst, err
	}
	return le.AppendUint16(dst, uint16(w)), nil
}

// AppendRedirect implements [arch.Prober]. It may change t1.
func (Backend) AppendRedirect(dst []byte, at uint64, _, to arch.Callee) ([]byte, error) {
	a := assembler{at: at}
	a.leap(to.Addr)
	return a.appendTo(dst)
}
