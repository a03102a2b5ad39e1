package riscv64

import (
	"fmt"

	"github.com/ktext/ktext/arch"
)

var _ arch.Emitter = Backend{}

// invokerSaves is the frame of an invocation, from the stack pointer up. A
// routine is entered with its argument in t2, and may use t1 freely.
var invokerSaves = []reg{ra, t1, t2}

// frameSize keeps the stack aligned. There is no red zone to skip.
func frameSize(slots int) int64 { return int64(8*slots+15) &^ 15 }

func (a *assembler) save(regs []reg) {
	for i, r := range regs {
		a.emit(typeS(opSD, r, sp, int64(8*i)))
	}
}

func (a *assembler) restore(regs []reg) {
	for i, r := range regs {
		a.emit(typeI(opLD, r, sp, int64(8*i)))
	}
}

// AppendInvoke implements [arch.Emitter].
func (Backend) AppendInvoke(dst []byte, at, routine uint64, arg uint32, _ arch.Env) ([]byte, error) {
	a := assembler{at: at}
	a.addImm(sp, sp, -frameSize(len(invokerSaves)))
	a.save(invokerSaves)
	a.constant(t2, int64(arg))
	a.branch(opJAL|ra<<7, fieldJ, routine)
	return a.appendTo(dst)
}

// AppendLeave implements [arch.Emitter]. With no register to spare, it takes an
// instruction for each 2 KiB of spDelta.
func (Backend) AppendLeave(dst []byte, spDelta int32, _ arch.Env) []byte {
	a := assembler{code: dst}
	a.restore(invokerSaves)
	for rest := frameSize(len(invokerSaves)) + int64(spDelta); rest != 0; {
		step := max(-2048, min(rest, 2032))
		a.addImm(sp, sp, step)
		rest -= step
	}
	return a.code
}

// AppendTest implements [arch.Emitter].
func (b Backend) AppendTest(dst []byte, at uint64, code []byte, in arch.Insn, to uint64) ([]byte, error) {
	if again, _ := b.Decode(code, in.Addr); !again.Is(arch.Conditional) {
		return dst, fmt.Errorf("the instruction at %#x is not a conditional branch", in.Addr)
	}
	a := assembler{at: at}
	a.branch(condition(code), fieldB, to)
	return a.appendTo(dst)
}
