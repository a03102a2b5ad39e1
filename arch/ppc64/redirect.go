package ppc64

import (
	"github.com/ktext/ktext/arch"
)

// returnSlot is the word of the caller's frame after the saved CR. ELFv2
// reserves it. In ELFv1 it is the half of the CR save area (section 3.2.2) that
// compilers leave alone. It holds the real return address, as an offset into the
// module, while a return stub stands in for it. The TOC slot would not do: a caller
// may save r2 there once for many calls, and count on it after an exception.
const returnSlot = 12

// A return stub is code, then the module's start, then its TOC.
const (
	returnStubBase = 32
	returnStubTOC  = 40
)

// AppendRedirect implements [arch.Prober]. Between two TOCs it includes a
// return stub, which must outlast every call and which exceptions cannot pass;
// [Backend.AppendRedirectVia] lets the stub be kept apart.
func (b *Backend) AppendRedirect(dst []byte, at uint64, from, to arch.Callee) ([]byte, error) {
	a := b.assemble(dst, at)
	if from.TOC == 0 || from.TOC == to.TOC {
		a.enter(to)
		return a.done()
	}
	// Whatever shares from's TOC is within 2 GiB of it.
	start := from.Addr - min(from.Addr, 1<<31)
	module := arch.Range{Start: start, End: start + 1<<32 - 4}
	over := a.skipIf(boAlways)
	stub := a.pc()
	a.buf = b.AppendReturnStub(a.buf, module, from.TOC)
	a.land(over)
	a.interpose(module, stub)
	a.enter(to)
	return a.done()
}

// AppendRedirectVia implements [arch.TOCRedirector].
func (b *Backend) AppendRedirectVia(dst []byte, at uint64, module arch.Range, stub uint64, to arch.Callee) ([]byte, error) {
	a := b.assemble(dst, at)
	a.aligned(stub)
	a.interpose(module, stub)
	a.enter(to)
	return a.done()
}

// interpose makes a call return through stub, unless it comes from another
// module or restores r2 anyway. It changes r0, r12 and cr0.
func (a *asm) interpose(module arch.Range, stub uint64) {
	a.emit(mflrR0)
	a.constant(r12, module.Start)
	a.emit(sub(r0, r0, r12))
	a.constant(r12, min(module.Len(), 1<<32))
	a.emit(cmpld(r0, r12))
	foreign := a.skipIf(ifNotLess)

	restore := int64(a.restoreTOC())
	a.emit(mfspr(r12, lr), lwz(r12, 0, r12), dForm(opXORIS, r12, r12, restore>>16), cmpldi(r12, restore))
	restores := a.skipIf(ifEqual)

	a.emit(stw(r0, returnSlot, r1))
	a.constant(r12, stub)
	a.emit(mtspr(lr, r12))
	a.land(foreign)
	a.land(restores)
}

// enter jumps to a function as a call through a pointer would.
func (a *asm) enter(to arch.Callee) {
	a.aligned(to.Addr)
	if to.TOC != 0 {
		a.constant(r2, to.TOC)
	}
	a.constant(r12, to.Addr)
	a.emit(mtspr(ctr, r12), bctr)
}

// AppendReturnStub implements [arch.TOCRedirector].
func (b *Backend) AppendReturnStub(dst []byte, module arch.Range, toc uint64) []byte {
	a := b.assemble(dst, 0)
	// The first load is only a sign. If the replacement makes a sibling call
	// to another redirected function, it shows that r2 is taken care of.
	a.emit(b.restoreTOC(), mfspr(r12, lr), ld(r2, returnStubTOC, r12), ld(r12, returnStubBase, r12))
	// LR stays as it is, for the unwinding rules to hold at every instruction.
	a.emit(lwz(r0, returnSlot, r1), add(r12, r12, r0), mtspr(ctr, r12), bctr)
	a.quad(module.Start)
	a.quad(toc)
	return a.buf
}

// AppendPointee implements [arch.TOCRedirector]. It is a descriptor or a
// global entry.
func (b *Backend) AppendPointee(dst []byte, at, local, toc uint64) ([]byte, error) {
	a := b.assemble(dst, at)
	if b.info.Descriptors {
		a.quad(local)
		a.quad(toc)
		a.quad(0)
	} else {
		a.enter(arch.Callee{Addr: local, TOC: toc})
	}
	return a.done()
}
