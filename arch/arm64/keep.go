package arm64

// At a system call Linux zeroes the predicates, FFR and all but 128 bits of each
// vector (its sve.rst, "System call behaviour"), and leaves streaming mode
// (sme.rst, likewise). A change of that mode also resets the rest of each
// vector, FPSR and FPMR (Arm ARM, ResetSVEState). The matrix, ZA, is preserved.

const (
	smstartSM = 0xd503437f
	smstopSM  = 0xd503427f
	rdffrP0   = 0x2519f000
	wrffrP0   = 0x25289000
)

// The bits of x16 that say what is kept. With any of them, so are the vectors
// and predicates.
const (
	keptMode = iota // streaming mode, and FPSR
	keptFFR
	keptFPMR
)

// AppendKept implements [arch.Keeper].
func (Backend) AppendKept(dst, body []byte) []byte {
	a := assemble(dst, 0)
	a.keepScalable(func() { a.code = append(a.code, body...) })
	return a.code
}

// UsesScalable implements [arch.Keeper].
func (Backend) UsesScalable(code []byte) bool {
	return len(code) >= 4 && (classSVE.has(le.Uint32(code)) || classSME.has(le.Uint32(code)))
}

// keepScalable emits body, which preserves x16, between a save and a restore.
// It is all in line, since callers tell what a thread is doing by its PC.
func (a *assembler) keepScalable(body func()) {
	const fpsr, fpmr, size = 16, 24, 32
	a.emit(pair(opSTPPre, x16, x17, -size))
	a.findKept()
	a.skip(opCBZ|x16, func() {
		a.ifBit(x16, keptMode, func() { a.emit(opMRS|sysFPSR|x17, single(opSTR, x17, sp, fpsr)) })
		a.ifBit(x16, keptFPMR, func() { a.emit(opMRS|sysFPMR|x17, single(opSTR, x17, sp, fpmr)) })
		a.pushScalable()
		a.addLengths(-1)
		a.ifBit(x16, keptFFR, func() { a.emit(rdffrP0, opSTRP) })
		a.ifBit(x16, keptMode, func() { a.emit(smstopSM) })
	})
	body()
	a.skip(opCBZ|x16, func() {
		// The mode comes first, since it sets the length of a vector.
		a.ifBit(x16, keptMode, func() { a.emit(smstartSM) })
		a.ifBit(x16, keptFFR, func() { a.emit(opLDRP, wrffrP0) })
		a.addLengths(1)
		a.scalableVectors(opLDRZ, opLDRP)
		a.addLengths(32 + predicateRoom)
		a.ifBit(x16, keptMode, func() { a.emit(single(opLDR, x17, sp, fpsr), opMSR|sysFPSR|x17) })
		a.ifBit(x16, keptFPMR, func() { a.emit(single(opLDR, x17, sp, fpmr), opMSR|sysFPMR|x17) })
	})
	a.emit(pair(opLDPPost, x16, x17, size))
}

// findKept sets x16 to what there is to keep, and changes x17. A CPU may have
// SME without SVE, and in streaming mode has FFR only with FEAT_SME_FA64.
func (a *assembler) findKept() {
	keep := func(bit int) func() { return func() { a.addImm(x16, x16, 1<<bit) } }
	a.feature(x16, sysPFR1, 24) // SME
	a.skip(opCBZ|x16, func() { a.emit(opMRS|sysSVCR|x16, bitfield(opUBFM, x16, x16, 0, 0)) })
	a.skip(opCBNZ|x16, func() {
		a.findSVE(x17, 0)
		a.skip(opCBZ|x17, func() {
			keep(keptFFR)()
			a.forgetIfZero()
		})
	})
	a.ifBit(x16, keptMode, func() {
		a.emit(opMRS | sysSMFR0 | x17)
		a.ifBit(x17, 63, keep(keptFFR)) // FA64
		a.feature(x17, sysPFR2, 32)     // FPMR
		a.skip(opCBZ|x17, keep(keptFPMR))
	})
}

// forgetIfZero clears x16 if all that a system call would zero is zero already,
// which spares the stack of code that has no use for SVE. It changes x17.
func (a *assembler) forgetIfZero() {
	scratch := func(vectorOp, predicateOp uint32) { // p0 to p2, and then z0
		a.emit(predicateOp, predicateOp|1<<10|1, predicateOp|2<<10|2, vectorOp|1<<10)
	}
	gather := func(p reg) { a.emit(0x25004210 | p<<10 | p<<5) } // sel p0.b, p, p.b, p0.b
	a.addLengths(-2)
	scratch(opSTRZ, opSTRP)
	for p := reg(1); p < 16; p++ {
		gather(p)
	}
	a.emit(rdffrP0 | 1)
	gather(1)
	for z := reg(1); z < 32; z++ {
		a.emit(0x04603000 | z<<16) // orr z0.d, z0.d, z.d
	}
	a.emit(opMRS|sysNZCV|x17,
		0x25d8e3e2, // ptrue p2.d
		0x25d8e041, // ptrue p1.d, vl2
		0x25024a21, // not p1.b, p2/z, p1.b
		0x25c08411) // cmpne p1.d, p1/z, z0.d, #0
	gather(1)
	a.emit(0x2550c000, 0x9a9003f0, opMSR|sysNZCV|x17) // ptest p0, p0.b; csel x16, xzr, x16, eq
	scratch(opLDRZ, opLDRP)
	a.addLengths(2)
}

// ifBit emits body, to run if a bit of r is set.
func (a *assembler) ifBit(r reg, bit uint32, body func()) {
	a.skip(opTBZ|bit>>5<<31|bit&31<<19|r, body)
}
