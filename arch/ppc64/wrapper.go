package ppc64

import "github.com/ktext/ktext/arch"

// AppendWrapper implements [arch.Wrapper]. The wrapper keeps r0 to r11, CR and
// XER, and outside Linux the floating-point and vector
// registers that carry arguments. CTR and r12 are dead at every site.
func (b *Backend) AppendWrapper(dst []byte, at uint64, form *arch.Form, toc uint64, to arch.Callee) ([]byte, error) {
	a := b.assemble(dst, at)
	if !known(form) {
		return dst, errForm
	}
	if to.TOC == 0 {
		to.TOC = toc
	}
	var (
		link    = b.minFrame
		flags   = link + 8 // CR, then XER
		general = flags + 8
		float   = general + 12*8
		vector  = float + 14*8
		size    = vector + 12*16
	)
	transfer := func(generalOp, floatOp, vectorOp uint32) {
		for r := range r12 {
			if r != r1 {
				a.emit(dForm(generalOp, r, r1, general+8*int64(r)))
			}
		}
		// Linux must not touch the rest, and only its stacks have negative
		// addresses. The code's own address does not tell: modules have none yet.
		a.emit(dForm(opCMPI, 1, r1, 0))
		kernel := a.skipIf(ifLess)
		for f := range reg(14) {
			a.emit(dForm(floatOp, f, r1, float+8*int64(f)))
		}
		for v := range reg(12) {
			a.emit(li(r12, vector+16*int64(v)), xForm(vectorOp, 2+v, r1, r12))
		}
		a.land(kernel)
	}

	if form == pgRestore || form == pgModule {
		a.emit(b.saveTOC()) // for the site's own restore
	}
	a.emit(push(size), mfcr(r12), stw(r12, flags, r1), mfspr(r12, xer), stw(r12, flags+4, r1))
	transfer(opSTD, opSTFD, 231) // stvx
	a.emit(mfspr(r3, lr), std(r3, link, r1))

	if form == outOfLine {
		// LR is in the site's stub, whose next but one branch says where that is.
		a.emit(dForm(opLD, r4, r3, 4)|2, sldi(r4, r4, 38))      // lwa
		a.emit(xForm(413<<1, r4, r4, 38-32)|2, add(r3, r3, r4)) // sradi r4,r4,38
	} else {
		a.emit(addi(r3, r3, -4))
	}
	if form.Late {
		a.emit(ld(r4, size, r1), ld(r4, 16, r4))
	} else {
		a.emit(mr(r4, r0))
	}
	a.aim(to)
	a.emit(bctr | bitLK)

	transfer(opLD, opLFD, 103) // lvx
	a.emit(lwz(r12, flags, r1), mtcr(r12), lwz(r12, flags+4, r1), mtspr(xer, r12))
	a.emit(ld(r12, link, r1), pop(size))
	a.returnToSite(form)
	return a.done()
}
