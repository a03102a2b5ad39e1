package riscv64

import "github.com/ktext/ktext/arch"

var _ arch.Wrapper = Backend{}

// liveOnEntry is the two return addresses, the static chain and the arguments.
var liveOnEntry = []reg{ra, t0, t2, 10, 11, 12, 13, 14, 15, 16, 17}

// AppendWrapper implements [arch.Wrapper]. It keeps the floating-point
// arguments, except at an address of Linux, but not the registers of the vector
// extension.
func (Backend) AppendWrapper(dst []byte, at uint64, form *arch.Form, _ uint64, to arch.Callee) ([]byte, error) {
	if form != patchable && form != patchableRVC {
		return dst, errForm
	}
	floats := 8
	if int64(at) < 0 {
		floats = 0
	}
	a, size := assembler{at: at}, frameSize(len(liveOnEntry)+floats)
	a.addImm(sp, sp, -size)
	a.save(liveOnEntry)
	for i := range floats {
		a.emit(typeS(opFSD, a0+reg(i), sp, size-8-int64(8*i)))
	}

	a.addImm(a0, t0, -8)
	a.addImm(a1, ra, 0)
	call, ok := pair(opJALR, ra, ra, int64(to.Addr-a.pc()))
	if a.fail(checkAligned(at, to.Addr)); !ok {
		a.fail(arch.OutOfReach(a.pc(), to.Addr))
	}
	a.code = le.AppendUint64(a.code, call)

	for i := range floats {
		a.emit(typeI(opFLD, a0+reg(i), sp, size-8-int64(8*i)))
	}
	a.restore(liveOnEntry)
	a.addImm(sp, sp, size)
	a.emit(typeI(opJALR, zero, t0, 0))
	return a.appendTo(dst)
}
