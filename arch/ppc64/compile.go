package ppc64

import (
	"math/bits"

	"github.com/ktext/ktext/arch"
)

type compiler struct {
	asm
	saves
	env    arch.Env
	labels []int
	jumps  []pendingJump
}

type pendingJump struct{ from, label int }

// Compile implements [arch.Emitter]. A routine saves only what it uses. Its
// operations leave XER alone, and only comparisons touch CR.
func (b *Backend) Compile(at uint64, p arch.Program, env arch.Env) (arch.Routine, error) {
	if err := p.Check(b.ABI()); err != nil {
		return arch.Routine{}, err
	}
	c := compiler{asm: b.assemble(nil, at), env: env}
	c.offset[r0], c.offset[regLR] = frameR0, frameLR
	if env.Kernel {
		c.add(savedMSR)
	}
	for _, op := range p {
		c.plan(op)
	}
	c.save()
	for _, op := range p {
		c.compile(op)
	}
	for _, j := range c.jumps {
		c.link(j.from, c.labels[j.label])
	}
	code, err := c.done()
	return arch.Routine{Code: code, Labels: c.labels}, err
}

// plan notes what op changes.
func (c *compiler) plan(op arch.Op) {
	switch op.Code {
	case arch.OpConst, arch.OpAdd, arch.OpAddImm, arch.OpIndex, arch.OpSub, arch.OpAnd, arch.OpHash, arch.OpShiftLeft,
		arch.OpShiftRight, arch.OpLoad, arch.OpLoadAcquire, arch.OpArg, arch.OpGet, arch.OpClock, arch.OpThread:
		c.addTemps(op.A)
	case arch.OpIfZero, arch.OpIfEqual, arch.OpIfNotEqual, arch.OpIfBelow:
		c.add(regCR)
	case arch.OpSet:
		c.add(op.Reg)
		c.wholeCR = c.wholeCR || op.Reg == regCR
	case arch.OpSyscall:
		c.wholeCR = true
		c.addTemps(0)
		c.add(3, 4, 5, 6, 7, 8, 9, 10, 11, 12, regCTR, regCR, regXER, savedReturn)
	case arch.OpCall:
		c.add(3, savedReturn)
	}
}

