package image

import (
	"bytes"
	"cmp"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"slices"
	"sort"
	"strings"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/internal/cursor"
)

// Sizes of ELF64's records.
const (
	headerSize  = 64
	segmentSize = 56
	sectionSize = 64
	symbolSize  = 24
	relaSize    = 24
	wordSize    = 8
)

// gnuBuildID is the type of a build ID's note.
const gnuBuildID = 3

// header is what is read when a file is opened.
type header struct {
	kind  Kind
	fixed bool
	// flat is set for a kernel without ELF headers, and wrapped for one that was
	// taken out of its self-extractor.
	flat, wrapped bool
	// inferred is set for a program without section headers.
	inferred    bool
	entry       uint64
	interpreter string
	buildID     []byte
	segments    []elf.ProgHeader
	sections    []Section
	// loaded is the sections that have both an address and bytes, in order of
	// address and not overlapping.
	loaded []*Section
}

// Section is a part of a file. Where a file has no section headers, its
// sections are worked out from what it has.
type Section struct {
	elf.SectionHeader
	data []byte
}

// Range returns the section's addresses.
func (s *Section) Range() arch.Range { return arch.Range{Start: s.Addr, End: s.Addr + s.Size} }

// Executable reports whether the section holds code.
func (s *Section) Executable() bool { return s.allocated() && s.Flags&elf.SHF_EXECINSTR != 0 }

func (s *Section) allocated() bool { return s.Flags&elf.SHF_ALLOC != 0 }
func (s *Section) code() arch.Code { return arch.Code{Addr: s.Addr, Bytes: s.data} }

// Segments returns the program headers. A module has none.
func (f *File) Segments() []elf.ProgHeader { return f.segments }

// Sections returns the sections, in the order of the file.
func (f *File) Sections() []Section { return f.sections }

// Section returns the first section of the given name, or nil.
func (f *File) Section(name string) *Section {
	for i := range f.sections {
		if f.sections[i].Name == name {
			return &f.sections[i]
		}
	}
	return nil
}

// SectionAt returns the section that has bytes at addr, or nil.
func (f *File) SectionAt(addr uint64) *Section {
	i := sort.Search(len(f.loaded), func(i int) bool { return f.loaded[i].Addr > addr })
	if i > 0 && f.loaded[i-1].Range().Contains(addr) {
		return f.loaded[i-1]
	}
	return nil
}

// textAt returns the executable section that has addr, or nil.
func (f *File) textAt(addr uint64) *Section {
	if s := f.SectionAt(addr); s != nil && s.Executable() {
		return s
	}
	return nil
}

// bytesAt returns the mapped bytes from addr to the end of their section.
func (f *File) bytesAt(addr uint64) []byte {
	if s := f.SectionAt(addr); s != nil {
		return s.code().From(addr)
	}
	return nil
}

func damaged(format string, args ...any) error {
	return fmt.Errorf("truncated or damaged ("+format+"); get a fresh copy", args...)
}

func (f *File) parse(backends []arch.Backend) error {
	if err := f.unpack(); err != nil {
		return err
	}
	if err := f.unwrap(); err != nil {
		return err
	}
	switch {
	case len(f.raw) == 0:
		return errors.New("the file is empty")
	case bytes.HasPrefix(f.raw, []byte(elf.ELFMAG)):
		return f.parseELF(backends)
	case isFlatKernel(f.raw):
		return f.parseFlatKernel(backends)
	case bytes.HasPrefix(f.raw, []byte("#!")):
		return errors.New("a script, not machine code; name its interpreter instead")
	}
	return errors.New("not an ELF file or a Linux kernel; name a program, library, kernel or module built for Linux")
}

func (f *File) parseELF(backends []arch.Backend) error {
	if len(f.raw) > elf.EI_CLASS && elf.Class(f.raw[elf.EI_CLASS]) == elf.ELFCLASS32 {
		return errors.New("a 32-bit file; only 64-bit code is supported")
	}
	e, err := elf.NewFile(bytes.NewReader(f.raw))
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return damaged("its headers lie past its end")
	} else if err != nil {
		return damaged("%v", err)
	}
	if err := f.pickBackend(backends, e.Machine, cursor.OrderOf(e.ByteOrder), e.ByteOrder.Uint32(f.raw[48:])); err != nil {
		return err
	}
	f.entry, f.fixed = e.Entry, e.Type == elf.ET_EXEC
	if err := f.readHeaders(e); err != nil {
		return err
	}
	switch {
	case e.Type == elf.ET_REL && f.Section(".modinfo") != nil:
		f.kind, f.name = Module, cmp.Or(f.modInfo("name"), strings.Split(f.name, ".")[0])
		return f.place(Placement{})
	case e.Type == elf.ET_REL:
		return errors.New("an object file; link it first")
	case e.Type != elf.ET_EXEC && e.Type != elf.ET_DYN:
		return fmt.Errorf("an ELF file of type %v; name a program, library, kernel or module", e.Type)
	case f.Section(".init.text") != nil && f.Section("__param") != nil:
		f.kind, f.name, f.interpreter = Kernel, "vmlinux", ""
	case len(f.sections) == 0:
		f.inferSections()
	}
	if err := f.indexSections(); err != nil {
		return err
	}
	if f.kind == Kernel && f.Section(".symtab") == nil && len(f.tables()) < 2 {
		return errNoKallsyms
	}
	return nil
}

