package image

import (
	"debug/elf"
	"iter"

	"github.com/ktext/ktext/arch"
)

// reloc is a relocation. place is an address, or in a module an offset.
type reloc struct {
	place, addend uint64
	kind, symbol  uint32
}

func (f *File) relocAt(b []byte) reloc {
	info := f.order.U64(b[8:])
	return reloc{f.order.U64(b), f.order.U64(b[16:]), elf.R_TYPE64(info), elf.R_SYM64(info)}
}

// fixup is a word that the loader fills in.
type fixup struct {
	place uint64
	// value is the address that it gets, or zero if another file provides that.
	value uint64
	kind  arch.RelocKind
	// name is its symbol's, if it has one.
	name string
}

var everywhere = arch.Range{End: ^uint64(0)}

// fixups yields the dynamic relocations within a range. A module has none left.
func (f *File) fixups(within arch.Range) iter.Seq[fixup] {
	return func(yield func(fixup) bool) {
		for i := range f.sections {
			s := &f.sections[i]
			// What is neither loaded nor inferred is left over from the link.
			if f.kind == Module || !s.allocated() && s.Addr == 0 {
				continue
			}
			if s.Type == elf.SHT_RELA && !f.readRELA(s, within, yield) || s.Type == sectionRELR && !f.readRELR(s, within, yield) {
				return
			}
		}
	}
}

func (f *File) readRELA(s *Section, within arch.Range, yield func(fixup) bool) bool {
	var symbols *symbolTable
	var last uint32
	kind := f.info.Relocs[last].Kind
	for b := s.data; len(b) >= relaSize; b = b[relaSize:] {
		if !within.Contains(f.order.U64(b)) {
			continue
		}
		r := f.relocAt(b)
		if r.kind != last {
			last, kind = r.kind, f.info.Relocs[r.kind].Kind
		}
		if kind == 0 || kind == arch.RelocBranch {
			continue
		}
		x := fixup{place: r.place, value: r.addend, kind: kind}
		if r.symbol != 0 {
			if symbols == nil {
				symbols = f.dynamicSymbols()
			}
			if x.value = 0; uint64(r.symbol) < uint64(symbols.len()) {
				x.name, _ = symbols.name(int(r.symbol))
				if sym := symbols.at(int(r.symbol)); sym.section != elf.SHN_UNDEF {
					x.value = sym.addr + r.addend
				}
			}
		}
		if !yield(x) {
			return false
		}
	}
	return true
}

func (f *File) dynamicSymbols() *symbolTable {
	t := f.dynamic.get(f, func() symbolTable { return append(f.ownSymbols(elf.SHT_DYNSYM), symbolTable{})[0] })
	return &t
}

// readRELR reads packed relocations. An even word is the address of one, and an
// odd word a bitmap of the 63 words that follow. Addends are stored in place.
func (f *File) readRELR(s *Section, within arch.Range, yield func(fixup) bool) bool {
	var next uint64
	for b := s.data; len(b) >= wordSize; b = b[wordSize:] {
		word := f.order.U64(b)
		place, bitmap := next, word>>1
		if next += 63 * wordSize; word&1 == 0 {
			place, bitmap, next = word, 1, word+wordSize
		}
		for ; bitmap != 0; place, bitmap = place+wordSize, bitmap>>1 {
			if bitmap&1 == 0 || !within.Contains(place) {
				continue
			}
			if at := f.bytesAt(place); len(at) >= wordSize && !yield(fixup{place: place, value: f.order.U64(at), kind: arch.RelocRelative}) {
				return false
			}
		}
	}
	return true
}

// Words returns a table of addresses with its relocations applied, or nil if
// the file does not have all of it.
func (f *File) Words(table arch.Range) (words []uint64) {
	f.try(func() {
		b := f.bytesAt(table.Start)
		if table.Len() > uint64(len(b)) {
			return
		}
		read := make([]uint64, table.Len()/wordSize)
		for i := range read {
			read[i] = f.order.U64(b[i*wordSize:])
		}
		for x := range f.fixups(table) {
			if off := x.place - table.Start; off%wordSize == 0 && off/wordSize < uint64(len(read)) {
				read[off/wordSize] = x.value
			}
		}
		words = read
	})
	return words
}

// word returns the relocated word at addr, or zero.
func (f *File) word(addr uint64) uint64 {
	return append(f.Words(arch.Range{Start: addr, End: addr + wordSize}), 0)[0]
}

// descriptorTable is the words of .opd, under an ABI that has it.
type descriptorTable struct {
	addr  uint64
	words []uint64
}

// descriptor returns the function whose descriptor is at addr, if one is.
func (f *File) descriptor(addr uint64) (arch.Callee, bool) {
	t := f.descriptors.get(f, func() descriptorTable {
		s := f.Section(".opd")
		if f.inferred && len(f.loaded) > 0 && !f.loaded[len(f.loaded)-1].Executable() {
			s = f.loaded[len(f.loaded)-1] // they are somewhere in the data
		}
		if s == nil {
			return descriptorTable{}
		}
		start := alignUp(s.Addr, wordSize)
		return descriptorTable{start, f.Words(arch.Range{Start: start, End: s.Range().End})}
	})
	if i := (addr - t.addr) / wordSize; i+1 < uint64(len(t.words)) {
		return arch.Callee{Addr: t.words[i], TOC: t.words[i+1]}, true
	}
	return arch.Callee{}, false
}

// codeAddr returns the code for a function's symbol or a pointer to it.
func (f *File) codeAddr(addr uint64) uint64 {
	if f.info.Descriptors {
		if fn, ok := f.descriptor(addr); ok {
			return fn.Addr
		}
	}
	return addr
}

// TOC returns the TOC pointer of the file's code, or zero if it has none.
func (f *File) TOC() uint64 {
	if f.info.TOCBias == 0 {
		return 0
	}
	return f.toc.get(f, func() uint64 {
		if s := f.Section(".opd"); s != nil && f.kind != Module {
			if fn, _ := f.descriptor(s.Addr); fn.TOC != 0 {
				return fn.TOC
			}
		}
		if addr := f.symbolAddr(".TOC."); addr != 0 {
			return addr
		}
		for _, name := range []string{".got", ".toc"} {
			if s := f.Section(name); s != nil {
				if f.kind == Module { // Linux's loader rounds it down
					return s.Addr&^0xff + f.info.TOCBias
				}
				return s.Addr + f.info.TOCBias
			}
		}
		// Without sections, the GOT is known by its first word, which is the TOC pointer.
		for _, s := range f.loaded {
			for addr := alignUp(s.Addr, wordSize); !s.Executable() && s.code().At(addr, wordSize) != nil; addr += wordSize {
				if toc := addr + f.info.TOCBias; f.order.U64(s.code().From(addr)) == toc {
					return toc
				}
			}
		}
		return 0
	})
}