func (c *compiler) compile(op arch.Op) {
	a, b := temp(op.A), temp(op.B)
	switch op.Code {
	case arch.OpConst:
		c.constant(a, uint64(op.Imm))
	case arch.OpAdd:
		c.emit(add(a, b, temp(op.C)))
	case arch.OpAddImm:
		c.addOffset(a, b, op.Imm, r0)
	case arch.OpIndex:
		c.emit(sldi(r0, temp(op.C), 3), add(a, b, r0))
	case arch.OpSub:
		c.emit(sub(a, b, temp(op.C)))
	case arch.OpAnd:
		c.and(a, b, uint64(op.Imm))
	case arch.OpShiftLeft:
		c.emit(sldi(a, b, int(op.Imm)))
	case arch.OpShiftRight:
		c.emit(rldicl(a, b, int(64-op.Imm)%64, int(op.Imm)))
	case arch.OpHash:
		c.emit(rldicl(a, b, 64-8, 48))

	// lwsync orders everything but a store before a load (Book II, "Memory
	// Barrier Instructions"), so an acquire here pairs with a release in the
	// tracer, and the other way round. A fence needs that case too.
	case arch.OpLoad:
		c.access(loads, a, b, op.Imm, op.Size)
	case arch.OpStore:
		c.access(stores, a, b, op.Imm, op.Size)
	case arch.OpLoadAcquire:
		c.access(loads, a, b, op.Imm, op.Size)
		c.emit(lwsync)
	case arch.OpStoreRelease:
		c.emit(lwsync)
		c.access(stores, a, b, op.Imm, op.Size)
	case arch.OpFence:
		c.emit(hwsync)

	case arch.OpLabel:
		for len(c.labels) <= op.Label {
			c.labels = append(c.labels, -1)
		}
		c.labels[op.Label] = len(c.buf)
	case arch.OpGoto:
		c.goTo(op.Label, boAlways)
	case arch.OpIfZero:
		c.goTo(op.Label, ifEqual, cmpldi(a, 0))
	case arch.OpIfEqual:
		c.goTo(op.Label, ifEqual, cmpld(a, b))
	case arch.OpIfNotEqual:
		c.goTo(op.Label, ifNotEqual, cmpld(a, b))
	case arch.OpIfBelow:
		c.goTo(op.Label, ifLess, cmpld(a, b))

	case arch.OpArg:
		c.emit(lwz(a, frameArg, r1))
	case arch.OpGet:
		c.get(a, op.Reg)
	case arch.OpSet:
		c.emit(std(a, c.offset[op.Reg], r1))
	case arch.OpClock:
		c.emit(mfspr(a, timeBase))
	case arch.OpThread:
		if c.env.Kernel {
			c.access(loads, a, r13, op.Imm, 8) // the current task, from the paca
		} else {
			c.emit(mr(a, r13))
		}

	case arch.OpSyscall:
		c.syscall(op.Imm)
	case arch.OpCall:
		size := c.minFrame - c.lowest&^15 // clear of what is saved
		c.emit(mr(r3, b), mtspr(lr, a), push(size), blr|bitLK, pop(size))

	case arch.OpReturn:
		c.restore(arch.NoReg)
		c.emit(blr)
	case arch.OpReturnTo:
		c.emit(mtspr(lr, a))
		c.restore(savedReturn)
		c.emit(blr)
	case arch.OpChain:
		c.restore(arch.NoReg)
		c.branch(opB, uint64(op.Imm))
	}
}

func (c *compiler) goTo(label int, condition uint32, compare ...uint32) {
	c.emit(compare...)
	c.jumps = append(c.jumps, pendingJump{c.skipIf(condition), label})
}

// and avoids andi., which would change CR.
func (c *compiler) and(t, s reg, mask uint64) {
	if mask != 0 && mask&(mask+1) == 0 {
		c.emit(rldicl(t, s, 0, bits.LeadingZeros64(mask)))
		return
	}
	c.constant(r0, mask)
	c.emit(xForm(28, s, t, r0))
}

// accesses holds, by the logarithm of a size, the D-form's primary opcode and
// the X-form's extended one.
type accesses [4]struct{ direct, indexed uint32 }

var (
	loads  = &accesses{{opLBZ, 87}, {opLHZ, 279}, {opLWZ, 23}, {opLD, 21}}
	stores = &accesses{{opSTB, 215}, {opSTH, 407}, {opSTW, 151}, {opSTD, 149}}
)

func (c *compiler) access(kind *accesses, t, base reg, offset int64, size uint8) {
	form := kind[bits.TrailingZeros8(size)]
	if fits(offset, 16) && (size < 8 || offset%4 == 0) {
		c.emit(dForm(form.direct, t, base, offset))
		return
	}
	c.constant(r0, uint64(offset))
	c.emit(xForm(form.indexed, t, base, r0))
}

func (c *compiler) get(t reg, r arch.Reg) {
	switch {
	case c.offset[r] != 0:
		c.emit(ld(t, c.offset[r], r1))
	case reg(r) == r1:
		c.emit(addi(t, r1, frameSize(c.env)))
	case r < regPC:
		c.emit(mr(t, reg(r)))
	default:
		c.emit(read(t, r))
	}
}

// syscall returns a failure as -errno, as other architectures do.
func (c *compiler) syscall(number int64) {
	for t := range arch.Temp(4) {
		c.emit(mr(r3+reg(t), temp(t)))
	}
	c.constant(r0, uint64(number))
	c.emit(sc, opBC|ifNoError|8, xForm(104, r3, r3, 0), mr(temp(0), r3)) // neg
}
