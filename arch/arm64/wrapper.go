package arm64

import "github.com/ktext/ktext/arch"

// A wrapper's frame, from the stack pointer up.
const (
	wrapRegs    = 16               // after the frame record: x0 to x19
	wrapStatus  = wrapRegs + 20*8  // NZCV and FPSR
	wrapVectors = wrapStatus + 2*8 // q0 to q31
)

// AppendWrapper implements [arch.Wrapper]. The wrapper keeps more than the
// base procedure call standard asks, for the sake of nested functions (x18)
// and of the vector standard. Of SVE registers it keeps the low 128 bits.
// At an address of Linux it leaves vectors alone, since they are a program's.
func (Backend) AppendWrapper(dst []byte, at uint64, form *arch.Form, _ uint64, to arch.Callee) ([]byte, error) {
	if form != patchable && form != patchableOps && form != patchableOpsBTI && form != mcount {
		return dst, errForm
	}
	a := assemble(dst, at)
	a.emit(btiC) // a stub comes here by br x16
	vectors, size := int64(at) >= 0, int64(wrapVectors)
	if vectors {
		size += 32 * 16
	}
	a.addImm(sp, sp, -size)
	a.emit(pair(opSTP, fp, lr, 0))
	a.wrapperRegs(opSTP, vectors)
	if vectors {
		a.emit(opMRS | sysFPSR | x17)
	}
	a.emit(opMRS|sysNZCV|x16, pair(opSTP, x16, x17, wrapStatus))

	a.addImm(x0, lr, -4)
	if form == mcount {
		// gcc passes the return address in x0, but clang does not. Both have
		// it in the frame record, perhaps signed.
		a.emit(single(opLDR, lr, fp, 8), xpaclri)
		a.move(x0+1, lr)
	} else {
		a.move(x0+1, x9)
	}
	a.addImm(fp, sp, 0)
	if imm26.reaches(a.pc, to.Addr) {
		a.branch(opBL, imm26, to.Addr)
	} else {
		a.fail(checkAligned(to.Addr))
		here := a.pc
		a.emit(opADR | x16)
		a.constant(x17, to.Addr-here)
		a.emit(threeReg(opADD, x16, x16, x17), opBLR|x16<<5)
	}

	a.emit(pair(opLDP, x16, x17, wrapStatus), opMSR|sysNZCV|x16)
	if vectors {
		a.emit(opMSR | sysFPSR | x17)
	}
	a.wrapperRegs(opLDP, vectors)
	back := lr
	if form != mcount {
		a.move(lr, x9)
		back = x9
	}
	a.emit(pair(opLDP, fp, back, 0))
	a.addImm(sp, sp, size)
	a.emit(opRET | back<<5)
	return a.finish()
}

// wrapperRegs stores or loads the general and vector registers of the frame.
func (a *assembler) wrapperRegs(op uint32, vectors bool) {
	for r := x0; r < 20; r += 2 {
		a.emit(pair(op, r, r+1, wrapRegs+8*int(r)))
	}
	for q := reg(0); vectors && q < 32; q += 2 {
		// With the V bit set, the offset counts in units twice as large.
		a.emit(pair(op|1<<26, q, q+1, (wrapVectors+16*int(q))/2))
	}
}
