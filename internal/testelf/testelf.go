// Package testelf makes small ELF files and kernels without a compiler, as seeds
// for fuzzing and for tests that run anywhere.
package testelf

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"fmt"
	"slices"
)

var le = binary.LittleEndian

// Text is the address of a program's first function.
const Text = 0x401000

// File is an x86-64 file. Its sections are numbered from 1.
type File struct {
	Type     elf.Type
	Sections []*Section
}

// Section is a part of a [File].
type Section struct {
	Name       string
	Type       elf.SectionType
	Flags      elf.SectionFlag
	Addr       uint64
	Link, Info uint32
	Data       []byte
}

// Section returns the section of the given name, which must exist.
func (f *File) Section(name string) *Section {
	return f.Sections[slices.IndexFunc(f.Sections, func(s *Section) bool { return s.Name == name })]
}

// Add adds a section that is not loaded.
func (f *File) Add(name string, data []byte) {
	f.Sections = append(f.Sections, &Section{Name: name, Type: elf.SHT_PROGBITS, Data: data})
}

func encode(values ...any) (b []byte) {
	for _, v := range values {
		b, _ = binary.Append(b, le, v)
	}
	return b
}

// functions returns the sections for first and second, which have five nops, and
// third, which only returns. They are 16 bytes apart.
func functions(addr uint64) []*Section {
	nops, padding := "\x90\x90\x90\x90\x90", "\xcc\xcc\xcc\xcc\xcc\xcc\xcc\xcc\xcc\xcc"
	symbols := encode(elf.Sym64{})
	for i, name := range []uint32{1, 7, 14} {
		symbols = append(symbols, encode(elf.Sym64{
			Name: name, Info: elf.ST_INFO(elf.STB_GLOBAL, elf.STT_FUNC), Shndx: 1, Value: addr + 16*uint64(i), Size: []uint64{6, 6, 1}[i],
		})...)
	}
	return []*Section{
		{".text", elf.SHT_PROGBITS, elf.SHF_ALLOC | elf.SHF_EXECINSTR, addr, 0, 0, []byte(nops + "\xc3" + padding + nops + "\xc3" + padding + "\xc3")},
		{".symtab", elf.SHT_SYMTAB, 0, 0, 3, 1, symbols},
		{".strtab", elf.SHT_STRTAB, 0, 0, 0, 0, []byte("\x00first\x00second\x00third\x00")},
	}
}

// Program returns a program with a site in each of first and second.
func Program() *File {
	// One CIE, with absolute addresses, and a description of first with an LSDA.
	frames := encode(
		uint32(24), uint32(0), []byte("\x01zLR\x00\x01\x78\x10\x02\x00\x00\x0c\x07\x08\x90\x01\x00\x00\x00\x00"),
		uint32(32), uint32(32), uint64(Text), uint64(6), uint8(8), uint64(0x404000), []byte{0x45, 0x0e, 16}, uint32(0),
	)
	return &File{elf.ET_EXEC, append(functions(Text),
		&Section{"__mcount_loc", elf.SHT_PROGBITS, elf.SHF_ALLOC, 0x402000, 0, 0, encode(uint64(Text), uint64(Text+16))},
		&Section{".eh_frame", elf.SHT_PROGBITS, elf.SHF_ALLOC, 0x403000, 0, 0, frames},
		&Section{".gcc_except_table", elf.SHT_PROGBITS, elf.SHF_ALLOC, 0x404000, 0, 0, []byte{0xff, 0xff, 1, 4, 0, 5, 5, 0}},
		&Section{".rela.dyn", elf.SHT_RELA, elf.SHF_ALLOC, 0x405000, 0, 0, encode(elf.Rela64{Off: 0x406000, Info: uint64(elf.R_X86_64_RELATIVE), Addend: Text})},
	)}
}

