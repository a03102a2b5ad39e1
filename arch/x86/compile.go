package x86

import (
	"github.com/ktext/ktext/arch"
)

// temps holds the temporaries. The registers that particular instructions
// demand are left as scratch, so that no operation has to move the stack.
var temps = [arch.Temps]reg{rsi, rbx, r8, r9, r15, r12}

// compiler makes passes over a program until two agree. Each learns from the
// one before what must be saved, and which jumps must be long.
type compiler struct {
	asm
	env arch.Env
	// frame is what this pass saves, and needs what it finds that it must.
	frame, needs frame
	labels       []int
	jumps        []labelJump
	long         []bool // for each operation
	op           int    // the current one
}

// labelJump is a jump whose displacement, size bytes before end, is yet to be set.
type labelJump struct{ op, label, end, size int }

// Compile implements [arch.Emitter].
//
// Saving the flags costs as much as all the rest of a counter, so it uses
// instructions that leave them alone for as long as the program allows. Outside
// a kernel, [arch.OpHash] needs SSE4.2, and [arch.OpThread] FSGSBASE (Linux 5.9).
func (Backend) Compile(at uint64, p arch.Program, env arch.Env) (arch.Routine, error) {
	if err := p.Check(&abi); err != nil {
		return arch.Routine{}, err
	}
	labels := 0
	for _, op := range p {
		if op.Code == arch.OpLabel {
			labels = max(labels, op.Label+1)
		}
	}
	c := compiler{env: env, labels: make([]int, labels), long: make([]bool, len(p))}
	if env.Kernel {
		c.needs.flags = flagsWhole
	}
	for {
		c.asm, c.frame, c.jumps = newAsm(c.code[:0], at), c.needs, c.jumps[:0]
		c.needs.regs = 0
		if c.frame.flags == flagsArithmetic {
			c.scratch(rax)
		}
		c.frame.save(&c.asm)
		if env.Kernel {
			c.raw("\xfa") // cli
		}
		for c.op = range p {
			c.compile(p[c.op])
		}
		if c.needs == c.frame && c.link() {
			break
		}
	}
	if c.err != nil {
		return arch.Routine{}, c.err
	}
	return arch.Routine{Code: c.code, Labels: c.labels}, nil
}

// link aims the jumps at their labels, and reports whether all of them reach.
func (c *compiler) link() bool {
	ok := true
	for _, j := range c.jumps {
		switch d := c.labels[j.label] - j.end; {
		case j.size == 4:
			le.PutUint32(c.code[j.end-4:], uint32(d))
		case d == int(int8(d)):
			c.code[j.end-1] = byte(d)
		default:
			c.long[j.op], ok = true, false
		}
	}
	return ok
}

// scratch notes that the routine changes r, and returns it.
func (c *compiler) scratch(r reg) reg {
	c.needs.regs |= 1 << r
	return r
}

// saveFlags notes that the flags must be saved at least as well as that.
func (c *compiler) saveFlags(how flagSaving) { c.needs.flags = max(c.needs.flags, how) }

func (c *compiler) compile(op arch.Op) {
	a, b := temps[op.A], temps[op.B]
	switch op.Code {
	case arch.OpLoad, arch.OpLoadAcquire: // x86 orders both as they are (SDM volume 3, "Memory Ordering")
		c.loadSized(c.scratch(a), b.plus(int32(op.Imm)), op.Size)
	case arch.OpStore, arch.OpStoreRelease:
		c.storeSized(b.plus(int32(op.Imm)), a, op.Size)
	case arch.OpFence: // xchg locks, and is quicker than mfence
		c.mem(w64, 0x87, c.scratch(rcx), rsp.plus(-8))

	case arch.OpLabel:
		c.labels[op.Label] = len(c.code)
	case arch.OpGoto:
		c.goTo(opJump8, opJump, op.Label)
	case arch.OpIfZero, arch.OpIfEqual, arch.OpIfNotEqual, arch.OpIfBelow:
		c.conditional(op)

	case arch.OpArg:
		c.loadSized(c.scratch(a), c.frame.above(8), 4)
	case arch.OpGet:
		c.get(c.scratch(a), op.Reg)
	case arch.OpSet:
		c.set(op.Reg, a)
	case arch.OpClock:
		c.clock(c.scratch(a))
	case arch.OpThread:
		c.thread(c.scratch(a), int32(op.Imm))
	case arch.OpSyscall:
		c.syscall(uint64(op.Imm))
	case arch.OpCall:
		c.move(c.scratch(rdi), b)
		c.regs(w32, opIndirect, groupCall, a)

	case arch.OpReturnTo:
		c.store(c.frame.above(0), a)
		fallthrough
	case arch.OpReturn:
		c.frame.restore(&c.asm)
		c.raw(ret)
	case arch.OpChain:
		c.frame.restore(&c.asm)
		if c.env.Kernel { // where IBT forbids a far jump
			c.branch(opJump, uint64(op.Imm))
		} else {
			c.jump(uint64(op.Imm))
		}
	default:
		c.arithmetic(op, c.scratch(a), b, temps[op.C])
	}
}

func (c *compiler) arithmetic(op arch.Op, to, x, y reg) {
	switch op.Code {
	case arch.OpConst:
		c.constant(to, uint64(op.Imm))
	case arch.OpAdd:
		c.mem(w64, opLea, to, address{base: x, index: y})
	case arch.OpAddImm:
		c.mem(w64, opLea, to, x.plus(int32(op.Imm)))
	case arch.OpIndex:
		c.mem(w64, opLea, to, address{base: x, index: y, scale: 3})
	case arch.OpSub:
		c.subtract(to, x, y)
	case arch.OpAnd:
		c.and(to, x, op.Imm)
	case arch.OpShiftLeft:
		c.shiftLeft(to, x, byte(op.Imm))
	case arch.OpShiftRight:
		c.shift(5, to, x, byte(op.Imm))
	case arch.OpHash:
		c.hash(to, x)
	}
}

// goTo adds a jump to a label, in its short or its long form.
func (c *compiler) goTo(short, long uint16, label int) {
	op, size := short, 1
	if c.long[c.op] {
		op, size = long, 4
	}
	c.opcode(0, op)
	c.bytes(make([]byte, size)...)
	c.jumps = append(c.jumps, labelJump{c.op, label, len(c.code), size})
}

func (c *compiler) conditional(op arch.Op) {
	a, b := temps[op.A], temps[op.B]
	condition := uint16(ifEqual)
	switch op.Code {
	case arch.OpIfNotEqual:
		condition = ifNotEqual
	case arch.OpIfBelow:
		condition = ifBelow
		c.saveFlags(flagsArithmetic)
	}
	if c.needs.flags != flagsUntouched {
		if op.Code == arch.OpIfZero {
			c.regs(w64, 0x85, a, a) // test
		} else {
			c.regs(w64, 0x3b, a, b) // cmp
		}
		c.goTo(opJumpIf8+condition, opJumpIf+condition, op.Label)
		return
	}

	// jrcxz is the one conditional jump that needs no flag.
	if op.Code == arch.OpIfZero {
		c.move(c.scratch(rcx), a)
	} else {
		c.subtract(c.scratch(rcx), a, b)
	}
	if condition == ifEqual && !c.long[c.op] {
		c.goTo(opJumpRCXZ, 0, op.Label)
		return
	}
	skip := c.jump8(opJumpRCXZ)
	if condition == ifEqual {
		taken := skip
		skip = c.jump8(opJump8)
		c.land8(taken)
	}
	c.goTo(opJump8, opJump, op.Label)
	c.land8(skip)
}
