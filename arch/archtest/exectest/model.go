package exectest

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ktext/ktext/arch"
)

// interpret does to st what an invocation of p must. It knows the operations
// whose results depend on nothing but st.
func (s *suite) interpret(p arch.Program, arg uint32, st *state) {
	var t [arch.Temps]uint64
	for pc := 0; pc < len(p); pc++ {
		op, jump := p[pc], false
		a, b, c, imm := t[op.A], t[op.B], t[op.C], uint64(op.Imm)
		switch op.Code {
		case arch.OpConst:
			t[op.A] = imm
		case arch.OpAdd:
			t[op.A] = b + c
		case arch.OpAddImm:
			t[op.A] = b + imm
		case arch.OpIndex:
			t[op.A] = b + c*8
		case arch.OpSub:
			t[op.A] = b - c
		case arch.OpAnd:
			t[op.A] = b & imm
		case arch.OpShiftLeft:
			t[op.A] = b << imm
		case arch.OpShiftRight:
			t[op.A] = b >> imm
		case arch.OpLoad, arch.OpLoadAcquire:
			t[op.A] = s.load(st.memory().At(b+imm, int(op.Size)))
		case arch.OpStore, arch.OpStoreRelease:
			s.store(st.memory().At(b+imm, int(op.Size)), a)
		case arch.OpGoto:
			jump = true
		case arch.OpIfZero:
			jump = a == 0
		case arch.OpIfEqual:
			jump = a == b
		case arch.OpIfNotEqual:
			jump = a != b
		case arch.OpIfBelow:
			jump = a < b
		case arch.OpArg:
			t[op.A] = uint64(arg)
		case arch.OpGet:
			t[op.A] = st.regs[op.Reg]
		case arch.OpSet:
			st.regs[op.Reg] = a
		case arch.OpReturn:
			return
		}
		if jump {
			pc = slices.IndexFunc(p, func(l arch.Op) bool { return l.Code == arch.OpLabel && l.Label == op.Label })
		}
	}
}

// lowBytes returns the part of a word that holds a value of n bytes.
func (s *suite) lowBytes(word []byte, n int) []byte {
	if s.prober.Info().ByteOrder.Uint16([]byte{0, 1}) == 1 {
		return word[8-n:]
	}
	return word[:n]
}

func (s *suite) load(mem []byte) uint64 {
	word := make([]byte, 8)
	copy(s.lowBytes(word, len(mem)), mem)
	return s.prober.Info().ByteOrder.Uint64(word)
}

func (s *suite) store(mem []byte, v uint64) {
	word := make([]byte, 8)
	s.prober.Info().ByteOrder.PutUint64(word, v)
	copy(mem, s.lowBytes(word, len(mem)))
}

var opNames = map[arch.OpCode]string{
	arch.OpConst: "OpConst A Imm", arch.OpAdd: "OpAdd A B C", arch.OpAddImm: "OpAddImm A B Imm", arch.OpIndex: "OpIndex A B C",
	arch.OpSub: "OpSub A B C", arch.OpAnd: "OpAnd A B Imm", arch.OpShiftLeft: "OpShiftLeft A B Imm", arch.OpShiftRight: "OpShiftRight A B Imm",
	arch.OpHash: "OpHash A B", arch.OpLoad: "OpLoad A B Imm Size", arch.OpStore: "OpStore A B Imm Size", arch.OpFence: "OpFence",
	arch.OpLoadAcquire: "OpLoadAcquire A B Imm Size", arch.OpStoreRelease: "OpStoreRelease A B Imm Size",
	arch.OpLabel: "OpLabel Label", arch.OpGoto: "OpGoto Label", arch.OpIfZero: "OpIfZero A Label", arch.OpIfEqual: "OpIfEqual A B Label",
	arch.OpIfNotEqual: "OpIfNotEqual A B Label", arch.OpIfBelow: "OpIfBelow A B Label",
	arch.OpArg: "OpArg A", arch.OpGet: "OpGet A Reg", arch.OpSet: "OpSet Reg A", arch.OpClock: "OpClock A", arch.OpThread: "OpThread A",
	arch.OpSyscall: "OpSyscall Imm", arch.OpCall: "OpCall A B", arch.OpReturn: "OpReturn", arch.OpReturnTo: "OpReturnTo A", arch.OpChain: "OpChain Imm",
}

func opName(code arch.OpCode) string { return strings.Fields(opNames[code])[0] }

// spell returns a program as text, on one line.
func (s *suite) spell(p arch.Program) string {
	var ops []string
	for _, op := range p {
		fields := strings.Fields(opNames[op.Code])
		for i, field := range fields[1:] {
			fields[i+1] = map[string]string{
				"A": fmt.Sprint("t", op.A), "B": fmt.Sprint("t", op.B), "C": fmt.Sprint("t", op.C), "Imm": fmt.Sprintf("%#x", op.Imm),
				"Size": fmt.Sprint("size=", op.Size), "Label": fmt.Sprint("L", op.Label), "Reg": s.abi.Regs[op.Reg].Names[0],
			}[field]
		}
		ops = append(ops, strings.Join(fields, " "))
	}
	return strings.Join(ops, "; ")
}
