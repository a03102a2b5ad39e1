package x86

import "github.com/ktext/ktext/arch"

// The instructions behind each operation of a program.

const (
	opZeroExtend8  = 0x1b6
	opZeroExtend16 = 0x1b7
)

func (a *asm) loadSized(r reg, m address, size uint8) {
	switch size {
	case 1:
		a.mem(w32, opZeroExtend8, r, m)
	case 2:
		a.mem(w32, opZeroExtend16, r, m)
	case 4:
		a.mem(w32, opLoad, r, m)
	default:
		a.load(r, m)
	}
}

func (a *asm) storeSized(m address, r reg, size uint8) {
	switch size {
	case 1:
		a.mem(rex, 0x88, r, m) // without REX, %sil would be %dh
	case 2:
		a.bytes(0x66)
		fallthrough
	case 4:
		a.mem(w32, opStore, r, m)
	default:
		a.store(m, r)
	}
}

// subtract computes x + ^y + 1.
func (c *compiler) subtract(to, x, y reg) {
	c.move(c.scratch(rcx), y)
	c.regs(w64, 0xf7, 2, rcx) // not
	c.mem(w64, opLea, to, address{base: x, index: rcx, disp: 1})
}

func (c *compiler) and(to, x reg, mask int64) {
	switch mask {
	case 0xff:
		c.regs(rex, opZeroExtend8, to, x)
	case 0xffff:
		c.regs(w32, opZeroExtend16, to, x)
	case 0xffffffff:
		c.regs(w32, opLoad, to, x)
	case int64(int32(mask)):
		c.saveFlags(flagsArithmetic)
		c.move(to, x)
		c.regs(w64, 0x81, 4, to)
		c.imm32(uint32(mask))
	default:
		c.saveFlags(flagsArithmetic)
		c.move(to, x)
		c.constant(c.scratch(rcx), uint64(mask))
		c.regs(w64, 0x23, to, rcx)
	}
}

func (c *compiler) shiftLeft(to, x reg, n byte) {
	switch {
	case n <= 3:
		c.mem(w64, opLea, to, address{base: noReg, index: x, scale: n})
	case n == 32 && c.needs.flags == flagsUntouched:
		c.move(to, x)
		for _, width := range []byte{w32, w64} { // the halves change places, and their bytes do twice
			c.opcode(width|to.extension(rexB), 0x1c8+uint16(to&7)) // bswap
		}
	default:
		c.shift(4, to, x, n)
	}
}

func (c *compiler) shift(group, to, x reg, n byte) {
	c.saveFlags(flagsArithmetic)
	c.move(to, x)
	c.regs(w64, 0xc1, group, to)
	c.bytes(n)
}

func (c *compiler) clock(to reg) {
	c.raw("\x0f\x31") // rdtsc
	c.shiftLeft(c.scratch(rdx), rdx, 32)
	c.mem(w64, opLea, to, address{base: c.scratch(rax), index: rdx})
}

func (c *compiler) hash(to, x reg) {
	if c.env.Kernel { // which may be on an emulated CPU without crc32
		c.constant(c.scratch(rcx), 0x9e3779b97f4a7c15)
		c.regs(w64, 0x1af, rcx, x) // imul
		c.shift(5, to, rcx, 48)
		return
	}
	c.constant(c.scratch(rcx), 0)
	c.bytes(0xf2)
	c.regs(w64, 0x2f1, rcx, x) // crc32
	c.regs(w32, opZeroExtend16, to, rcx)
}

func (c *compiler) thread(to reg, perCPU int32) {
	if c.env.Kernel {
		c.bytes(0x65) // %gs
		c.load(to, noReg.plus(perCPU))
		return
	}
	// Unlike a load from %fs:0, this cannot fault in a thread without TLS.
	c.bytes(0xf3)
	c.regs(w64, 0x1ae, 0, to) // rdfsbase
}

// syscall needs no saving of flags: Linux restores them.
func (c *compiler) syscall(number uint64) {
	for i, r := range abi.System.Args[:4] {
		c.move(c.scratch(reg(r)), temps[i])
	}
	c.constant(c.scratch(rax), number)
	c.scratch(rcx)
	c.scratch(r11)
	c.raw(syscall)
	c.move(c.scratch(temps[0]), rax)
}

func (c *compiler) get(to reg, r arch.Reg) {
	switch {
	case r == regFlags:
		c.saveFlags(flagsWhole)
		c.load(to, rsp.plus(0))
	case reg(r) == rsp:
		c.mem(w64, opLea, to, c.frame.above(16+redZoneIn(c.env)))
	case c.frame.has(reg(r)):
		c.load(to, c.frame.slot(reg(r)))
	default:
		c.move(to, reg(r))
	}
}

func (c *compiler) set(r arch.Reg, from reg) {
	switch {
	case r == regFlags:
		c.saveFlags(flagsWhole)
		c.store(rsp.plus(0), from)
	case c.frame.has(reg(r)):
		c.store(c.frame.slot(reg(r)), from)
	default:
		c.move(reg(r), from)
	}
}
