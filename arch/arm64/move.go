package arm64

import (
	"fmt"

	"github.com/ktext/ktext/arch"
)

// AppendMoved implements [arch.Prober]. Addresses and literals may be at any
// distance. A direct branch must stay within 128 MiB of its target, since
// going further would take a register.
func (b Backend) AppendMoved(dst []byte, at uint64, code []byte, in arch.Insn) ([]byte, error) {
	addr := in.Addr
	in, ok := b.Decode(code, addr)
	if !ok {
		return dst, fmt.Errorf("what stands at %#x is no whole instruction, and %w", addr, arch.ErrImmovable)
	}
	w := le.Uint32(code)
	if why := whyImmovable(code, in); why != "" {
		text, _ := b.Disassemble(code, addr)
		return dst, fmt.Errorf("%s at %#x %w: %s", text, addr, arch.ErrImmovable, why)
	}

	a := assemble(dst, at)
	switch {
	case in.Flow == arch.Call && !isBL(w) && (rn(w) == lr || isAuthenticated(w) && rd(w) == lr):
		return dst, fmt.Errorf("it reads x30, where the return address must be put first, so a copy is %w", arch.ErrReach)
	case in.Flow == arch.Call:
		a.address(lr, in.End())
		switch {
		case isBL(w):
			a.branch(opB, imm26, in.Target)
		case isAuthenticated(w):
			// blraa becomes braa. From a page that BTI does not guard, as
			// borrowed memory is, that lands wherever a call may.
			a.emit(w &^ (1 << 21))
		default:
			a.emit(unguardedBranch(rn(w)))
		}
	case in.Is(arch.Conditional):
		if f := conditionalField(w); f.reaches(a.pc, in.Target) {
			a.branch(w, f, in.Target)
		} else {
			a.branch(inverted(w), f, a.pc+8)
			a.branch(opB, imm26, in.Target)
		}
	case in.Flow == arch.Jump && !in.Is(arch.Indirect):
		a.branch(opB, imm26, in.Target)
	case isADR(w) && rd(w) == xzr:
		a.emit(nop)
	case isADR(w):
		a.address(rd(w), in.Ref)
	case isLiteral(w):
		a.loadLiteral(w, in.Ref)
	default:
		a.emit(w)
	}
	return a.finish()
}

func whyImmovable(code []byte, in arch.Insn) string {
	w := le.Uint32(code)
	switch {
	case in.Flow == arch.Halt:
		return "it traps, or returns from an exception"
	case !isUnderstood(code):
		return "it is not understood"
	case in.Is(arch.Reserve | arch.Release):
		return "it is part of an exclusive sequence"
	case w>>24 == 0xd4 && !in.Is(arch.SystemCall):
		return "it calls a hypervisor, firmware or a debugger"
	}
	return ""
}

// isAuthenticated reports whether a branch to a register checks its signature.
func isAuthenticated(w uint32) bool { return w&(1<<11) != 0 }

// literalLoads gives, for the opc and V fields of a literal load, the load
// that does the same through a base register.
var literalLoads = [8]uint32{
	0xb9400000, 0xbd400000, // w, s
	0xf9400000, 0xfd400000, // x, d
	0xb9800000, 0x3dc00000, // ldrsw, q
}

// loadLiteral does what the literal load w does, with its literal at addr.
func (a *assembler) loadLiteral(w uint32, addr uint64) {
	vector := w >> 26 & 1
	load, t := literalLoads[w>>30<<1|vector], rd(w)
	switch {
	case imm19.reaches(a.pc, addr):
		a.branch(w, imm19, addr)
	case load == 0: // prfm is only a hint
		a.emit(nop)
	case vector == 0 && t != xzr:
		a.address(t, addr)
		a.emit(load | t<<5 | t)
	default:
		const room = redZone + 16
		a.emit(pair(opSTPPre, x16, x17, -room))
		a.address(x16, addr)
		a.emit(load|x16<<5|t, pair(opLDPPost, x16, x17, room))
	}
}

// AppendJump implements [arch.Prober].
func (Backend) AppendJump(dst []byte, at, to uint64) ([]byte, error) {
	a := assemble(dst, at)
	a.branch(opB, imm26, to)
	return a.finish()
}

// AppendRedirect implements [arch.Prober]. It may change x16.
func (Backend) AppendRedirect(dst []byte, at uint64, _, to arch.Callee) ([]byte, error) {
	a := assemble(dst, at)
	a.leap(to.Addr)
	return a.finish()
}
