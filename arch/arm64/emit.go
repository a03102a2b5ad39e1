package arm64

import (
	"fmt"

	"github.com/ktext/ktext/arch"
)

// The frame of an invocation, from the stack pointer up. A routine is entered
// with its argument in x17, and may use x16 freely.
const (
	frameX16  = 0
	frameX17  = 8
	frameLink = 16
	// The red zone is skipped whatever Env says: that costs no instruction.
	frameSize = 32 + redZone
)

// AppendInvoke implements [arch.Emitter].
func (Backend) AppendInvoke(dst []byte, at, routine uint64, arg uint32, _ arch.Env) ([]byte, error) {
	a := assemble(dst, at)
	a.emit(pair(opSTPPre, x16, x17, -frameSize), single(opSTR, lr, sp, frameLink))
	a.constant(x17, uint64(arg))
	a.branch(opBL, imm26, routine)
	return a.finish()
}

// AppendLeave implements [arch.Emitter].
func (Backend) AppendLeave(dst []byte, spDelta int32, _ arch.Env) []byte {
	a := assemble(dst, 0)
	a.emit(single(opLDR, lr, sp, frameLink), pair(opLDPPost, x16, x17, frameSize))
	a.addImm(sp, sp, int64(spDelta))
	return a.code
}

// AppendTest implements [arch.Emitter].
func (Backend) AppendTest(dst []byte, at uint64, code []byte, in arch.Insn, to uint64) ([]byte, error) {
	w := wordAt(arch.Code{Bytes: code}, 0)
	if !isConditional(w) {
		return dst, fmt.Errorf("the instruction at %#x is not a conditional branch", in.Addr)
	}
	a := assemble(dst, at)
	a.branch(w, conditionalField(w), to)
	return a.finish()
}
