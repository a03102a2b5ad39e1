package ppc64

import "github.com/ktext/ktext/arch"

// An invocation's frame is 32 bytes below the red zone: the back chain and
// these. It frees r0, which a routine uses as it likes, and LR. The routine
// saves anything else in the new red zone, so r1 stays put while it runs.
const (
	frameR0  = 8
	frameLR  = 16
	frameArg = 24
)

func frameSize(env arch.Env) int64 {
	switch {
	case env.NoRedZone:
		return 32
	case env.Kernel:
		return 32 + 288
	}
	return 32 + redZone
}

// AppendInvoke implements [arch.Emitter].
func (b *Backend) AppendInvoke(dst []byte, at, routine uint64, arg uint32, env arch.Env) ([]byte, error) {
	a := b.assemble(dst, at)
	a.emit(push(frameSize(env)), std(r0, frameR0, r1), mflrR0, std(r0, frameLR, r1))
	a.constant(r0, uint64(int32(arg)))
	a.emit(stw(r0, frameArg, r1))
	a.branch(opBL, routine)
	return a.done()
}

// AppendLeave implements [arch.Emitter].
func (b *Backend) AppendLeave(dst []byte, spDelta int32, env arch.Env) []byte {
	a := b.assemble(dst, 0)
	a.emit(ld(r0, frameLR, r1), mtlrR0, ld(r0, frameR0, r1))
	n := frameSize(env) + int64(spDelta)
	for !fits(n, 16) {
		step := max(-0x8000, min(high(n), 0x7fff))
		a.emit(addis(r1, r1, step))
		n -= step << 16
	}
	a.emit(pop(n))
	return a.buf
}

// Beside the registers of the ABI, a routine may have to save these.
const (
	savedReturn = regCount + iota // its own return address
	savedMSR
	savedCount
)

// saves maps each register to its offset from r1, or zero if it is not saved.
// All of them together take 35 of the 36 doublewords that even a kernel's interrupts spare.
type saves struct {
	offset [savedCount]int64
	lowest int64
	// wholeCR is set if more of CR may change than cr0, which is quicker to restore.
	wholeCR bool
}

func (s *saves) add(regs ...arch.Reg) {
	for _, r := range regs {
		if s.offset[r] == 0 {
			s.lowest -= 8
			s.offset[r] = s.lowest
		}
	}
}

func (s *saves) addTemps(temps ...arch.Temp) {
	for _, t := range temps {
		s.add(arch.Reg(temp(t)))
	}
}

// temp returns a temporary's register, one that system calls preserve.
func temp(t arch.Temp) reg { return 14 + reg(t) }

// read copies a register that is not a general one to t.
func read(t reg, r arch.Reg) uint32 {
	switch r {
	case regCR:
		return mfcr(t)
	case regCTR:
		return mfspr(t, ctr)
	case regXER:
		return mfspr(t, xer)
	case savedMSR:
		return xForm(83, t, 0, 0) // mfmsr
	default:
		return mfspr(t, lr)
	}
}

// write is the reverse of read. Of the MSR it writes only EE and RI.
func write(r arch.Reg, s reg) uint32 {
	switch r {
	case regCR:
		return mtcr(s)
	case regCTR:
		return mtspr(ctr, s)
	case regXER:
		return mtspr(xer, s)
	case savedMSR:
		return xForm(178, s, 1, 0) // mtmsrd s,1
	default:
		return mtspr(lr, s)
	}
}

func (c *compiler) save() {
	for r := range savedCount {
		switch offset := c.offset[r]; {
		case offset >= 0:
		case r < regPC:
			c.emit(std(reg(r), offset, r1))
		default:
			c.emit(read(r0, r), std(r0, offset, r1))
		}
	}
	if c.offset[savedMSR] != 0 {
		// The MSR is still in r0. Keep RI, and so clear EE: rlwinm r0,r0,0,30,30.
		c.emit(21<<26|30<<6|30<<1, write(savedMSR, r0))
	}
}

// restore undoes save, but for the register skip. It changes no slot, so it
// can be abandoned at any point.
func (c *compiler) restore(skip arch.Reg) {
	for r := range savedCount {
		switch offset := c.offset[r]; {
		case offset >= 0 || r == skip:
		case r < regPC:
			c.emit(ld(reg(r), offset, r1))
		case r == regCR && !c.wholeCR:
			c.emit(ld(r0, offset, r1), xForm(144, r0, 0, 0)|1<<20|0x80<<12) // mtocrf
		default:
			c.emit(ld(r0, offset, r1), write(r, r0))
		}
	}
}
