package arch

import (
	"errors"
	"fmt"
	"math/bits"
)

// maxLabels bounds a label's number, far above what any program uses.
const maxLabels = 1 << 16

// Check returns the first rule of [Program] and [Op] that p breaks, or nil. An
// [Emitter] that calls it need not doubt any operand.
func (p Program) Check(abi *ABI) error {
	if n := len(p); n == 0 || p[n-1].Code != OpGoto && p[n-1].Code < OpReturn {
		return errors.New("the program runs past its end")
	}
	marked := map[int]bool{}
	for i, op := range p {
		if !op.isWellFormed(abi) || op.Code == OpLabel && marked[op.Label] {
			return fmt.Errorf("operation %d of the program is not valid: %+v", i, op)
		}
		if op.Code == OpLabel {
			marked[op.Label] = true
		}
	}
	for _, op := range p {
		if OpGoto <= op.Code && op.Code <= OpIfBelow && !marked[op.Label] {
			return fmt.Errorf("the program lacks label %d", op.Label)
		}
	}
	return nil
}

func (op Op) isWellFormed(abi *ABI) bool {
	if op.Code > OpChain || max(op.A, op.B, op.C) >= Temps || op.Label < 0 || op.Label >= maxLabels {
		return false
	}
	small := op.Imm == int64(int32(op.Imm))
	switch op.Code {
	case OpConst, OpAnd, OpChain:
		return true
	case OpShiftLeft, OpShiftRight:
		return uint64(op.Imm) < 64
	case OpLoad, OpStore, OpLoadAcquire, OpStoreRelease:
		return bits.OnesCount8(op.Size) == 1 && op.Size <= 8 && small
	case OpGet, OpSet:
		return int(op.Reg) < len(abi.Regs) && op.Reg != abi.PC && (op.Code == OpGet || op.Reg != abi.SP)
	default:
		return small
	}
}
