package image

import (
	"debug/elf"
	"slices"
	"strings"

	"github.com/ktext/ktext/arch"
)

// Entries returns the addresses in the text that the file's metadata shows to
// be ways in. They are in no order, and one may come more than once.
func (f *File) Entries() []uint64 { return f.entries.get(f, f.findEntries) }

func (f *File) findEntries() []uint64 {
	funcs := f.Funcs()
	entries := make([]uint64, 0, len(funcs)+len(funcs)/4)
	span := arch.Range{Start: ^uint64(0)}
	for _, s := range f.loaded {
		if s.Executable() {
			span = arch.Range{Start: min(span.Start, s.Addr), End: s.Range().End}
		}
	}
	visit := func(addr uint64) {
		if span.Contains(addr) && addr%uint64(f.info.Align) == 0 && f.textAt(addr) != nil {
			entries = append(entries, addr)
		}
	}
	for i := range funcs {
		if entries = append(entries, funcs[i].Start); funcs[i].Local != 0 {
			visit(funcs[i].Start + uint64(funcs[i].Local))
		}
	}
	visit(f.Entry())
	for _, t := range f.tables() {
		for i := range t.len() {
			// A function's symbol has been counted, and "$x" and "$d" only say
			// where code and data begin.
			s := t.at(i)
			if s.defined() && (!s.isFunc() || s.size == 0) && span.Contains(s.addr) && !strings.HasPrefix(t.rest(s.name), "$") {
				visit(s.addr)
			}
		}
	}
	budget := 4 * len(f.raw) // against tables that many frames share
	for _, fr := range f.frameReader().all() {
		if fr.cie.signal && f.info.Align > 1 { // it may start with a nop that never runs
			visit(fr.Start + uint64(f.info.Align))
		}
		if fr.lsda != 0 && budget > 0 {
			budget -= f.landingPads(fr, visit)
		}
	}
	f.goEntries(visit)
	f.pointers(span, visit)
	return entries
}

// pointers visits the addresses that the file's data holds, other than in its
// site tables, whose entries nothing jumps to.
func (f *File) pointers(span arch.Range, visit func(addr uint64)) {
	tables := f.siteTables()
	listed := func(place uint64) bool {
		return slices.ContainsFunc(tables, func(t arch.Range) bool { return t.Contains(place) })
	}
	for x := range f.fixups(everywhere) {
		if span.Contains(x.value) && !listed(x.place) {
			visit(x.value)
		}
	}
	if f.kind == Module {
		f.modulePointers(visit)
		return
	}
	if !f.fixed && f.kind != Kernel {
		return
	}
	for _, s := range f.loaded {
		if s.Type == elf.SHT_DYNSYM || s.Type == elf.SHT_RELA || s.Name == ".eh_frame" || s.Name == ".gopclntab" {
			continue
		}
		for off := int(-s.Addr % wordSize); off+wordSize <= len(s.data); off += wordSize {
			if addr := f.order.U64(s.data[off:]); span.Contains(addr) && !listed(s.Addr+uint64(off)) {
				visit(addr)
			}
		}
	}
}

func (f *File) modulePointers(visit func(addr uint64)) {
	symbols := &f.tables()[0]
	for i := range f.sections {
		s := f.relocated(&f.sections[i])
		if s == nil || !s.allocated() || isSiteTable(s) {
			continue
		}
		// Other tables of relative offsets describe code without leading to it.
		leads := s.Name == "__ex_table" || s.Name == "__jump_table" || strings.HasPrefix(s.Name, ".rodata")
		for _, r := range f.relocs(&f.sections[i]) {
			if (leads || f.info.Relocs[r.kind].Kind == arch.RelocAbsolute) && uint64(r.symbol) < uint64(symbols.len()) {
				visit(symbols.at(int(r.symbol)).addr + r.addend)
			}
		}
	}
}
