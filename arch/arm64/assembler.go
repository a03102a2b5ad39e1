package arm64

import "math/bits"

// assembler appends instructions to a slice, and keeps the first error.
type assembler struct {
	code  []byte
	start int    // len(code) at first
	pc    uint64 // the address of the next instruction
	err   error
}

func assemble(dst []byte, at uint64) assembler {
	return assembler{code: dst, start: len(dst), pc: at, err: checkAligned(at)}
}

// finish returns the longer slice, or after an error the one it was given.
func (a *assembler) finish() ([]byte, error) {
	if a.err != nil {
		return a.code[:a.start], a.err
	}
	return a.code, nil
}

func (a *assembler) fail(err error) {
	if a.err == nil {
		a.err = err
	}
}

func (a *assembler) emit(words ...uint32) {
	for _, w := range words {
		a.code = le.AppendUint32(a.code, w)
		a.pc += 4
	}
}

// branch emits w with its field f pointing at to.
func (a *assembler) branch(w uint32, f offsetField, to uint64) {
	w, err := f.aim(w, a.pc, to)
	a.fail(err)
	a.emit(w)
}

// skip emits the conditional branch w, over the little that body emits.
func (a *assembler) skip(w uint32, body func()) {
	start := len(a.code)
	a.emit(w)
	body()
	le.PutUint32(a.code[start:], conditionalField(w).with(w, uint64(len(a.code)-start)))
}

func (a *assembler) move(d, s reg) {
	if d != s {
		a.emit(threeReg(opORR, d, xzr, s))
	}
}

// constant sets d to v, sixteen bits at a time.
func (a *assembler) constant(d reg, v uint64) {
	// movz clears the other bits and movn sets them.
	op, rest := uint32(opMOVZ), uint64(0)
	if nonzeroHalfwords(^v) < nonzeroHalfwords(v) {
		op, rest = opMOVN, ^rest
	}
	first := bits.TrailingZeros64(v^rest) / 16 % 4
	a.emit(op | uint32(first)<<21 | uint32(uint16((v^rest)>>(16*first)))<<5 | d)
	for i := first + 1; i < 4; i++ {
		if half := uint16(v >> (16 * i)); half != uint16(rest) {
			a.emit(opMOVK | uint32(i)<<21 | uint32(half)<<5 | d)
		}
	}
}

func nonzeroHalfwords(v uint64) (n int) {
	for ; v != 0; v >>= 16 {
		if uint16(v) != 0 {
			n++
		}
	}
	return n
}

// address sets d, which is not xzr, to addr.
func (a *assembler) address(d reg, addr uint64) {
	page, near := adrp(d, a.pc, addr)
	if !near {
		a.constant(d, addr)
		return
	}
	a.emit(page)
	a.addImm(d, d, int64(addr&0xfff))
}

// addImm sets d to n+v; either may be sp. It takes an instruction for each
// 16 MiB of v, and needs no other register.
func (a *assembler) addImm(d, n reg, v int64) {
	op := uint32(opAddImm)
	if v < 0 {
		op, v = opSubImm, -v
	}
	for v > 0xfff {
		pages := min(v>>12, 0xfff)
		a.emit(op | 1<<22 | uint32(pages)<<10 | n<<5 | d)
		v, n = v-pages<<12, d
	}
	if v != 0 || d != n {
		a.emit(op | uint32(v)<<10 | n<<5 | d)
	}
}

// leap goes to any address, at the cost of x16 if that is far away.
func (a *assembler) leap(to uint64) {
	a.fail(checkAligned(to))
	if imm26.reaches(a.pc, to) {
		a.branch(opB, imm26, to)
		return
	}
	a.address(x16, to)
	a.emit(unguardedBranch(x16))
}

// unguardedBranch goes to the address in n. It is a ret, the one indirect
// branch that needs no landing pad, whichever pages BTI guards.
func unguardedBranch(n reg) uint32 { return opRET | n<<5 }
