package image

import (
	"bytes"
	"fmt"
	"slices"
	"sync"

	"github.com/ktext/ktext/patch"
)

// edits is the private copy of each section that has been written to.
type edits struct {
	sync.RWMutex
	sections map[*Section][]byte
	// grown is those whose size has changed.
	grown []*Section
	// segment is the section that has been added to a program.
	segment *Section

	// linking is held while code is added or the file is saved, and guards jumps.
	linking sync.Mutex
	// jumps is the added instructions that go to a module's imports.
	jumps []branch
}

var (
	_ patch.Text   = (*File)(nil)
	_ patch.Gapper = (*File)(nil)
)

func (e *edits) current(s *Section) []byte {
	if data, ok := e.sections[s]; ok {
		return data
	}
	return s.data
}

func (e *edits) writable(s *Section) []byte {
	if e.sections == nil {
		e.sections = map[*Section][]byte{}
	}
	if _, ok := e.sections[s]; !ok {
		e.sections[s] = bytes.Clone(s.data)
	}
	return e.sections[s]
}

// resize cuts a section short, or adds zeros to it.
func (e *edits) resize(s *Section, size uint64) {
	e.Lock()
	defer e.Unlock()
	data := e.writable(s)
	if !slices.Contains(e.grown, s) {
		e.grown = append(e.grown, s)
	}
	e.sections[s] = append(data, make([]byte, size-min(size, uint64(len(data))))...)[:size]
}

// MaxGap implements [patch.Gapper]. There may be holes between sections.
func (f *File) MaxGap() int { return 0 }

// Read fills p with the bytes at addr, as changed by any writes.
func (f *File) Read(addr uint64, p []byte) error {
	f.edits.RLock()
	defer f.edits.RUnlock()
	return f.eachPart(addr, p, func(s *Section, part []byte, off uint64) int { return copy(part, f.edits.current(s)[off:]) })
}

// Write stores p at addr in a private copy. The file itself never changes.
func (f *File) Write(addr uint64, p []byte) error {
	f.edits.Lock()
	defer f.edits.Unlock()
	return f.eachPart(addr, p, func(s *Section, part []byte, off uint64) int { return copy(f.edits.writable(s)[off:], part) })
}

// eachPart goes through the sections that the bytes for addr fall in.
func (f *File) eachPart(addr uint64, p []byte, transfer func(s *Section, part []byte, off uint64) int) error {
	return f.guard(func() error {
		for len(p) > 0 {
			s := f.editedAt(addr)
			if s == nil {
				return fmt.Errorf("has no bytes at %#x", addr)
			}
			n := transfer(s, p, addr-s.Addr)
			addr, p = addr+uint64(n), p[n:]
		}
		return nil
	})
}

// editedAt is SectionAt for the private copy, where sections may have grown.
func (f *File) editedAt(addr uint64) *Section {
	if s := f.SectionAt(addr); s != nil {
		return s
	}
	for _, s := range f.edits.grown {
		if addr-s.Addr < uint64(len(f.edits.current(s))) {
			return s
		}
	}
	return nil
}
