package image

import (
	"debug/elf"
	"errors"
	"slices"
	"strings"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/patch"
)

// Added code goes at the end of a module's section, into a kernel's padding,
// and in a program, into a segment of its own.

// addedSection is the section of that segment.
const addedSection = ".text.ktext"

// segmentAlign is the largest page of any architecture.
const segmentAlign = 64 << 10

// room is where code can be added.
type room struct {
	arch.Range
	// grows is the section that becomes longer, unless the room is padding.
	grows *Section
}

// moduleRoom is how far a module's section can grow in its default layout.
func moduleRoom(s *Section) uint64 { return 2048 + s.Size }

// size returns the length of a section in the private copy.
func (f *File) size(s *Section) uint64 {
	f.edits.RLock()
	defer f.edits.RUnlock()
	return uint64(len(f.edits.current(s)))
}

func (f *File) findRoom(h hook) room {
	switch f.kind {
	case Kernel:
		padding, text := f.findPadding(), f.Section(".text")
		if next := f.Section(".rodata"); text != nil && next != nil && next.Offset-text.Offset == next.Addr-text.Addr {
			// The linker may have left the last of the padding out of the section.
			tail := arch.Range{Start: text.Addr + f.size(text), End: min(f.symbolAddr("_etext"), next.Addr)}
			if tail.Start < tail.End && tail.Len() > padding.Len() && f.SectionAt(tail.End-1) == nil {
				return room{tail, text}
			}
		}
		return room{Range: padding}
	case Module:
		// In the hook's own section, the way to it needs no relocation.
		s := f.textAt(h.addr)
		if s == nil {
			if s = f.Section(".text"); s == nil {
				return room{}
			}
		}
		end := s.Addr + s.Size + moduleRoom(s)
		for _, other := range f.loaded {
			if other.Addr > s.Addr {
				end = min(end, other.Addr)
			}
		}
		return room{arch.Range{Start: s.Addr + f.size(s), End: end}, s}
	}
	s := f.Section(addedSection)
	if s == nil {
		s = f.newSegment()
	}
	return room{arch.Range{Start: s.Addr + f.size(s), End: ^uint64(0)}, s}
}

// newSegment returns an empty section that follows all that a program loads.
func (f *File) newSegment() *Section {
	f.edits.Lock()
	defer f.edits.Unlock()
	if f.edits.segment == nil {
		var end uint64
		for _, p := range f.segments {
			if p.Type == elf.PT_LOAD {
				end = max(end, p.Vaddr+p.Memsz)
			}
		}
		f.edits.segment = &Section{SectionHeader: elf.SectionHeader{
			Name: addedSection, Type: elf.SHT_PROGBITS, Flags: elf.SHF_ALLOC | elf.SHF_EXECINSTR,
			Addr: alignUp(end, segmentAlign), Addralign: 16,
		}}
	}
	return f.edits.segment
}

// spareByte returns the address just past a program's data, if that is in the same
// page and added code has a use for it, or zero. A copy with such code has one more
// byte of .bss there.
func (f *File) spareByte() (addr uint64) {
	if _, wanted := f.backend.(arch.CachingWrapper); !wanted || f.kind != Program {
		return 0
	}
	for _, p := range f.segments {
		if p.Type == elf.PT_LOAD && p.Flags&elf.PF_W != 0 {
			addr = max(addr, p.Vaddr+p.Memsz)
		}
	}
	if addr%4096 == 0 {
		return 0
	}
	return addr
}

// findPadding returns the longest padding in a kernel's text. It is one repeated
// byte, with no symbol in it, after a function of known size or a label such as
// __sched_text_end. Blank space after any other label may be filled at run time.
func (f *File) findPadding() (longest arch.Range) {
	text := f.Section(".text")
	if text == nil {
		return longest
	}
	f.edits.RLock()
	code := arch.Code{Addr: text.Addr, Bytes: f.edits.current(text)}
	f.edits.RUnlock()
	bounds := []uint64{code.End()}
	var starts []uint64
	taken := map[uint64]bool{}
	for name, s := range f.Symbols() {
		if !text.Range().Contains(s.Addr) {
			continue
		}
		if bounds = append(bounds, s.Addr); strings.HasSuffix(name, "_end") && isTextBound([]byte(name)) {
			starts = append(starts, s.Addr)
		} else if taken[s.Addr] = taken[s.Addr] || !isTextBound([]byte(name)); s.Size > 0 && !f.sizeless() {
			starts = append(starts, s.Addr+s.Size)
		}
	}
	slices.Sort(bounds)
	const margin = 32 // keeps clear of what leads into the next function
	for _, start := range starts {
		next, _ := slices.BinarySearch(bounds, start+1)
		if next == len(bounds) || taken[start] || bounds[next]-start <= longest.Len()+margin {
			continue
		}
		b := code.At(start, int(bounds[next]-start-margin))
		n := len(b) - 1
		for n > 0 && b[n-1] == b[n] {
			n--
		}
		// What an earlier patch put here may end in that byte.
		gap := arch.Range{Start: alignUp(start+uint64(n)+margin, 16), End: bounds[next] - margin}
		if b != nil && gap.Start < gap.End && gap.Len() > longest.Len() {
			longest = gap
		}
	}
	return longest
}

// commitWith commits a batch together with code for the start of a room.
func (f *File) commitWith(batch *patch.Batch, r room, code []byte) error {
	if len(code) == 0 {
		return batch.Commit()
	}
	if f.kind == Program && f.Section(addedSection) == nil && f.spareSegment() < 0 {
		return errors.New("has no program header to spare for added code; link it with --build-id, or use a raw call")
	}
	resize := func(end uint64) {
		if r.grows != nil {
			f.edits.resize(r.grows, end-r.grows.Addr)
		}
	}
	resize(r.Start + uint64(len(code)))
	old := make([]byte, len(code))
	err := f.Read(r.Start, old)
	if err == nil {
		batch.Replace(r.Start, old, code)
		err = batch.Commit()
	}
	if err != nil {
		resize(r.Start)
	}
	return err
}

// spareSegment returns the index of a program header that a program can run
// without, or -1. Notes stay in their sections, and the one that the loader
// needs has a header of its own.
func (f *File) spareSegment() int {
	spare := -1
	for i, p := range f.segments {
		if p.Type != elf.PT_NOTE {
			continue
		}
		if slices.ContainsFunc(f.segments, func(q elf.ProgHeader) bool { return q.Type == elf.PT_GNU_PROPERTY && q.Off == p.Off }) {
			return i
		}
		spare = i
	}
	return spare
}
