package image

import (
	"debug/elf"
	"slices"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/internal/cursor"
	"github.com/ktext/ktext/target"
)

// Packed relative relocations, which debug/elf does not name.
const (
	sectionRELR elf.SectionType = 19
	tagRELRSize elf.DynTag      = 35
	tagRELR     elf.DynTag      = 36
)

func (f *File) dynamicTags() map[elf.DynTag]uint64 {
	tags := map[elf.DynTag]uint64{}
	if i := slices.IndexFunc(f.segments, func(p elf.ProgHeader) bool { return p.Type == elf.PT_DYNAMIC }); i >= 0 {
		data, _ := f.slice(f.segments[i].Off, f.segments[i].Filesz)
		for ; len(data) >= 2*wordSize && f.order.U64(data) != 0; data = data[2*wordSize:] {
			tags[elf.DynTag(f.order.U64(data))] = f.order.U64(data[wordSize:])
		}
	}
	return tags
}

// inferSections gives sections to a file that has only program headers.
func (f *File) inferSections() {
	f.inferred = true
	f.addSection("", elf.SHT_NULL, 0, 0, nil)
	var runs []arch.Code
	tags := f.dynamicTags()
	var frameHeader arch.Code
	for _, p := range f.segments {
		data, _ := f.slice(p.Off, p.Filesz)
		switch p.Type {
		case elf.PT_LOAD:
			name, flags := ".data", elf.SHF_ALLOC
			if p.Flags&elf.PF_X != 0 {
				name, flags = ".text", flags|elf.SHF_EXECINSTR
			}
			f.sections[f.addSection(name, elf.SHT_PROGBITS, flags, p.Vaddr, data)].Offset = p.Off
			runs = append(runs, arch.Code{Addr: p.Vaddr, Bytes: data})
		case elf.PT_GNU_EH_FRAME:
			frameHeader = arch.Code{Addr: p.Vaddr, Bytes: data}
		}
	}
	from := func(tag elf.DynTag) []byte {
		if tags[tag] == 0 {
			return nil
		}
		return target.BytesAt(runs, tags[tag])
	}
	add := func(name string, kind elf.SectionType, tag elf.DynTag, size uint64, link uint32) uint32 {
		b := from(tag)
		i := f.addSection(name, kind, 0, tags[tag], b[:min(size, uint64(len(b)))])
		f.sections[i].Link = link
		return i
	}
	n := f.countDynamicSymbols(from(elf.DT_HASH), from(elf.DT_GNU_HASH))
	if n == 0 && tags[elf.DT_STRTAB] > tags[elf.DT_SYMTAB] {
		n = (tags[elf.DT_STRTAB] - tags[elf.DT_SYMTAB]) / symbolSize
	}
	names := add(".dynstr", elf.SHT_STRTAB, elf.DT_STRTAB, tags[elf.DT_STRSZ], 0)
	symbols := add(".dynsym", elf.SHT_DYNSYM, elf.DT_SYMTAB, n*symbolSize, names)
	add(".gnu.version", elf.SHT_GNU_VERSYM, elf.DT_VERSYM, n*2, symbols)
	add(".rela.dyn", elf.SHT_RELA, elf.DT_RELA, tags[elf.DT_RELASZ], symbols)
	add(".rela.plt", elf.SHT_RELA, elf.DT_JMPREL, tags[elf.DT_PLTRELSZ], symbols)
	add(".relr.dyn", sectionRELR, tagRELR, tags[tagRELRSize], 0)

	c := cursor.At(frameHeader.Bytes, 1, f.order)
	encoding := c.U8()
	c.Skip(2)
	if addr := readPointer(&c, encoding, frameHeader.Addr); !c.Bad {
		f.addSection(".eh_frame", elf.SHT_PROGBITS, 0, addr, target.BytesAt(runs, addr))
	}
}

// countDynamicSymbols takes the length of .dynsym from a hash table. It is zero
// if the table cannot tell, as when nothing is exported.
func (f *File) countDynamicSymbols(hash, gnuHash []byte) uint64 {
	if len(hash) >= 8 {
		return uint64(f.order.U32(hash[4:]))
	}
	c := cursor.At(gnuHash, 0, f.order)
	buckets, first, bloom := c.U32(), uint64(c.U32()), uint64(c.U32())
	c.Skip(4 + bloom*wordSize)
	var last uint64
	for ; buckets > 0 && c.More(); buckets-- {
		last = max(last, uint64(c.U32()))
	}
	if last == 0 || last < first {
		return 0
	}
	for c.Skip((last - first) * 4); c.More() && c.U32()&1 == 0; {
		last++
	}
	return last + 1
}
