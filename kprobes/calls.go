package kprobes

import (
	"math/bits"
	"sync/atomic"
	"unsafe"
)

// callTable holds the calls that return probes are waiting on. It takes no lock
// and allocates nothing: a call belongs to the one thread that runs on its
// stack, and only claiming or freeing a slot needs to be atomic. It holds no
// pointers, so pages that are never used cost nothing.
type callTable struct {
	keys  []atomic.Uint64 // zero if free
	calls []pendingCall
	// used has a bit for each group of slots that may have a call.
	used []atomic.Uint64
}

// pendingCall is one call of a probed function.
type pendingCall struct {
	returnAddr uint64
	sp         uint64
	owner      atomic.Uint32 // its probe's number
	pid, tid   atomic.Int32
	salt       uint32 // which of its probe's functions it is a call of
	data       uint32 // 1 + its index in a dataPool
	// stacked counts the later calls, made by tail calls, that return with it.
	// Each of those has its place among them, from 1, as its depth.
	stacked, depth uint32
	flags          callFlags
}

// handOver ends a goroutine's use of a call. Its thread's next hit may be served
// by another, and Go's memory model knows no order that runs through the target.
// It pairs with any load of the owner.
func (c *pendingCall) handOver() { c.owner.Add(0) }

type callFlags uint8

const (
	leftByTail   callFlags = 1 << iota
	looping                // the entry is about to be run again
	unfollowed             // counted as missed, since its return may not be seen
	endsInCallee           // only the exits of its tail callee can end it
)

// callProbes is how far from its home a call may lie.
const callProbes = 32

// callGroup is how many slots share a bit of [callTable.used].
const callGroup = 64

func newCallTable(calls int) *callTable {
	size := 1 << bits.Len(uint(4*max(calls, callProbes)-1))
	return &callTable{make([]atomic.Uint64, size), make([]pendingCall, size), make([]atomic.Uint64, size/callGroup/64+1)}
}

// mix hashes a word into a key, which is never zero.
func mix(key, word uint64) uint64 {
	hi, lo := bits.Mul64(key^0x9e3779b97f4a7c15, word^0xd6e8feb86659fd93)
	return (hi ^ lo + key) | 1<<63
}

// find returns the slot that has a key, or -1.
func (t *callTable) find(key uint64) int {
	for i := range uint64(callProbes) {
		if slot := (key + i) & uint64(len(t.keys)-1); t.keys[slot].Load() == key {
			t.calls[slot].owner.Load() // pairs with handOver
			return int(slot)
		}
	}
	return -1
}

// claim returns a slot for a key, or -1.
func (t *callTable) claim(key uint64) int {
	for i := range uint64(callProbes) {
		if slot := (key + i) & uint64(len(t.keys)-1); t.keys[slot].Load() == 0 && t.keys[slot].CompareAndSwap(0, key) {
			if word, bit := &t.used[slot/callGroup/64], uint64(1)<<(slot/callGroup%64); word.Load()&bit == 0 {
				word.Or(bit)
			}
			return int(slot)
		}
	}
	return -1
}

// taken lists the slots that have a call, while others may be claimed. Calls of
// it do not overlap.
func (t *callTable) taken() (slots []int) {
	for i := range t.used {
		// claim sets a bit after its key, so one of us sees the other.
		for word := t.used[i].Swap(0); word != 0; word &= word - 1 {
			bit := bits.TrailingZeros64(word)
			for slot := range callGroup {
				if slot += (64*i + bit) * callGroup; t.keys[slot].Load() != 0 {
					slots = append(slots, slot)
					t.used[i].Or(1 << bit)
				}
			}
		}
	}
	return slots
}

// dataPool hands out equal pieces of per-call data without a lock.
type dataPool struct {
	size  int
	bytes []byte
	fresh atomic.Uint32 // how many pieces have ever been handed out
	// free is a stack: 1 + the index of its top, below a count of pops that
	// keeps a stale top from being taken for the current one.
	free atomic.Uint64
	next []atomic.Uint32
}

func newDataPool(size, pieces int) *dataPool {
	words := make([]uint64, size/8*pieces)
	return &dataPool{size: size, bytes: unsafe.Slice((*byte)(unsafe.Pointer(&words[0])), 8*len(words)), next: make([]atomic.Uint32, pieces)}
}

// get returns 1 + the index of a piece, or zero.
func (p *dataPool) get() uint32 {
	for {
		top := p.free.Load()
		piece := uint32(top)
		if piece == 0 {
			break
		}
		if p.free.CompareAndSwap(top, (top>>32+1)<<32|uint64(p.next[piece-1].Load())) {
			return piece
		}
	}
	if int(p.fresh.Load()) < len(p.next) {
		if piece := p.fresh.Add(1); int(piece) <= len(p.next) {
			return piece
		}
	}
	return 0
}

func (p *dataPool) put(piece uint32) {
	for {
		top := p.free.Load()
		p.next[piece-1].Store(uint32(top))
		if p.free.CompareAndSwap(top, top>>32<<32|uint64(piece)) {
			return
		}
	}
}

func (p *dataPool) piece(piece uint32, size int) []byte {
	return p.bytes[int(piece-1)*p.size:][:size:size]
}
