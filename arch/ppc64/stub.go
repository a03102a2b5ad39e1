package ppc64

import (
	"fmt"

	"github.com/ktext/ktext/arch"
)

// AppendStub implements [arch.Backend]. Except for those of Linux modules,
// stubs are position-independent. They change only r12 and CTR.
//
// A callee finds the site in LR, unless it has another TOC and the site does
// not restore r2: it then returns to the stub, which does.
func (b *Backend) AppendStub(dst []byte, at uint64, s arch.Site, toc uint64, to arch.Callee) ([]byte, error) {
	a := b.assemble(dst, at)
	switch f := s.Form; {
	case !known(f):
		a.fail(errForm)
	case f == pgModule && toc != 0 && fits(high(int64(at-toc)), 16):
		a.moduleStub(toc, to)
	case f == pgModule, f == pgRestore:
		a.emit(b.saveTOC())
		a.jump(to)
	case f == outOfLine:
		a.emit(mflrR0)
		direct := to.TOC == 0 && reaches(a.pc(), to.Addr)
		if direct {
			a.branch(opBL, to.Addr)
		} else {
			a.branch(opBL, at+outOfLineSize)
		}
		a.emit(mtlrR0)
		a.branch(opB, s.Addr+4)
		if !direct {
			a.veneer(f, toc, to)
		}
	default:
		a.veneer(f, toc, to)
	}
	return a.done()
}

// outOfLineSize is the size of "mflr r0; bl tracer; mtlr r0; b site+4".
const outOfLineSize = 16

// jump goes to a callee at any distance, and leaves r2 for others to restore.
func (a *asm) jump(to arch.Callee) {
	if to.TOC == 0 && reaches(a.pc(), to.Addr) {
		a.branch(opB, to.Addr)
		return
	}
	a.aim(to)
	a.emit(bctr)
}

// veneer passes on a call after which nothing restores r2.
func (a *asm) veneer(f *arch.Form, toc uint64, to arch.Callee) {
	if to.TOC == 0 || to.TOC == toc {
		a.jump(to)
		return
	}
	// The TOC slot of the current frame is not ours: before the prologue it is
	// the caller's, and after a sibling call it may hold a third module's TOC.
	size := a.minFrame + 16
	a.emit(push(size), a.saveTOC(), std(r0, size-16, r1), mfspr(r12, lr), std(r12, size-8, r1))
	a.aim(to)
	a.emit(bctr|bitLK, a.restoreTOC(), ld(r0, size-16, r1), ld(r12, size-8, r1), pop(size))
	a.returnToSite(f)
}

// returnToSite returns to the address in r12. Before the prologue, the
// function's own return address has to go back from r0 to LR.
func (a *asm) returnToSite(f *arch.Form) {
	if f.Late {
		a.emit(mtspr(lr, r12), blr)
	} else {
		a.emit(mtspr(ctr, r12), mtlrR0, bctr)
	}
}

// A stub of a Linux module is seven instructions, a magic number, and the
// callee's address, which ELFv1 follows with its TOC.
const (
	moduleMagic   = 0x73747562 // "stub"
	moduleMagicAt = 28
	moduleCallee  = 32
	pacaKernelTOC = 16 // the offset of kernel_toc in the paca
)

// moduleStub is the stub that Linux gives a module's ordinary calls.
func (a *asm) moduleStub(toc uint64, to arch.Callee) {
	start := a.pc()
	n := int64(start - toc)
	a.emit(addis(r11, r2, high(n)), addi(r11, r11, n), a.saveTOC(), ld(r12, moduleCallee, r11))
	if a.info.Descriptors {
		a.emit(ld(r2, moduleCallee+8, r11))
	}
	if to.TOC == 0 {
		to.TOC = toc
	}
	a.endModuleStub(start, to)
}

// AppendFtraceStub adds the stub through which a Linux module's sites reach
// ftrace_caller. It cannot trust r2 before the prologue, so it finds the callee
// from the kernel's TOC, to.TOC, which it reads from the paca. The callee must
// look after r2 itself.
func (b *Backend) AppendFtraceStub(dst []byte, at uint64, to arch.Callee) ([]byte, error) {
	a := b.assemble(dst, at)
	n := int64(to.Addr - to.TOC)
	if !fits(high(n), 16) {
		a.fail(fmt.Errorf("%#x from the kernel's TOC, %#x: %w", to.Addr, to.TOC, arch.ErrReach))
	}
	a.emit(ld(r12, pacaKernelTOC, r13), addis(r12, r12, high(n)), addi(r12, r12, n))
	a.endModuleStub(at, to)
	return a.done()
}

func (a *asm) endModuleStub(start uint64, to arch.Callee) {
	a.aligned(to.Addr)
	a.emit(mtspr(ctr, r12), bctr)
	for a.pc()-start < moduleMagicAt {
		a.emit(0)
	}
	a.emit(moduleMagic)
	a.quad(to.Addr)
	if a.info.Descriptors {
		a.quad(to.TOC)
	}
}
