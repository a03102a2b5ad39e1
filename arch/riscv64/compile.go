package riscv64

import (
	"errors"
	"fmt"
	"math/bits"
	"slices"

	"github.com/ktext/ktext/arch"
)

const (
	fenceAll     = 0x0330000f // fence rw, rw
	fenceAcquire = 0x0230000f // fence r, rw
	fenceRelease = 0x0310000f // fence rw, w
	opRDTIME     = 0xc0102073
	maskSIE      = 0x10017073 | t1<<7  // csrrci t1, sstatus, 2
	unmaskSIE    = 0x10002073 | t1<<15 // csrs sstatus, t1
)

// compiler turns one program into a routine. Temporaries are s2 and up. The
// stack pointer stays put from the first operation to the last, so that a thread
// can be moved back to a label.
type compiler struct {
	assembler
	// saved lists the registers in the routine's own frame. One more slot holds
	// a kernel's sstatus.
	saved  []reg
	kernel bool
	// wide is set if conditional branches may not reach their labels.
	wide   bool
	labels map[int]int
	gotos  []jumpToLabel
}

// jumpToLabel is a branch that is aimed once all labels are known.
type jumpToLabel struct {
	offset, label int
	field         offsetField
}

// Compile implements [arch.Emitter].
func (Backend) Compile(at uint64, p arch.Program, env arch.Env) (arch.Routine, error) {
	if err := p.Check(&abi); err != nil {
		return arch.Routine{}, err
	}
	r, err := compile(at, p, env, false)
	if errors.Is(err, arch.ErrReach) {
		return compile(at, p, env, true)
	}
	return r, err
}

func compile(at uint64, p arch.Program, env arch.Env, wide bool) (arch.Routine, error) {
	c := compiler{assembler: assembler{at: at}, saved: changedBy(p), kernel: env.Kernel, wide: wide, labels: map[int]int{}}
	c.open()
	for _, op := range p {
		c.compile(op)
	}
	for _, g := range c.gotos {
		w, err := g.field.aim(le.Uint32(c.code[g.offset:]), at+uint64(g.offset), at+uint64(c.labels[g.label]))
		c.fail(err)
		le.PutUint32(c.code[g.offset:], w)
	}
	var r arch.Routine
	for label, offset := range c.labels {
		r.Labels = append(r.Labels, make([]int, max(0, label+1-len(r.Labels)))...)
		r.Labels[label] = offset
	}
	var err error
	r.Code, err = c.appendTo(nil)
	return r, err
}

// changedBy returns the registers that the routine of p must save.
func changedBy(p arch.Program) (regs []reg) {
	for _, op := range p {
		regs = append(regs, s2+reg(op.A), s2+reg(op.B), s2+reg(op.C))
		if op.Code == arch.OpCall {
			regs = append(regs, ra, a0)
		}
		if op.Code == arch.OpSyscall {
			regs = append(regs, a0, a0+1, a0+2, a0+3, a7, s2)
		}
	}
	slices.Sort(regs)
	return slices.Compact(regs)
}

func (c *compiler) size() int64 { return frameSize(len(c.saved) + 1) }

func (c *compiler) open() {
	c.addImm(sp, sp, -c.size())
	c.save(c.saved)
	if c.kernel {
		c.emit(maskSIE, typeS(opSD, t1, sp, c.size()-8))
	}
}

// leave undoes open, and returns to the address in back unless that is zero.
func (c *compiler) leave(back reg) {
	if c.kernel {
		c.emit(typeI(opLD, t1, sp, c.size()-8), typeI(opANDI, t1, t1, 2), unmaskSIE)
	}
	if back != ra && back != zero {
		c.addImm(t1, back, 0)
		back = t1
	}
	c.restore(c.saved)
	c.addImm(sp, sp, c.size())
	if back != zero {
		c.emit(typeI(opJALR, zero, back, 0))
	}
}

// slot returns where the probed code's value of r is kept, unless in r itself.
func (c *compiler) slot(r reg) (int64, bool) {
	if i := slices.Index(invokerSaves, r); i >= 0 {
		return c.size() + int64(8*i), true
	}
	i := slices.Index(c.saved, r)
	return int64(8 * i), i >= 0
}

