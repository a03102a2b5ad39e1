package x86

import "github.com/ktext/ktext/arch"

// farJump jumps to the address that follows it.
const farJump = jumpSlot + "\x00\x00\x00\x00"

// AppendStub implements [arch.Backend].
func (Backend) AppendStub(dst []byte, _ uint64, _ arch.Site, _ uint64, to arch.Callee) ([]byte, error) {
	return appendFarJump(dst, to.Addr), nil
}

func appendFarJump(dst []byte, to uint64) []byte {
	return le.AppendUint64(append(dst, farJump...), to)
}

// Follow implements [arch.Backend]. It knows the entries of .plt, .plt.sec and
// .plt.got, which all come down to a jump through a slot.
func (Backend) Follow(text arch.Code, addr, _ uint64) (arch.Lead, bool) {
	code := text.From(addr)
	if size := len(farJump) + 8; len(code) >= size && hasPrefix(code, farJump) {
		return arch.Lead{Addr: le.Uint64(code[len(farJump):]), Size: size}, true
	}
	i := landingLen(code)
	if len(code) >= i+6 && hasPrefix(code[i:], "\x41\xbb") { // mold's mov $index,%r11d
		i += 6
	}
	if hasPrefix(code[i:], "\xf2") { // bnd
		i++
	}
	end := i + len(jumpSlot) + 4
	if len(code) < end || !hasPrefix(code[i:], jumpSlot) {
		return arch.Lead{}, false
	}
	size := 8
	if end > size || hasPrefix(code[end:], "\x68") { // a lazy entry goes on to push its index
		size = 16
	}
	return arch.Lead{Addr: relTarget(addr+uint64(end), code[end-4:]), Slot: true, Size: min(size, len(code))}, true
}

// AppendWrapper implements [arch.Wrapper]. In a program the wrapper needs 3 KiB
// of stack. In a kernel it leaves vector state alone.
func (b Backend) AppendWrapper(dst []byte, at uint64, form *arch.Form, _ uint64, to arch.Callee) ([]byte, error) {
	return b.AppendCachingWrapper(dst, at, form, 0, to)
}

// AppendCachingWrapper implements [arch.CachingWrapper].
func (Backend) AppendCachingWrapper(dst []byte, at uint64, form *arch.Form, cache uint64, to arch.Callee) ([]byte, error) {
	l := layoutOf(form)
	if l == nil {
		return dst, errForm
	}
	const (
		components = 0xe7 // x87, SSE, AVX and AVX-512 (SDM volume 1, 13.1)
		areaSize   = 2688
		header     = 512
	)
	volatile := []reg{rax, rcx, rdx, rbx, rsi, rdi, r8, r9, r10, r11}
	a := newAsm(dst, at)
	vectors := func(group reg) {
		if int64(at) < 0 { // in a kernel
			return
		}
		if group == 4 {
			a.findXSAVE(cache)
			a.mem(w64, opLea, rsp, rsp.plus(-areaSize))
			a.constant(rax, 0)
			for i := range int32(8) { // xrstor wants zeros where xsave does not write
				a.store(rsp.plus(header+8*i), rax)
			}
		}
		a.constant(rax, components)
		a.constant(rdx, 0)
		a.raw("\x80\xfb\x02") // cmp $2,%bl
		old := a.jump8(opJumpIf8 + ifNotEqual)
		a.mem(w64, 0x1ae, group, rsp.plus(0))
		done := a.jump8(opJump8)
		a.land8(old)
		a.mem(w64, 0x1ae, group-4, rsp.plus(0)) // fxsave64 or fxrstor64
		a.land8(done)
	}

	a.push(rbp)
	a.move(rbp, rsp)
	a.raw(pushFlags)
	for _, r := range volatile {
		a.push(r)
	}
	a.raw("\x48\x83\xe4\xc0") // and $-64,%rsp
	vectors(4)                // xsave64

	a.load(rdi, rbp.plus(8))
	a.mem(w64, opLea, rdi, rdi.plus(int32(-l.Size)))
	switch l.position {
	case atEntry:
		a.load(rsi, rbp.plus(16))
	case afterChain:
		a.load(rsi, rbp.plus(24))
	case afterFrame:
		a.load(rsi, rbp.plus(0))
		a.load(rsi, rsi.plus(8))
	}
	a.branch(opCall, to.Addr)

	vectors(5) // xrstor64
	a.mem(w64, opLea, rsp, rbp.plus(int32(-8*(len(volatile)+1))))
	for i := range volatile {
		a.pop(volatile[len(volatile)-1-i])
	}
	a.raw(popFlags)
	a.pop(rbp)
	a.raw(ret)
	return a.finish()
}

// findXSAVE sets %bl to 2 if XSAVE is enabled, and otherwise to 1. It changes
// %rax to %rdx, and keeps the result at cache unless that is zero.
func (a *asm) findXSAVE(cache uint64) {
	const ask = "\xb8\x01\x00\x00\x00\x0f\xa2" + // mov $1,%eax; cpuid
		"\x0f\xba\xe1\x1b\x0f\x92\xc3\xfe\xc3" // bt $27,%ecx, which is OSXSAVE; setc %bl; inc %bl
	if cache == 0 {
		a.raw(ask)
		return
	}
	a.bytes(0x8a)
	a.branch(0x1d, cache) // mov cache(%rip),%bl
	a.raw("\x84\xdb")     // test %bl,%bl
	known := a.jump8(opJumpIf8 + ifNotEqual)
	a.raw(ask)
	a.bytes(0x88)
	a.branch(0x1d, cache) // mov %bl,cache(%rip)
	a.land8(known)
}
