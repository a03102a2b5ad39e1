package image

import (
	"bytes"
	"fmt"
	"sync"

	"github.com/ktext/ktext/patch"
)

// addedSection holds the code that patching adds to a file.
const addedSection = ".text.ktext"

// edits is the private copy of each section that has been written to.
type edits struct {
	sync.RWMutex
	sections map[*Section][]byte
}

var _ patch.Text = (*File)(nil)

// isAdded reports whether addr is in code that an earlier patching added.
func (f *File) isAdded(addr uint64) bool {
	s := f.SectionAt(addr)
	return s != nil && s.Name == addedSection
}

// Read fills p with the bytes at addr, as changed by any writes.
func (f *File) Read(addr uint64, p []byte) error {
	f.edits.RLock()
	defer f.edits.RUnlock()
	return f.eachPart(addr, p, func(s *Section, off uint64, part []byte) {
		data := f.edits.sections[s]
		if data == nil {
			data = s.data
		}
		copy(part, data[off:])
	})
}

// Write stores p at addr in a private copy. The file itself never changes.
func (f *File) Write(addr uint64, p []byte) error {
	f.edits.Lock()
	defer f.edits.Unlock()
	if f.edits.sections == nil {
		f.edits.sections = map[*Section][]byte{}
	}
	return f.eachPart(addr, p, func(s *Section, off uint64, part []byte) {
		if f.edits.sections[s] == nil {
			f.edits.sections[s] = bytes.Clone(s.data)
		}
		copy(f.edits.sections[s][off:], part)
	})
}

// eachPart splits the bytes for addr by the sections that they fall in.
func (f *File) eachPart(addr uint64, p []byte, do func(s *Section, off uint64, part []byte)) error {
	return f.guard(func() error {
		for len(p) > 0 {
			s := f.SectionAt(addr)
			if s == nil {
				return fmt.Errorf("has no bytes at %#x", addr)
			}
			n := min(uint64(len(p)), s.Range().End-addr)
			do(s, addr-s.Addr, p[:n])
			addr, p = addr+n, p[n:]
		}
		return nil
	})
}
