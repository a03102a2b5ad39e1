package image

import (
	"bytes"
	"cmp"
	"debug/elf"
	"errors"
	"iter"
	"slices"
	"strings"

	"github.com/ktext/ktext/arch"
)

// moduleBase is where a module is laid out until it is placed. It is a kernel's
// address, so that backends treat the code as a kernel's.
const moduleBase = 0xffffffff00000000

// importSize is the room that stands for each symbol that a module imports.
const importSize = 16

// Placement says where a kernel has put a module.
type Placement struct {
	// Sections gives addresses by name. The others follow the last of these.
	Sections map[string]uint64
	// Symbol, unless nil, gives the address of a symbol that the module imports.
	Symbol func(name string) (uint64, bool)
}

// layout is the addresses that a module's imports were given.
type layout struct {
	// standIns has an address near the text for each symbol of the table. It
	// serves an import that is unknown, or reached through a stub.
	standIns uint64
	resolve  func(name string) (uint64, bool)
}

// Place returns a module as it is at the addresses of p. It shares f's mapping,
// and closing either closes both.
//
// Only addresses and branches are relocated. A branch to an import that is
// unknown or out of reach leads to a made-up address just outside the text.
func (f *File) Place(p Placement) (*File, error) {
	placed := &File{
		DebugDirs: f.DebugDirs, path: f.path, name: f.name, mode: f.mode, source: f.source,
		raw: f.raw, packing: f.packing, backend: f.backend, info: f.info, order: f.order, header: f.header,
	}
	placed.sections = slices.Clone(f.sections)
	err := f.guard(func() error {
		if f.kind != Module {
			return errors.New("not a kernel module")
		}
		return placed.place(p)
	})
	if err != nil {
		return nil, err
	}
	return placed, nil
}

// modInfo returns a field of a module's .modinfo, such as "vermagic", or "".
func (f *File) modInfo(key string) (value string) {
	if s := f.Section(".modinfo"); s != nil {
		f.try(func() {
			for field := range strings.SplitSeq(string(s.data), "\x00") {
				if v, ok := strings.CutPrefix(field, key+"="); ok && value == "" {
					value = v
				}
			}
		})
	}
	return value
}

func (f *File) place(p Placement) error {
	var next uint64
	text := ^uint64(0)
	for i := range f.sections {
		s := &f.sections[i]
		if addr, ok := p.Sections[s.Name]; ok && s.allocated() {
			s.Addr, next = addr, max(next, addr+s.Size)
		}
	}
	next = cmp.Or(next, moduleBase)
	for _, executable := range []bool{true, false} {
		for i := range f.sections {
			s := &f.sections[i]
			if !s.allocated() {
				s.Addr = 0
				continue
			}
			if s.Executable() != executable {
				continue
			}
			if _, ok := p.Sections[s.Name]; !ok {
				s.Addr = alignUp(next, min(max(s.Addralign, 1), 1<<16))
				if next = s.Addr + s.Size; executable {
					next += moduleRoom(s)
				}
			}
			if executable && s.Size > 0 {
				text = min(text, s.Addr)
			}
			if s.data != nil {
				data, _ := f.slice(s.Offset, s.FileSize)
				s.data = bytes.Clone(data)
			}
		}
	}
	if err := f.indexSections(); err != nil {
		return err
	}
	symbols := f.ownSymbols(elf.SHT_SYMTAB)
	if symbols == nil {
		return errors.New("a module without symbols, which no kernel would load; strip modules with --strip-debug only")
	}
	f.symbols.get(f, func() []symbolTable { return symbols })
	f.layout = layout{text&^(importSize-1) - uint64(symbols[0].len())*importSize, p.Symbol}
	for i := range f.sections {
		if rela := &f.sections[i]; f.relocated(rela) != nil && f.relocated(rela).allocated() {
			if err := f.relocate(rela, f.relocated(rela).code()); err != nil {
				return err
			}
		}
	}
	return nil
}

// relocated returns the section that a module's section of relocations is for.
func (f *File) relocated(rela *Section) *Section {
	if rela.Type != elf.SHT_RELA || uint64(rela.Info) >= uint64(len(f.sections)) || f.sections[rela.Info].data == nil {
		return nil
	}
	return &f.sections[rela.Info]
}

// relocs yields the records of a section of relocations, with their offsets in it.
func (f *File) relocs(rela *Section) iter.Seq2[int, reloc] {
	return func(yield func(int, reloc) bool) {
		for off := 0; off+relaSize <= len(rela.data) && yield(off, f.relocAt(rela.data[off:])); {
			off += relaSize
		}
	}
}

func (f *File) standIn(symbol int) uint64 { return f.standIns + uint64(symbol)*importSize }

// importIndex returns the index of a module's undefined symbol, or zero.
func (f *File) importIndex(name string) int {
	t := &f.tables()[0]
	for i := range t.len() {
		if found, _ := t.name(i); found == name && t.at(i).section == elf.SHN_UNDEF {
			return i
		}
	}
	return 0
}

// importAddr returns the address of a module's undefined symbol.
func (f *File) importAddr(symbol int) uint64 {
	if f.resolve != nil {
		name, _ := f.tables()[0].name(symbol)
		if addr, ok := f.resolve(name); ok {
			return addr
		}
	}
	return f.standIn(symbol)
}

// relocate applies a module's relocations to code.
func (f *File) relocate(rela *Section, code arch.Code) error {
	symbols := &f.tables()[0]
	for _, r := range f.relocs(rela) {
		how, place := f.info.Relocs[r.kind], code.Addr+r.place
		if how.Kind != arch.RelocAbsolute && how.Kind != arch.RelocBranch {
			continue
		}
		field := code.From(place)
		if uint64(r.symbol) >= uint64(symbols.len()) || len(field) < 4 || how.Kind == arch.RelocAbsolute && len(field) < wordSize {
			return damaged("a relocation in %q is out of bounds", rela.Name)
		}
		s := symbols.at(int(r.symbol))
		if s.section == elf.SHN_UNDEF {
			s.addr = f.importAddr(int(r.symbol))
		}
		if how.Kind == arch.RelocAbsolute {
			f.info.ByteOrder.PutUint64(field, s.addr+r.addend)
			continue
		}
		if s.isFunc() && s.other != 0 && f.info.LocalEntry != nil {
			s.addr += uint64(f.info.LocalEntry(s.other, f.bytesAt(s.addr)))
		}
		if how.Apply(field, place, s.addr+r.addend) != nil {
			// The loader would make a stub. If even this fails, it is no site.
			_ = how.Apply(field, place, f.standIn(int(r.symbol))+r.addend)
		}
	}
	return nil
}
