package agent

import "github.com/ktext/ktext/arch"

// Value is a register or constant, followed by loads. The loads run in the
// target, so they must be ones that cannot fault, such as of stack slots.
type Value struct {
	// Reg is not the PC. If it is arch.NoReg, the value starts as Const.
	Reg   arch.Reg
	Const uint64
	// Each load adds its offset to the value and reads 64 bits there. A null
	// pointer is not followed, and gives zero.
	Loads []int32
}

// Test holds if the low Bits bits of a value, taken as signed or not, compare
// with Operand as Op says. An action runs when all of its tests hold.
type Test struct {
	Value   Value
	Bits    uint8
	Signed  bool
	Op      Comparison
	Operand uint64
}

// Comparison is the operator of a [Test].
type Comparison uint8

// The comparisons.
const (
	Equal Comparison = iota
	NotEqual
	Less
	LessOrEqual
	Greater
	GreaterOrEqual
)

// value puts v in t.
func (b *builder) value(t arch.Temp, v Value) {
	if v.Reg == arch.NoReg {
		b.constant(t, v.Const)
	} else {
		b.add(arch.Op{Code: arch.OpGet, A: t, Reg: v.Reg})
	}
	for _, off := range v.Loads {
		null := b.label()
		b.ifZero(t, null)
		b.load(t, t, int(off))
		b.place(null)
	}
}

// require goes to otherwise unless every test holds. It uses t0 and t1.
func (b *builder) require(tests []Test, otherwise label) {
	for _, test := range tests {
		// With the bits at the top, and the sign flipped, every comparison is
		// an unsigned one of 64 bits.
		b.value(t0, test.Value)
		shift := (64 - test.Bits) % 64
		operand := test.Operand << shift
		if shift != 0 {
			b.imm(arch.OpShiftLeft, t0, t0, int(shift))
		}
		if test.Signed {
			b.constant(t1, 1<<63)
			b.sum(t0, t0, t1)
			operand += 1 << 63
		}
		b.constant(t1, operand)
		holds := b.label()
		switch test.Op {
		case Equal:
			b.branch(arch.OpIfNotEqual, t0, t1, otherwise)
		case NotEqual:
			b.branch(arch.OpIfEqual, t0, t1, otherwise)
		case Less:
			b.branch(arch.OpIfBelow, t0, t1, holds)
			b.jump(otherwise)
		case LessOrEqual:
			b.branch(arch.OpIfBelow, t1, t0, otherwise)
		case Greater:
			b.branch(arch.OpIfBelow, t1, t0, holds)
			b.jump(otherwise)
		case GreaterOrEqual:
			b.branch(arch.OpIfBelow, t0, t1, otherwise)
		}
		b.place(holds)
	}
}