// Module returns a Linux module with the same functions.
func Module() *File {
	entry := func(i uint32) elf.Rela64 {
		return elf.Rela64{Off: 8 * uint64(i), Info: elf.R_INFO(i+1, uint32(elf.R_X86_64_64))}
	}
	return &File{elf.ET_REL, append(functions(0),
		&Section{"__mcount_loc", elf.SHT_PROGBITS, elf.SHF_ALLOC, 0, 0, 0, make([]byte, 16)},
		&Section{".rela__mcount_loc", elf.SHT_RELA, 0, 0, 2, 4, encode(entry(0), entry(1))},
		&Section{".modinfo", elf.SHT_PROGBITS, elf.SHF_ALLOC, 0, 0, 0, []byte("name=tiny\x00")},
	)}
}

// Bytes returns the file. A program has a segment for its text, and an empty note.
func (f *File) Bytes() []byte {
	const headerSize, segmentSize = 64, 56
	out := make([]byte, headerSize+2*segmentSize)
	names, headers := []byte("\x00"), []elf.Section64{{}}
	table := &Section{Name: ".shstrtab", Type: elf.SHT_STRTAB}
	for _, s := range append(slices.Clone(f.Sections), table) {
		name := uint32(len(names))
		names = append(append(names, s.Name...), 0)
		table.Data = names
		headers = append(headers, elf.Section64{
			Name: name, Type: uint32(s.Type), Flags: uint64(s.Flags), Addr: s.Addr,
			Off: uint64(len(out)), Size: uint64(len(s.Data)), Link: s.Link, Info: s.Info, Addralign: 8,
		})
		out = pad(append(out, s.Data...))
	}
	head := elf.Header64{
		Ident: [16]byte{0x7f, 'E', 'L', 'F', 2, 1, 1}, Type: uint16(f.Type), Machine: uint16(elf.EM_X86_64), Version: 1,
		Shoff: uint64(len(out)), Ehsize: headerSize, Shentsize: 64, Shnum: uint16(len(headers)), Shstrndx: uint16(len(headers) - 1),
	}
	if f.Type != elf.ET_REL {
		head.Phoff, head.Phentsize, head.Phnum = headerSize, segmentSize, 2
	}
	text := headers[1]
	copy(out, encode(head,
		elf.Prog64{Type: uint32(elf.PT_LOAD), Flags: uint32(elf.PF_R | elf.PF_X), Off: text.Off, Vaddr: text.Addr, Filesz: text.Size, Memsz: text.Size},
		elf.Prog64{Type: uint32(elf.PT_NOTE)},
	))
	return append(out, encode(headers)...)
}

func pad(b []byte) []byte { return append(b, make([]byte, -len(b)&7)...) }

// FlatKernel returns an arm64 Image with 300 functions of one instruction, which
// only its kallsyms name.
func FlatKernel() []byte {
	const base, start, count = 0xffff800080000000, 64, 300
	const end = start + 4*count
	var names, offsets, markers []byte
	add := func(name string, offset int) {
		if len(offsets)%(4*256) == 0 {
			markers = le.AppendUint32(markers, uint32(len(names)))
		}
		names, offsets = append(append(names, byte(len(name))), name...), le.AppendUint32(offsets, uint32(offset))
	}
	add("T_stext", start)
	for i := range count {
		add(fmt.Sprint("tf", i), start+4*i)
	}
	for _, name := range []string{"T_etext", "T_sinittext", "T_einittext"} {
		add(name, end)
	}
	tokens, index := []byte("?\x00"), make([]byte, 2)
	for c := 1; c < 256; c++ {
		tokens, index = append(tokens, byte(c), 0), le.AppendUint16(index, uint16(len(tokens)))
	}
	return slices.Concat(
		make([]byte, 56), []byte("ARM\x64\x00\x00\x00\x00"), bytes.Repeat([]byte("\xc0\x03\x5f\xd6"), count),
		encode(uint64(len(offsets)/4)), pad(names), pad(markers), tokens, index, pad(offsets), encode(uint64(base)),
	)
}
