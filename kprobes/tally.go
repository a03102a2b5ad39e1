package kprobes

import (
	"sync/atomic"

	"github.com/ktext/ktext/internal/detour"
)

// tally counts the hits that come to handlers. A locked addition would be a
// tenth of a hit in a segment, so the first caller gets a word of its own. The
// engine reuses one Hit for each caller, which thus names it.
type tally struct {
	first  atomic.Pointer[detour.Hit]
	own    uint64
	others atomic.Uint64
}

// The race on own is harmless: it has one writer, and a read of a word sees some
// whole write (The Go Memory Model, "Implementation Restrictions").
//
//go:norace
func (t *tally) add(caller *detour.Hit) {
	if first := t.first.Load(); first == caller || first == nil && t.first.CompareAndSwap(nil, caller) {
		t.own++
	} else {
		t.others.Add(1)
	}
}

func (t *tally) load() uint64 { return atomic.LoadUint64(&t.own) + t.others.Load() }

func (t *tally) reset() {
	atomic.StoreUint64(&t.own, 0)
	t.others.Store(0)
	t.first.Store(nil)
}
