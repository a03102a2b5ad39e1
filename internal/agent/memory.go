package agent

import (
	"encoding/binary"
	"math/bits"
	"sync/atomic"
	"unsafe"
)

// memory is a view of words that a target reads and writes in its own byte
// order. Go's atomics are sequentially consistent, so each load here pairs with
// a releasing store in a routine, and each store with an acquiring load.
type memory struct {
	bytes   []byte
	swapped bool
}

func newMemory(bytes []byte, order binary.ByteOrder) memory {
	probe := []byte{1, 0}
	return memory{bytes, order.Uint16(probe) != binary.NativeEndian.Uint16(probe)}
}

func (m memory) slice(off, size int) memory { return memory{m.bytes[off : off+size], m.swapped} }

func (m memory) word32(off int) *uint32 { return (*uint32)(unsafe.Pointer(&m.bytes[off])) }

// words returns n words as they lie, for use with order.
func (m memory) words(off, n int) []uint64 {
	return unsafe.Slice((*uint64)(unsafe.Pointer(unsafe.SliceData(m.bytes[off:off+8*n]))), n)
}

// order converts between the target's byte order and ours.
func (m memory) order(v uint64) uint64 {
	if m.swapped {
		return bits.ReverseBytes64(v)
	}
	return v
}

// reorder is order for words in place.
func (m memory) reorder(words []uint64) {
	if m.swapped {
		for i, w := range words {
			words[i] = bits.ReverseBytes64(w)
		}
	}
}

func (m memory) order32(v uint32) uint32 {
	if m.swapped {
		return bits.ReverseBytes32(v)
	}
	return v
}

func (m memory) load(off int) uint64       { return m.order(atomic.LoadUint64(&m.words(off, 1)[0])) }
func (m memory) store(off int, v uint64)   { atomic.StoreUint64(&m.words(off, 1)[0], m.order(v)) }
func (m memory) load32(off int) uint32     { return m.order32(atomic.LoadUint32(m.word32(off))) }
func (m memory) store32(off int, v uint32) { atomic.StoreUint32(m.word32(off), m.order32(v)) }
