package ppc64

import "github.com/ktext/ktext/arch"

// maxStub is more than the size of any stub.
const maxStub = 48 * 4

// Follow implements [arch.Backend].
func (b *Backend) Follow(text arch.Code, addr, toc uint64) (arch.Lead, bool) {
	if addr&3 != 0 {
		return arch.Lead{}, false
	}
	if lead, ok := b.followModuleStub(text, addr); ok {
		return lead, true
	}
	call := b.at(text, addr+4)
	if b.at(text, addr) != mflrR0 || !isBranch(call, opBL) ||
		b.at(text, addr+8) != mtlrR0 || !isBranch(b.at(text, addr+12), opB) {
		return b.interpret(text, addr, toc)
	}
	to := destination(call, addr+4)
	if to == addr+outOfLineSize {
		if lead, ok := b.interpret(text, to, toc); ok {
			lead.Size += outOfLineSize
			return lead, true
		}
	}
	return arch.Lead{Addr: to, Size: outOfLineSize}, true
}

// followModuleStub goes by the magic number and recorded callee, as Linux does.
func (b *Backend) followModuleStub(text arch.Code, addr uint64) (arch.Lead, bool) {
	size := moduleCallee + 8
	if b.info.Descriptors {
		size += 8
	}
	stub := text.At(addr, size)
	if stub == nil || b.word(stub[moduleMagicAt:]) != moduleMagic {
		return arch.Lead{}, false
	}
	saves := b.word(stub[8:]) == b.saveTOC() // the stubs for ftrace do not
	return arch.Lead{Addr: b.info.ByteOrder.Uint64(stub[moduleCallee:]), Size: size, SavesTOC: saves}, true
}

// value is what is known about a register of a stub.
type value struct {
	n     uint64
	known bool
	// loaded is set if the register holds what is stored at n.
	loaded bool
}

func number(n uint64) value { return value{n: n, known: true} }

// with returns n, if v, from which it was computed, is a known number.
func (v value) with(n uint64) value { return value{n: n, known: v.known && !v.loaded} }

func (v value) plus(n int64) value { return v.with(v.n + uint64(n)) }

func (v value) load() value { return value{n: v.n, known: v.known && !v.loaded, loaded: true} }

// stubState is the registers of a stub that is being interpreted.
type stubState struct {
	gpr     [32]value
	lr, ctr value
}

// interpret runs a stub on paper. Linkers have dozens of variants, for each
// distance, CPU and option, but all compute one address in a straight line.
func (b *Backend) interpret(text arch.Code, addr, toc uint64) (arch.Lead, bool) {
	var s stubState
	s.gpr[r2] = value{n: toc, known: toc != 0}
	saves := b.at(text, addr) == b.saveTOC()
	for size := 4; size <= maxStub; size += 4 {
		pc := addr + uint64(size) - 4
		switch w := b.at(text, pc); {
		case isBranch(w, opB):
			return arch.Lead{Addr: destination(w, pc), Size: size, SavesTOC: saves}, true
		case w&^bitLK == bctr, w == 0x4ce20420: // or ELFv1's thread-safe bnectr+
			if w&bitLK != 0 {
				size = b.veneerSize(text, addr, size)
			}
			// A module's stub that has lost its magic number is no stub.
			damaged := s.ctr.loaded && s.ctr.n == addr+moduleCallee
			if !s.ctr.known || damaged || size == 0 {
				return arch.Lead{}, false
			}
			return arch.Lead{Addr: s.ctr.n, Slot: s.ctr.loaded, Size: size, SavesTOC: saves}, true
		case w == b.saveTOC() && size == 8 && primary(b.at(text, addr)) == opADDIS:
			saves = true // where older linkers put it
		case w == ld(r12, pacaKernelTOC, r13) && addr>>48 == 0xc000:
			s.gpr[r12] = s.gpr[r2] // in the core kernel, toc is the kernel's
		case primary(w) == opPrefix:
			size += 4
			if !s.stepPrefixed(w, b.at(text, pc+4), pc) {
				return arch.Lead{}, false
			}
		case !s.step(w, pc):
			return arch.Lead{}, false
		}
	}
	return arch.Lead{}, false
}

// veneerSize returns the size of a veneer whose call ends at the given offset,
// or zero if the code does more than restore and return.
func (b *Backend) veneerSize(text arch.Code, addr uint64, size int) int {
	if b.at(text, addr) != push(b.minFrame+16) || b.at(text, addr+uint64(size)) != b.restoreTOC() {
		return 0
	}
	for end := size + 7*4; size < end; size += 4 {
		if w := b.at(text, addr+uint64(size)); w == blr || w == bctr {
			return size + 4
		}
	}
	return 0
}

// step reports whether w is an instruction that stubs use, and applies it.
func (s *stubState) step(w uint32, pc uint64) bool {
	t, a, imm := fieldRT(w), fieldRA(w), int64(int16(w))
	source, base, index := s.gpr[t], s.gpr[a], s.gpr[fieldRB(w)]
	if a == r0 {
		base = number(0)
	}
	sum := index.with(index.n + base.n)
	sum.known = sum.known && base.plus(0).known

	var v value
	written := t
	switch op := primary(w); {
	case w == nop, w == cmpldi(r2, 0), op == opSTD && a == r1:
		return true
	case w == readPC:
		s.lr = number(pc + 4)
		return true
	case w == mtspr(lr, t):
		s.lr = source
		return true
	case w == mtspr(ctr, t):
		s.ctr = source
		return true
	case w == mfspr(t, lr):
		v = s.lr
	case op == opADDI:
		v = base.plus(imm)
	case op == opADDIS:
		v = base.plus(imm << 16)
	case op == opLD && w&3 == 0:
		v = base.plus(imm).load()
	case w == add(t, a, fieldRB(w)):
		v = sum
	case w == xForm(21, t, a, fieldRB(w)): // ldx
		v = sum.load()
	case op == opORI:
		written, v = a, source.with(source.n|uint64(uint16(w)))
	case op == opORIS:
		written, v = a, source.with(source.n|uint64(uint16(w))<<16)
	case w == sldi(a, t, 32):
		written, v = a, source.with(source.n<<32)
	case w == xForm(316, t, a, t): // xor with itself, which orders ELFv1's loads
		written, v = a, number(0)
	default:
		return false
	}
	s.gpr[written] = v
	return written == r0 || written == r2 || written == r11 || written == r12
}

// stepPrefixed is step for Power10's pla and pld.
func (s *stubState) stepPrefixed(prefix, suffix uint32, pc uint64) bool {
	v := number(pc).plus(displacement34(prefix, suffix))
	if primary(suffix) == opPLD {
		v = v.load()
	}
	s.gpr[fieldRT(suffix)] = v
	return isRelative(prefix) && (primary(suffix) == opPLD || primary(suffix) == opADDI)
}

// isRelative reports whether a prefix is of a load, store or paddi (types 0
// and 2) that counts from its own address.
func isRelative(prefix uint32) bool { return prefix&(1<<24|1<<23|bitR) == bitR }
