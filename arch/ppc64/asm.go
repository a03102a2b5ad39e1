package ppc64

import (
	"fmt"

	"github.com/ktext/ktext/arch"
)

// asm appends instructions, and remembers its first failure.
type asm struct {
	*Backend
	buf   []byte
	start int    // the length of buf before
	base  uint64 // the address that buf[0] would have
	spill int64  // the frame of borrow
	err   error
}

func (b *Backend) assemble(dst []byte, at uint64) asm {
	a := asm{Backend: b, buf: dst, start: len(dst), base: at - uint64(len(dst)), spill: frameSize(arch.Env{})}
	a.aligned(at)
	return a
}

func (a *asm) done() ([]byte, error) {
	if a.err != nil {
		return a.buf[:a.start], a.err
	}
	return a.buf, nil
}

func (a *asm) fail(err error) {
	if a.err == nil {
		a.err = err
	}
}

func (a *asm) aligned(addr uint64) {
	if addr&3 != 0 {
		a.fail(fmt.Errorf("code at %#x: %w", addr, arch.ErrAlign))
	}
}

func (a *asm) pc() uint64 { return a.base + uint64(len(a.buf)) }

func (a *asm) emit(words ...uint32) {
	for _, w := range words {
		a.buf = append(a.buf, 0, 0, 0, 0)
		a.put(a.buf[len(a.buf)-4:], w)
	}
}

// quad adds 64 bits of data.
func (a *asm) quad(v uint64) {
	a.emit(0, 0)
	a.info.ByteOrder.PutUint64(a.buf[len(a.buf)-8:], v)
}

// prefixed adds an 8-byte instruction, which must not cross a 64-byte boundary.
func (a *asm) prefixed(prefix, suffix uint32) {
	a.alignPrefix()
	a.emit(prefix, suffix)
}

func (a *asm) alignPrefix() {
	if a.pc()%64 == 60 {
		a.emit(nop)
	}
}

func (a *asm) branch(op uint32, to uint64) {
	w, err := branch(op, a.pc(), to)
	a.fail(err)
	a.emit(w)
}

// skipIf adds a conditional branch, and returns it for land to complete.
func (a *asm) skipIf(condition uint32) int {
	a.emit(opBC | condition)
	return len(a.buf) - 4
}

// land makes the branch at offset from in buf go to the next instruction.
func (a *asm) land(from int) { a.link(from, len(a.buf)) }

// link completes the branch at offset from in buf.
func (a *asm) link(from, to int) {
	if !fits(int64(to-from), 16) {
		a.fail(fmt.Errorf("conditional branch over %d bytes: %w", to-from, arch.ErrReach))
	}
	a.put(a.buf[from:], a.word(a.buf[from:])|uint32(to-from)&maskBD)
}

// constant sets t, and nothing else, in one to five instructions.
func (a *asm) constant(t reg, v uint64) {
	n := int64(v)
	switch {
	case fits(n, 16):
		a.emit(li(t, n))
		return
	case fits(n, 32):
		a.emit(addis(t, r0, n>>16))
	default:
		a.constant(t, uint64(n>>32))
		if n>>32 != 0 {
			a.emit(sldi(t, t, 32))
		}
		if uint16(n>>16) != 0 {
			a.emit(dForm(opORIS, t, t, n>>16))
		}
	}
	if uint16(n) != 0 {
		a.emit(dForm(opORI, t, t, n))
	}
}

// addOffset sets t to s+n, where neither is r0. A large n takes scratch.
func (a *asm) addOffset(t, s reg, n int64, scratch reg) {
	switch {
	case fits(n, 16):
		a.emit(addi(t, s, n))
	case fits(high(n), 16):
		a.emit(addis(t, s, high(n)), addi(t, t, n))
	default:
		a.constant(scratch, uint64(n))
		a.emit(add(t, s, scratch))
	}
}

// aim puts to's address in r12 and CTR, and its TOC, if it has one, in r2. It
// is position-independent, and for use where the red zone is free.
func (a *asm) aim(to arch.Callee) {
	a.aligned(to.Addr)
	a.emit(std(r11, -8, r1), mfspr(r11, lr), readPC)
	here := a.pc()
	a.emit(mfspr(r12, lr), mtspr(lr, r11))
	if to.TOC != 0 {
		a.addOffset(r2, r12, int64(to.TOC-here), r11)
	}
	a.addOffset(r12, r12, int64(to.Addr-here), r11)
	a.emit(ld(r11, -8, r1), mtspr(ctr, r12))
}

// borrow frees r until giveBack, wherever the thread may be.
func (a *asm) borrow(r reg)   { a.emit(push(a.spill), std(r, 8, r1)) }
func (a *asm) giveBack(r reg) { a.emit(ld(r, 8, r1), pop(a.spill)) }
