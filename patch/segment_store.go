package patch

import (
	"encoding/binary"
	"math/bits"
	"unsafe"

	"github.com/ktext/ktext/arch"
)

// storeInBlock stores the first n bytes of word at p, all in one aligned block
// of 8 bytes, with a single instruction. Go never splits an aligned store of a
// word or less, and Sync does the ordering, so sync/atomic would add only cost.
func storeInBlock(p unsafe.Pointer, word *[8]byte, n uint) {
	off := uint(uintptr(p) % 8)
	if n == 4 && off%4 == 0 {
		// Where instructions are words, storing the next one too would count
		// as a change of it (Arm ARM, "Concurrent modification and execution").
		*(*uint32)(p) = binary.NativeEndian.Uint32(word[:])
		return
	}
	mask := ^uint64(0) >> ((64 - 8*n) % 64) << (8 * off)
	value := binary.LittleEndian.Uint64(word[:]) << (8 * off)
	if binary.NativeEndian.Uint16([]byte{1, 0}) != 1 {
		mask, value = bits.ReverseBytes64(mask), bits.ReverseBytes64(value)
	}
	block := (*uint64)(unsafe.Add(p, -int(off)))
	*block = *block&^mask | value&mask
}

// storePhase takes the steps of one phase, which lie in the segment and are in
// order of site. It is Write without a lock and a flush for each.
func (s *Segment) storePhase(steps []arch.Step, phase uint8) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.mem == nil {
		return errClosed
	}
	mem, base := s.mem, s.span.Start
	for i := range steps {
		st := &steps[i]
		if st.Phase != phase || st.Len == 0 {
			continue
		}
		if st.Addr%8+uint64(st.Len) <= 8 {
			storeInBlock(unsafe.Pointer(&mem[st.Addr-base]), &st.Bytes, uint(st.Len))
		} else {
			copy(mem[st.Addr-base:], st.Bytes[:st.Len])
		}
	}
	if !coherent {
		flushPhase(steps, phase)
	}
	return nil
}

// flushPhase joins neighbours, since each flush waits for its barriers.
func flushPhase(steps []arch.Step, phase uint8) {
	const near = 256
	var start, end uint64
	for _, st := range steps {
		if st.Phase != phase {
			continue
		}
		if st.Addr < start || st.Addr > end+near {
			flushCaches(start, end)
			start, end = st.Addr, st.Addr
		}
		end = max(end, st.Addr+uint64(st.Len))
	}
	flushCaches(start, end)
}