func (c *compiler) compile(op arch.Op) {
	a, b, third := s2+reg(op.A), s2+reg(op.B), s2+reg(op.C)
	switch op.Code {
	case arch.OpConst:
		c.setWhole(a, op.Imm)
	case arch.OpAdd:
		c.emit(typeR(opADD, a, b, third))
	case arch.OpAddImm:
		c.withImm(opADDI, opADD, a, b, op.Imm)
	case arch.OpIndex:
		c.emit(typeI(opSLLI, t1, third, 3), typeR(opADD, a, b, t1))
	case arch.OpSub:
		c.emit(typeR(opSUB, a, b, third))
	case arch.OpAnd:
		c.withImm(opANDI, opAND, a, b, op.Imm)
	case arch.OpShiftLeft:
		c.emit(typeI(opSLLI, a, b, op.Imm))
	case arch.OpShiftRight:
		c.emit(typeI(opSRLI, a, b, op.Imm))
	case arch.OpHash: // bits 8 to 23 of b ^ b>>16
		c.emit(typeI(opSRLI, t1, b, 16), typeR(opXOR, t1, t1, b), typeI(opSLLI, t1, t1, 40), typeI(opSRLI, a, t1, 48))

	case arch.OpLoad, arch.OpLoadAcquire, arch.OpStore, arch.OpStoreRelease:
		c.access(op, a, b)
	case arch.OpFence:
		c.emit(fenceAll)

	case arch.OpLabel:
		c.labels[op.Label] = len(c.code)
	case arch.OpGoto:
		c.goTo(opJAL, fieldJ, op.Label)
	case arch.OpIfZero:
		c.goIf(opBEQ, a, zero, op.Label)
	case arch.OpIfEqual:
		c.goIf(opBEQ, a, b, op.Label)
	case arch.OpIfNotEqual:
		c.goIf(opBNE, a, b, op.Label)
	case arch.OpIfBelow:
		c.goIf(opBLTU, a, b, op.Label)

	case arch.OpArg:
		c.addImm(a, t2, 0)
	case arch.OpGet:
		c.get(a, reg(op.Reg))
	case arch.OpSet:
		c.set(reg(op.Reg), a)
	case arch.OpClock:
		c.emit(opRDTIME | a<<7)
	case arch.OpThread: // Linux keeps the current task in tp too
		c.addImm(a, tp, 0)

	case arch.OpSyscall: // qemu-user keeps the vector registers here; Linux would not
		for i := range reg(4) {
			c.addImm(a0+i, s2+i, 0)
		}
		c.constant(a7, op.Imm)
		c.emit(ecall)
		c.addImm(s2, a0, 0)
	case arch.OpCall:
		c.addImm(a0, b, 0)
		c.emit(typeI(opJALR, ra, a, 0))

	case arch.OpReturn:
		c.leave(ra)
	case arch.OpReturnTo:
		c.leave(a)
	case arch.OpChain:
		c.leave(zero)
		c.leap(uint64(op.Imm))
	default:
		c.fail(fmt.Errorf("operation %d is not known: %w", op.Code, errors.ErrUnsupported))
	}
}

// setWhole writes d once, so that a thread that is moved back to a label never
// has half of v.
func (c *compiler) setWhole(d reg, v int64) { c.withImm(opADDI, opADD, d, zero, v) }

// withImm emits an operation of s and v, in the form that can hold v.
func (c *compiler) withImm(immediate, register uint32, d, s reg, v int64) {
	if fits(v, 12) {
		c.emit(typeI(immediate, d, s, v))
		return
	}
	c.constant(t1, v)
	c.emit(typeR(register, d, s, t1))
}

func (c *compiler) access(op arch.Op, r, base reg) {
	offset, width := op.Imm, uint32(bits.TrailingZeros8(op.Size))<<12
	if !fits(offset, 12) {
		c.withImm(opADDI, opADD, t1, base, offset)
		base, offset = t1, 0
	}
	if op.Code == arch.OpStoreRelease {
		c.emit(fenceRelease)
	}
	if op.Code == arch.OpStore || op.Code == arch.OpStoreRelease {
		c.emit(typeS(opStore|width, r, base, offset))
		return
	}
	if op.Size < 8 {
		width |= 4 << 12 // unsigned
	}
	c.emit(typeI(opLoad|width, r, base, offset))
	if op.Code == arch.OpLoadAcquire {
		c.emit(fenceAcquire)
	}
}

func (c *compiler) goTo(w uint32, f offsetField, label int) {
	c.gotos = append(c.gotos, jumpToLabel{len(c.code), label, f})
	c.emit(w)
}

func (c *compiler) goIf(op uint32, x, y reg, label int) {
	w := typeR(op, zero, x, y)
	if !c.wide {
		c.goTo(w, fieldB, label)
		return
	}
	c.branch(w^invert, fieldB, c.pc()+8)
	c.goTo(opJAL, fieldJ, label)
}

func (c *compiler) get(d, r reg) {
	if offset, saved := c.slot(r); saved {
		c.emit(typeI(opLD, d, sp, offset))
	} else if r == sp {
		c.addImm(d, sp, c.size()+frameSize(len(invokerSaves)))
	} else {
		c.addImm(d, r, 0)
	}
}

func (c *compiler) set(r, s reg) {
	if offset, saved := c.slot(r); saved {
		c.emit(typeS(opSD, s, sp, offset))
	} else {
		c.addImm(r, s, 0)
	}
}
