package arm64

import "github.com/ktext/ktext/arch"

// A wrapper's frame, from the frame pointer up. The vectors are below it.
const (
	wrapRegs   = 16              // after the frame record: x0 to x19
	wrapStatus = wrapRegs + 20*8 // NZCV and FPSR
	wrapSize   = wrapStatus + 2*8
)

// AppendWrapper implements [arch.Wrapper]. The wrapper keeps more than the
// base procedure call standard asks, for the sake of nested functions (x18)
// and of functions that take vectors, scalable ones too.
// At an address of Linux it leaves vectors alone, since they are a program's.
func (b Backend) AppendWrapper(dst []byte, at uint64, form *arch.Form, _ uint64, to arch.Callee) ([]byte, error) {
	return b.AppendCachingWrapper(dst, at, form, 0, to)
}

// AppendCachingWrapper implements [arch.CachingWrapper].
func (Backend) AppendCachingWrapper(dst []byte, at uint64, form *arch.Form, cache uint64, to arch.Callee) ([]byte, error) {
	if form != patchable && form != patchableOps && form != patchableOpsBTI && form != mcount {
		return dst, errForm
	}
	a := assemble(dst, at)
	a.emit(btiC) // a stub comes here by br x16
	vectors := int64(at) >= 0
	a.addImm(sp, sp, -wrapSize)
	a.emit(pair(opSTP, fp, lr, 0))
	a.wrapperRegs(opSTP)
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
	if vectors {
		a.findSVE(x19, cache)
		a.pushVectors(x19)
	}
	if imm26.reaches(a.pc, to.Addr) {
		a.branch(opBL, imm26, to.Addr)
	} else {
		a.fail(checkAligned(to.Addr))
		here := a.pc
		a.emit(opADR | x16)
		a.constant(x17, to.Addr-here)
		a.emit(threeReg(opADD, x16, x16, x17), opBLR|x16<<5)
	}

	if vectors {
		a.loadVectors(x19)
		a.addImm(sp, fp, 0)
	}
	a.emit(pair(opLDP, x16, x17, wrapStatus), opMSR|sysNZCV|x16)
	if vectors {
		a.emit(opMSR | sysFPSR | x17)
	}
	a.wrapperRegs(opLDP)
	back := lr
	if form != mcount {
		a.move(lr, x9)
		back = x9
	}
	a.emit(pair(opLDP, fp, back, 0))
	a.addImm(sp, sp, wrapSize)
	a.emit(opRET | back<<5)
	return a.finish()
}

// wrapperRegs stores or loads the general registers of the frame.
func (a *assembler) wrapperRegs(op uint32) {
	for r := x0; r <= x19; r += 2 {
		a.emit(pair(op, r, r+1, wrapRegs+8*int(r)))
	}
}
