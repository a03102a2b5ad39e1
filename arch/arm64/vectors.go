package arm64

// A function may take arguments in z0 to z7 and p0 to p3, and must then preserve
// z8 to z23 and p4 to p15 (AAPCS64, "Scalable Vector Registers" and "Scalable
// Predicate Registers"). Loading a q register clears the rest of its z register,
// so a wrapper saves the one kind or the other.

// The SVE instructions, with sp as their base and every other operand zero.
const (
	opAddVL = 0x04205000 | sp<<16 | sp
	opLDRZ  = 0x85804000 | sp<<5
	opSTRZ  = 0xe5804000 | sp<<5
	opLDRP  = 0x85800000 | sp<<5
	opSTRP  = 0xe5800000 | sp<<5
)

// predicateRoom is how many vector lengths the sixteen predicates take.
const predicateRoom = 2

// feature sets d to the four bits of an ID register that start at low.
func (a *assembler) feature(d reg, sys uint32, low int) {
	a.emit(opMRS|sys|d, bitfield(opUBFM, d, d, low, low+3))
}

// findSVE makes d nonzero if there is SVE, and changes x16. Linux emulates the
// instruction that asks, so the answer plus one is kept at cache unless that is zero.
func (a *assembler) findSVE(d reg, cache uint64) {
	ask := func() { a.feature(d, sysPFR0, 32) }
	page, near := adrp(x16, a.pc, cache)
	if cache == 0 || !near {
		ask()
		return
	}
	operands := uint32(cache&0xfff)<<10 | x16<<5 | d
	a.emit(page, opLDRB|operands)
	a.skip(opCBNZ|d, func() {
		ask()
		a.addImm(d, d, 1)
		a.emit(opSTRB | operands)
	})
	a.addImm(d, d, -1)
}

// pushVectors saves the vector registers on the stack; sve is as findSVE sets it.
func (a *assembler) pushVectors(sve reg) {
	a.skip(opCBNZ|sve, func() {
		a.addImm(sp, sp, -32*16)
		a.fixedVectors(opSTP)
	})
	a.skip(opCBZ|sve, a.pushScalable)
}

func (a *assembler) pushScalable() {
	a.addLengths(-32 - predicateRoom)
	a.scalableVectors(opSTRZ, opSTRP)
}

// addLengths adds n vector lengths to sp.
func (a *assembler) addLengths(n int) {
	for n != 0 {
		step := max(-32, min(n, 31))
		a.emit(opAddVL | uint32(step&63)<<5)
		n -= step
	}
}

// loadVectors restores what pushVectors saved, and leaves the stack as it is.
func (a *assembler) loadVectors(sve reg) {
	a.skip(opCBNZ|sve, func() { a.fixedVectors(opLDP) })
	a.skip(opCBZ|sve, func() { a.scalableVectors(opLDRZ, opLDRP) })
}

func (a *assembler) fixedVectors(op uint32) {
	for q := reg(0); q < 32; q += 2 {
		// With the V bit set, the offset counts in units twice as large.
		a.emit(pair(op|1<<26, q, q+1, 8*int(q)))
	}
}

func (a *assembler) scalableVectors(vectorOp, predicateOp uint32) {
	// An offset counts registers of its own kind, and is split over two fields.
	offset := func(n uint32) uint32 { return n>>3<<16 | n&7<<10 }
	for p := range reg(16) {
		a.emit(predicateOp | offset(p) | p)
	}
	for z := range reg(32) {
		a.emit(vectorOp | offset(predicateRoom+z) | z)
	}
}
