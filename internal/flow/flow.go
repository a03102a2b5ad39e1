// Package flow finds where control can enter and leave the code of an object.
// A jump may only overwrite bytes that nothing enters, so this is what the
// safety of jump probes rests on.
package flow

import (
	"slices"
	"sort"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/target"
)

// Map is what is known about the text of one object. It is not safe for
// concurrent use.
type Map struct {
	// Funcs is the object's functions.
	Funcs []target.Func

	object target.Object
	prober arch.Prober
	align  uint64
	runs   []run
	recent *run
	traits []funcTraits
	// switches has the indirect jumps that are known to stay in their function.
	switches map[uint64]bool
}

// run is a stretch of text with the marks of each byte.
type run struct {
	arch.Code
	marks []mark
	ours  bool // Bytes is our own copy
}

type mark uint8

const (
	jumpedTo   mark = 1 << iota // certainly code that is entered
	referenced                  // its address is taken: code or data
	resumed                     // a thread may come back here from a call or the kernel
	padding                     // never runs
	exclusive                   // inside a load-exclusive/store-exclusive sequence
	held                        // padding that holds a jump
	calls                       // the start of a call
	leaves                      // the start of a return, or of a jump that may not stay inside

	entered = jumpedTo | referenced | resumed
)

type funcTraits uint8

const (
	// opaque functions have an indirect jump that may go anywhere in them.
	opaque funcTraits = 1 << iota
	// garbled functions have reachable bytes that do not decode.
	garbled
	// intricate functions have data or an indirect jump, so marks alone do not
	// show their exits.
	intricate

	unknown = opaque | garbled
)

// New returns a map that knows only the bytes of an object, and serves for
// nothing but [Map.Rewrite] and [Map.Bytes] before [Map.Scan].
func New(object target.Object, prober arch.Prober) *Map {
	m := &Map{Funcs: object.Funcs(), object: object, prober: prober, align: uint64(prober.Info().Align), recent: &run{}}
	for _, code := range object.Text() {
		m.runs = append(m.runs, run{Code: code, marks: make([]mark, len(code.Bytes))})
	}
	return m
}

// Scan decodes all the text, and returns m.
func (m *Map) Scan() *Map {
	m.traits, m.switches = make([]funcTraits, len(m.Funcs)), map[uint64]bool{}
	entries := make(chan []uint64)
	go func() { entries <- m.object.Entries() }()
	m.scan()
	for _, addr := range <-entries {
		// A symbol or a pointer may as well name a table in the text.
		m.set(addr, resumed)
	}
	return m
}

// runAt returns the run that has addr, or nil.
func (m *Map) runAt(addr uint64) *run {
	if addr-m.recent.Addr < uint64(len(m.recent.marks)) {
		return m.recent
	}
	return m.findRun(addr)
}

func (m *Map) findRun(addr uint64) *run {
	i := sort.Search(len(m.runs), func(i int) bool { return m.runs[i].End() > addr })
	if i == len(m.runs) || addr < m.runs[i].Addr {
		return nil
	}
	m.recent = &m.runs[i]
	return m.recent
}

func (m *Map) has(addr uint64, k mark) bool {
	r := m.runAt(addr)
	return r != nil && r.marks[addr-r.Addr]&k != 0
}

func (m *Map) set(addr uint64, k mark) {
	if r := m.runAt(addr); r != nil {
		r.marks[addr-r.Addr] |= k
	}
}

// Bytes returns the text from addr on, or nil if addr is not in text.
func (m *Map) Bytes(addr uint64) []byte {
	if r := m.runAt(addr); r != nil {
		return r.From(addr)
	}
	return nil
}

// Entered reports whether a thread may arrive at an address from start up to
// end in some other way than from the instruction before.
func (m *Map) Entered(start, end uint64) bool {
	if r := m.recent; r.Addr <= start && start <= end && end <= r.End() {
		return anyMark(r.marks[start-r.Addr:end-r.Addr], entered)
	}
	for addr := start; addr < end; addr++ {
		if m.has(addr, entered) {
			return true
		}
	}
	return false
}

// Enter records a way in that was seen at run time.
func (m *Map) Enter(addr uint64) { m.set(addr, resumed) }

// Spare reports whether the bytes from start up to end are padding that never
// runs and that nobody holds.
func (m *Map) Spare(start, end uint64) bool {
	for addr := start; addr < end; addr++ {
		if !m.has(addr, padding) || m.has(addr, entered|held) {
			return false
		}
	}
	// Data can look like padding, and only its first byte is referred to.
	for addr := start - 1; m.has(addr, padding); addr-- {
		if m.has(addr, entered) {
			return false
		}
	}
	return true
}

// Held reports whether somebody holds the byte at addr.
func (m *Map) Held(addr uint64) bool { return m.has(addr, held) }

// Hold takes or gives back the bytes from start up to end.
func (m *Map) Hold(start, end uint64, take bool) {
	r := m.runAt(start)
	for i := start - r.Addr; i < end-r.Addr; i++ {
		if r.marks[i] &^= held; take {
			r.marks[i] |= held
		}
	}
}

// Exclusive reports whether the instruction at addr is part of a sequence that
// any extra store or trap would make fail forever.
func (m *Map) Exclusive(addr uint64) bool { return m.has(addr, exclusive) }

// Opaque reports whether any instruction of a function may be a way in.
func (m *Map) Opaque(fn int) bool { return m.traits[fn]&unknown != 0 }

// IsSwitch reports whether the indirect jump at addr stays in its function.
func (m *Map) IsSwitch(addr uint64) bool { return m.switches[addr] }

// Rewrite records that whole instructions at addr have been replaced.
func (m *Map) Rewrite(addr uint64, code []byte) {
	r := m.runAt(addr)
	if r == nil {
		return
	}
	if !r.ours {
		r.Bytes, r.ours = slices.Clone(r.Bytes), true
	}
	copy(r.From(addr), code)
	m.set(addr+uint64(len(code)), resumed)
}