func (f *File) pickBackend(backends []arch.Backend, machine elf.Machine, order cursor.Order, flags uint32) error {
	var names []string
	for _, b := range backends {
		info := b.Info()
		if abi := flags & info.FlagsMask; info.Machine == machine && cursor.OrderOf(info.ByteOrder) == order && (abi == 0 || abi == info.Flags) {
			f.backend, f.info, f.order = b, info, order
			return nil
		}
		names = append(names, info.Name)
	}
	endian := "little"
	if order == cursor.Big {
		endian = "big"
	}
	return fmt.Errorf("built for %v (%s-endian, flags %#x), which has no backend; there are %s",
		machine, endian, flags, strings.Join(names, ", "))
}

// slice returns size bytes at an offset of the file, if it has them.
func (f *File) slice(offset, size uint64) ([]byte, bool) {
	c := cursor.At(f.raw, offset, f.order)
	b := c.Bytes(size)
	return b, !c.Bad || size == 0
}

func (f *File) readHeaders(e *elf.File) error {
	// Sections that shared bytes would multiply the work that a file can cause.
	room := uint64(len(f.raw))
	f.sections = make([]Section, len(e.Sections))
	for i, s := range e.Sections {
		f.sections[i].SectionHeader = s.SectionHeader
		if s.Type == elf.SHT_NOBITS || s.Type == elf.SHT_NULL {
			continue
		}
		data, ok := f.slice(s.Offset, s.FileSize)
		if !ok || s.FileSize > room {
			return damaged("section %q does not fit in it", s.Name)
		}
		room -= s.FileSize
		f.sections[i].data = data
		if s.Type == elf.SHT_NOTE {
			f.readNotes(data)
		}
	}
	for _, p := range e.Progs {
		f.segments = append(f.segments, p.ProgHeader)
		// A separate debug file keeps the headers of segments that it lacks.
		data, ok := f.slice(p.Off, p.Filesz)
		switch {
		case len(e.Sections) == 0 && p.Type == elf.PT_LOAD:
			if !ok || p.Filesz > 2*room {
				return damaged("the segment at %#x does not fit in it", p.Vaddr)
			}
			room -= p.Filesz / 2
		case p.Type == elf.PT_INTERP && f.interpreter == "":
			path, _, _ := bytes.Cut(data, []byte{0})
			f.interpreter = string(path)
		case p.Type == elf.PT_NOTE && len(e.Sections) == 0:
			f.readNotes(data)
		}
	}
	return nil
}

func (f *File) readNotes(notes []byte) {
	for c := cursor.At(notes, 0, f.order); c.More() && f.buildID == nil; {
		nameSize, size, kind := uint64(c.U32()), uint64(c.U32()), c.U32()
		name, value := c.Bytes(alignUp(nameSize, 4)), c.Bytes(size)
		if kind == gnuBuildID && string(name) == "GNU\x00" {
			f.buildID = bytes.Clone(value)
		}
		c.Skip(-size % 4)
	}
}

func alignUp(n, to uint64) uint64 { return (n + to - 1) &^ (to - 1) }

// indexSections fills in f.loaded.
func (f *File) indexSections() error {
	f.loaded = nil
	for i := range f.sections {
		s := &f.sections[i]
		if !s.allocated() || len(s.data) == 0 {
			continue
		}
		if s.Size != uint64(len(s.data)) || s.Addr+s.Size < s.Addr {
			return damaged("section %q has an impossible size", s.Name)
		}
		f.loaded = append(f.loaded, s)
	}
	slices.SortStableFunc(f.loaded, func(a, b *Section) int { return cmp.Compare(a.Addr, b.Addr) })
	var end uint64
	f.loaded = slices.DeleteFunc(f.loaded, func(s *Section) bool {
		if s.Addr < end {
			return true
		}
		end = s.Addr + s.Size
		return false
	})
	return nil
}

// addSection adds a section that has no header in the file, and returns its index.
func (f *File) addSection(name string, kind elf.SectionType, flags elf.SectionFlag, addr uint64, data []byte) uint32 {
	size := uint64(len(data))
	f.sections = append(f.sections, Section{elf.SectionHeader{
		Name: name, Type: kind, Flags: flags, Addr: addr, Size: size, FileSize: size,
	}, data})
	return uint32(len(f.sections) - 1)
}
