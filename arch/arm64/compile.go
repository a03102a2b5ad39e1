package arm64

import (
	"fmt"
	"math/bits"

	"github.com/ktext/ktext/arch"
)

// compiler turns one program into a routine.
type compiler struct {
	assembler
	frame  frame
	env    arch.Env
	labels []int // offsets in the code, or -1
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
	c := compiler{assembler: assemble(nil, at), frame: planFrame(p, env), env: env}
	c.frame.open(&c.assembler)
	for i, op := range p {
		if !c.compile(op) {
			return arch.Routine{}, fmt.Errorf("operation %d of the program is not valid: %+v", i, op)
		}
	}
	for _, g := range c.gotos {
		w, err := g.field.aim(le.Uint32(c.code[g.offset:]), at+uint64(g.offset), at+uint64(c.labels[g.label]))
		c.fail(err)
		le.PutUint32(c.code[g.offset:], w)
	}
	if c.err != nil {
		return arch.Routine{}, c.err
	}
	return arch.Routine{Code: c.code, Labels: c.labels}, nil
}

// compile emits one operation, and reports whether it knows it. Only OpIfBelow
// changes the flags.
func (c *compiler) compile(op arch.Op) bool {
	temp0 := c.frame.temp0
	a, b, third := temp0+reg(op.A), temp0+reg(op.B), temp0+reg(op.C)
	switch op.Code {
	case arch.OpConst:
		c.constant(a, uint64(op.Imm))
	case arch.OpAdd:
		c.emit(threeReg(opADD, a, b, third))
	case arch.OpAddImm:
		c.add(a, b, op.Imm)
	case arch.OpIndex:
		c.emit(threeReg(opADD, a, b, third) | 3<<10)
	case arch.OpSub:
		c.emit(threeReg(opSUB, a, b, third))
	case arch.OpAnd:
		c.and(a, b, uint64(op.Imm))
	case arch.OpShiftLeft:
		c.emit(bitfield(opUBFM, a, b, int(-op.Imm&63), int(63-op.Imm)))
	case arch.OpShiftRight:
		c.emit(bitfield(opUBFM, a, b, int(op.Imm), 63))
	case arch.OpHash:
		// Bits 8 to 23 of b ^ b>>16: with 64 KiB pages the low ones differ little.
		c.emit(threeReg(opEOR, x16, b, b)|1<<22|16<<10, bitfield(opUBFM, a, x16, 8, 23))

	case arch.OpLoad, arch.OpStore:
		c.access(op, a, b)
	case arch.OpLoadAcquire, arch.OpStoreRelease:
		c.orderedAccess(op, a, b)
	case arch.OpFence:
		c.emit(dmbISH)

	case arch.OpLabel:
		for len(c.labels) <= op.Label {
			c.labels = append(c.labels, -1)
		}
		c.labels[op.Label] = len(c.code)
	case arch.OpGoto:
		c.goTo(opB, imm26, op.Label)
	case arch.OpIfZero:
		c.goTo(opCBZ|a, imm19, op.Label)
	case arch.OpIfEqual:
		c.emit(threeReg(opEOR, x16, a, b))
		c.goTo(opCBZ|x16, imm19, op.Label)
	case arch.OpIfNotEqual:
		c.emit(threeReg(opEOR, x16, a, b))
		c.goTo(opCBNZ|x16, imm19, op.Label)
	case arch.OpIfBelow:
		const lower = 3
		c.emit(threeReg(opSUBS, xzr, a, b))
		c.goTo(opBCond|lower, imm19, op.Label)

	case arch.OpArg:
		c.move(a, x17)
	case arch.OpGet:
		c.get(a, reg(op.Reg))
	case arch.OpSet:
		c.set(reg(op.Reg), a)
	case arch.OpClock:
		c.emit(opMRS | sysCNTVCT | a)
	case arch.OpThread:
		if c.env.Kernel {
			c.emit(opMRS | sysSPEL0 | a) // where Linux keeps the current task
		} else {
			c.emit(opMRS | sysTPIDREL0 | a)
		}

	case arch.OpSyscall:
		for i := range reg(4) {
			c.move(x0+i, temp0+i)
		}
		c.constant(x8, uint64(op.Imm))
		if call := func() { c.emit(svc0) }; c.env.NoRedZone {
			call()
		} else {
			c.keepScalable(call)
		}
		c.move(temp0, x0)
	case arch.OpCall:
		c.move(x0, b)
		c.emit(opBLR | a<<5)

	case arch.OpReturn:
		c.frame.close(&c.assembler, false)
		c.emit(opRET | lr<<5)
	case arch.OpReturnTo:
		c.move(lr, a)
		c.frame.close(&c.assembler, true)
		c.emit(opRET | lr<<5)
	case arch.OpChain:
		c.frame.close(&c.assembler, false)
		c.leap(uint64(op.Imm))
	default:
		return false
	}
	return true
}

