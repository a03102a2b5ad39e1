package x86

import "github.com/ktext/ktext/arch"

// opTestEAX is test $imm32,%eax: five bytes that change only the flags,
// whatever the last four are.
const opTestEAX = 0xa9

// Steps implements [arch.Backend]. It changes one instruction into another of
// the same length. Anything else needs a stop, since a thread may be parked
// at a boundary that the change removes, as among GCC's one-byte nops.
//
// Unless one store is enough, the head of the instruction is replaced by a
// guard that keeps threads from decoding the tail; then the tail is written,
// and then the new head. The guard is the first of these that can be used:
//
//	int3          if traps are caught; this is Linux's protocol
//	jmp to end    if the old or the new instruction is a nop
//	jmp to self   which holds threads until the last phase
//	test          between a nop and a call, where no flag is live, if the two
//	              bytes of a jump cannot be stored at once
func (Backend) Steps(dst []arch.Step, addr uint64, from, to []byte, live arch.Live) ([]arch.Step, error) {
	if len(from) != len(to) {
		return dst, arch.ErrNeedsStop
	}
	lo, hi := 0, len(from)
	for lo < hi && from[lo] == to[lo] {
		lo++
	}
	if lo == hi {
		return dst, nil
	}
	for from[hi-1] == to[hi-1] {
		hi--
	}
	if !isPlainSite(from) || !isPlainSite(to) {
		start, end := changedInsn(from, to, lo)
		if end < hi {
			return dst, arch.ErrNeedsStop
		}
		addr, from, to, lo, hi = addr+uint64(start), from[start:end], to[start:end], lo-start, hi-start
	}

	block := uint64(min(max(live.AtomicStore, 1), 8))
	atomic := func(lo, hi int) bool { return (addr+uint64(lo))&(block-1)+uint64(hi-lo) <= block }
	switch {
	case live.Traps:
		return appendGuarded(dst, addr, to, opTrap), nil
	case atomic(lo, hi):
		return appendStep(dst, 0, addr+uint64(lo), to[lo:hi]), nil
	case atomic(0, 2) && (isNop(from) || isNop(to)):
		return appendGuarded(dst, addr, to, opJump8, byte(len(to)-2)), nil
	case atomic(0, 2):
		return appendGuarded(dst, addr, to, opJump8, 0xfe), nil
	case len(to) == 5 && (from[0] == opCall && isNop(to) || to[0] == opCall && isNop(from)):
		return appendGuarded(dst, addr, to, opTestEAX), nil
	}
	return dst, arch.ErrNeedsStop
}

// isPlainSite reports whether b is a five-byte nop or call, as most sites are.
func isPlainSite(b []byte) bool { return len(b) == 5 && (b[0] == opCall || string(b) == nop5) }

func isNop(code []byte) bool {
	if isPlainSite(code) {
		return code[0] != opCall
	}
	in, _ := Backend{}.Decode(code, 0)
	return in.Is(arch.Nop)
}

// changedInsn returns the bounds of the instruction that has the byte at
// offset, if they are the same in from and to, or else zeros.
func changedInsn(from, to []byte, offset int) (start, end int) {
	var old, changed fields
	for end <= offset {
		if !old.scan(from[end:]) || !changed.scan(to[end:]) || old.length != changed.length {
			return 0, 0
		}
		start, end = end, end+int(old.length)
	}
	return start, end
}

func appendGuarded(dst []arch.Step, addr uint64, to []byte, guard ...byte) []arch.Step {
	dst = appendStep(dst, 0, addr, guard)
	for i := len(guard); i < len(to); i += 8 {
		dst = appendStep(dst, 1, addr+uint64(i), to[i:min(i+8, len(to))])
	}
	return appendStep(dst, 2, addr, to[:len(guard)])
}

func appendStep(dst []arch.Step, phase uint8, addr uint64, b []byte) []arch.Step {
	var word uint64
	for i, c := range b {
		word |= uint64(c) << (i % 8 * 8)
	}
	dst = append(dst, arch.Step{})
	s := &dst[len(dst)-1]
	s.Addr, s.Len, s.Phase = addr, uint8(len(b)), phase
	le.PutUint64(s.Bytes[:], word)
	return dst
}
