package kprobes

import (
	"cmp"
	"encoding/binary"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/internal/detour"
	"github.com/ktext/ktext/target"
)

// maxValues is the most values of one probe, as in Linux.
const maxValues = 128

// maxSlot bounds the stack slots that a value may name, as in Linux.
const maxSlot = 2048

// Value is something that a probe can test or record without leaving the
// target. It follows no pointer, since a bad one would fault there: a handler
// reads memory instead.
type Value struct {
	kind valueKind
	n    uint64
	name string
}

type valueKind uint8

const (
	constValue valueKind = iota
	argValue
	regValue
	stackValue
)

// Const is a constant.
func Const(v uint64) Value { return Value{kind: constValue, n: v} }

// Arg is integer argument i, from 0, at a function's entry.
func Arg(i int) Value { return Value{kind: argValue, n: uint64(i)} }

// Reg is a register other than the PC, by any of its names.
func Reg(name string) Value { return Value{kind: regValue, name: name} }

// Stack is the ith 64-bit word from the stack pointer up. Reading it takes a
// handler, since the stack may end before it.
func Stack(i int) Value { return Value{kind: stackValue, n: uint64(i)} }

// Condition holds if Value compares with Operand as Op says.
type Condition struct {
	Value   Value
	Op      Op
	Operand uint64
	// Bits, unless zero, is how many of the low bits count, and Signed says
	// that the highest of them is a sign.
	Bits   uint8
	Signed bool
}

// Op is a comparison.
type Op uint8

// The comparisons.
const (
	Equal          = Op(detour.Equal)
	NotEqual       = Op(detour.NotEqual)
	Less           = Op(detour.Less)
	LessOrEqual    = Op(detour.LessOrEqual)
	Greater        = Op(detour.Greater)
	GreaterOrEqual = Op(detour.GreaterOrEqual)
)

// Holds reports whether the condition holds when its value is v.
func (c Condition) Holds(v uint64) bool {
	shift := (64 - c.Bits) % 64
	order := cmp.Compare(v<<shift, c.Operand<<shift)
	if c.Signed {
		order = cmp.Compare(int64(v<<shift), int64(c.Operand<<shift))
	}
	return [...]bool{order == 0, order != 0, order < 0, order <= 0, order > 0, order >= 0}[c.Op]
}

// convention is how the functions of one language are called.
type convention struct {
	abi    *arch.ABI
	order  binary.ByteOrder
	args   []arch.Reg
	result arch.Reg
	// stackArgs is how far above the stack pointer the other arguments start.
	stackArgs int
	// pushed is how many bytes a call pushes.
	pushed uint64
	// moves is set if stacks move, as Go's do.
	moves bool
	// local is set if the target's threads are this machine's.
	local bool
}

func conventions(t target.Target) (c, golang convention) {
	p := t.Backend().(arch.Prober)
	abi := p.ABI()
	c = convention{abi: abi, order: p.Info().ByteOrder, args: abi.Args, result: abi.Result, stackArgs: abi.StackArgs, local: t.Caps().Follows}
	if abi.Link == arch.NoReg {
		c.pushed = 8
	}
	if golang = c; len(abi.GoArgs) > 0 {
		golang.args, golang.result, golang.moves = abi.GoArgs, abi.GoArgs[0], true
		// Go's frames start with a return address, and with a TOC have three more
		// words ("Stack layout" in its internal ABI).
		if golang.stackArgs = 8; abi.TOC != arch.NoReg {
			golang.stackArgs = 32
		}
	}
	return c, golang
}

func (s *Session) convention(at spot) *convention {
	if at.fn >= 0 && at.function().Traits&(target.Go|target.GoAsm) == target.Go {
		return &s.golang
	}
	return &s.c
}

// stackArg returns the offset from the stack pointer of an argument in memory.
func (c *convention) stackArg(i int) int { return c.stackArgs + 8*(i-len(c.args)) }

func (c *convention) value(v Value) (detour.Value, error) {
	switch {
	case v.kind == constValue:
		return detour.Value{Reg: arch.NoReg, Const: v.n}, nil
	case v.kind == regValue:
		reg, ok := c.abi.Reg(v.name)
		if !ok || reg == c.abi.PC {
			return detour.Value{}, invalid("%q is not a register that can be recorded", v.name)
		}
		return detour.Value{Reg: reg}, nil
	case v.n > maxSlot:
		return detour.Value{}, invalid("an argument or stack slot must be from 0 to %d", maxSlot)
	case v.kind == stackValue:
		return detour.Value{Reg: c.abi.SP, Loads: []int32{8 * int32(v.n)}}, nil
	case int(v.n) < len(c.args):
		return detour.Value{Reg: c.args[v.n]}, nil
	}
	return detour.Value{Reg: c.abi.SP, Loads: []int32{int32(c.stackArg(int(v.n)))}}, nil
}

func (c *convention) values(from []Value) (values []detour.Value, err error) {
	for _, v := range from {
		value, err := c.value(v)
		if err != nil {
			return nil, err
		}
		values = append(values, value)
	}
	return values, nil
}

func (c *convention) tests(from []Condition) (tests []detour.Test, err error) {
	for _, cond := range from {
		value, err := c.value(cond.Value)
		if err != nil {
			return nil, err
		}
		if cond.Bits > 64 || cond.Op > GreaterOrEqual {
			return nil, invalid("a condition has more than 64 bits, or an unknown operator")
		}
		tests = append(tests, detour.Test{Value: value, Bits: cond.Bits, Signed: cond.Signed, Op: detour.Comparison(cond.Op), Operand: cond.Operand})
	}
	return tests, nil
}

// readsMemory reports whether a probe's values could fault in the target.
func readsMemory(tests []detour.Test, values []detour.Value) bool {
	reads := false
	for _, t := range tests {
		reads = reads || len(t.Value.Loads) > 0
	}
	for _, v := range values {
		reads = reads || len(v.Loads) > 0
	}
	return reads
}

// eval does in Go what a routine does in the target. Unreadable memory is zero.
func (h Hit) eval(v detour.Value) uint64 {
	n := v.Const
	if v.Reg != arch.NoReg {
		n = h.raw.Regs[v.Reg]
	}
	for _, off := range v.Loads {
		n, _ = h.Word(n + uint64(off))
	}
	return n
}

func (h Hit) fails(t detour.Test) bool {
	return !Condition{Op: Op(t.Op), Operand: t.Operand, Bits: t.Bits, Signed: t.Signed}.Holds(h.eval(t.Value))
}