func (c *compiler) goTo(w uint32, f offsetField, label int) {
	c.gotos = append(c.gotos, jumpToLabel{len(c.code), label, f})
	c.emit(w)
}

// add sets d to n+v. It writes d once, so that a thread that is moved back to
// a label never has half of the sum.
func (c *compiler) add(d, n reg, v int64) {
	if size := max(v, -v); size < 1<<12 || size < 1<<24 && size&0xfff == 0 {
		c.addImm(d, n, v)
		return
	}
	c.constant(x16, uint64(v))
	c.emit(threeReg(opADD, d, n, x16))
}

// bitfield encodes the classes "Bitfield" and "Logical (immediate)".
func bitfield(op uint32, d, n reg, immr, imms int) uint32 {
	return op | 1<<22 | uint32(immr)<<16 | uint32(imms)<<10 | n<<5 | d
}

func (c *compiler) and(d, n reg, mask uint64) {
	// One run of ones, which may wrap around, fits in the instruction.
	if starts := mask &^ bits.RotateLeft64(mask, 1); bits.OnesCount64(starts) == 1 {
		c.emit(bitfield(opAndImm, d, n, -bits.TrailingZeros64(starts)&63, bits.OnesCount64(mask)-1))
		return
	}
	c.constant(x16, mask)
	c.emit(threeReg(opAND, d, n, x16))
}

// accessBits returns the fields that all classes of load and store share.
func accessBits(op arch.Op, t, base reg) uint32 {
	w := uint32(bits.TrailingZeros8(op.Size))<<30 | base<<5 | t
	if op.Code == arch.OpLoad || op.Code == arch.OpLoadAcquire {
		w |= 1 << 22
	}
	return w
}

func (c *compiler) access(op arch.Op, t, base reg) {
	w, size := accessBits(op, t, base), int64(op.Size)
	switch {
	case op.Imm >= 0 && op.Imm%size == 0 && op.Imm/size < 1<<12: // unsigned immediate
		c.emit(0x39000000 | w | uint32(op.Imm/size)<<10)
	case fits(op.Imm, 9): // unscaled immediate
		c.emit(0x38000000 | w | uint32(op.Imm)&0x1ff<<12)
	default: // register offset
		c.constant(x16, uint64(op.Imm))
		c.emit(0x38206800 | w | x16<<16)
	}
}

// orderedAccess emits ldar or stlr, which take no offset. Each pairs with the
// other, as the tracer's sync/atomic stores and loads are compiled.
func (c *compiler) orderedAccess(op arch.Op, t, base reg) {
	if op.Imm != 0 {
		c.add(x16, base, op.Imm)
		base = x16
	}
	c.emit(0x089ffc00 | accessBits(op, t, base))
}

func (c *compiler) get(d, r reg) {
	if off, saved := c.frame.slot(r); saved {
		c.emit(single(opLDR, d, sp, off))
	} else if r == sp {
		c.addImm(d, sp, int64(c.frame.size()+frameSize))
	} else {
		c.move(d, r)
	}
}

func (c *compiler) set(r, s reg) {
	if r == regFlags {
		c.and(x16, s, 0xf<<28)
		s = x16
	}
	if off, saved := c.frame.slot(r); saved {
		c.emit(single(opSTR, s, sp, off))
	} else {
		c.move(r, s)
	}
}
