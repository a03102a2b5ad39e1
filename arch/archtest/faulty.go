package archtest

import (
	"errors"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/patch"
)

// ErrInjected is the failure of a [FaultyText].
var ErrInjected = errors.New("injected fault")

// Fault says which calls of a method fail, counting from 1. In its zero value
// none does.
type Fault struct {
	// At is the first call that fails, and Stuck makes all later ones fail too.
	At    int
	Stuck bool
	// Calls counts the calls so far.
	Calls int
}

// Hit reports whether a call has failed.
func (f *Fault) Hit() bool { return f.At > 0 && f.Calls >= f.At }

func (f *Fault) next() bool {
	f.Calls++
	return f.Hit() && (f.Stuck || f.Calls == f.At)
}

// FaultyText is a [patch.LiveText] that passes calls on to another text, except
// for those that it is told to fail.
type FaultyText struct {
	Text                 patch.Text
	Reads, Writes, Syncs Fault
	// Torn makes the first failing write store half its bytes, unless that
	// write is one that Offer promises to be atomic.
	Torn bool
	// Running and Offer are what Live returns.
	Running bool
	Offer   arch.Live
	// Wrote, unless nil, is called after each write that stored anything.
	Wrote func(addr uint64, n int)
}

// Read implements [patch.Text].
func (t *FaultyText) Read(addr uint64, p []byte) error {
	if t.Reads.next() {
		return ErrInjected
	}
	return t.Text.Read(addr, p)
}

// Write implements [patch.Text].
func (t *FaultyText) Write(addr uint64, p []byte) error {
	var injected error
	if t.Writes.next() {
		block := uint64(max(t.Offer.AtomicStore, 1))
		if !t.Torn || t.Writes.Calls > t.Writes.At || addr%block+uint64(len(p)) <= block {
			return ErrInjected
		}
		p, injected = p[:len(p)/2], ErrInjected
	}
	if err := t.Text.Write(addr, p); err != nil {
		return err
	}
	if t.Wrote != nil {
		t.Wrote(addr, len(p))
	}
	return injected
}

// Live implements [patch.LiveText].
func (t *FaultyText) Live() (live arch.Live, running bool) { return t.Offer, t.Running }

// Sync implements [patch.LiveText].
func (t *FaultyText) Sync() error {
	if t.Syncs.next() {
		return ErrInjected
	}
	return nil
}
