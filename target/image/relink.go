package image

import (
	"bytes"
	"debug/elf"
	"fmt"
	"maps"
	"slices"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/target"
)

// branch is code with one call or jump, and where that goes.
type branch struct {
	arch.Code
	to uint64
}

// branchField is how many bytes a relocation of a branch covers.
const branchField = 4

// relink makes a module's relocations and site table agree with its new text.
func (o *output) relink(sites []target.Site) error {
	// The file gets only what has changed, and not what relocating had done.
	for s, data := range o.contents {
		raw, _ := o.slice(s.Offset, s.FileSize)
		out := o.edit(s)
		for i := range raw {
			if data[i] == s.data[i] {
				out[i] = raw[i]
			}
		}
	}
	o.relas, o.anchors = map[*Section]*Section{}, o.findAnchors()
	for i := range o.sections {
		rela := &o.sections[i]
		s := o.relocated(rela)
		o.relas[s] = rela
		switch {
		case s == nil:
		case isSiteTable(s) && slices.Contains(o.siteTables(), s.Range()):
			o.unlistModuleSites(sites, s, rela)
		case o.contents[s] != nil:
			o.contents[rela] = o.keepRelocs(rela, func(r reloc) bool {
				field := arch.Range{Start: s.Addr + r.place, End: s.Addr + r.place + branchField}
				if r.place >= s.Size || !o.changed(field) {
					return true
				}
				copy(o.edit(s)[r.place:][:branchField], o.edits.current(s)[r.place:])
				return false
			})
		}
	}

	branches := slices.Clone(o.edits.jumps)
	for _, site := range sites {
		if w := site.Window(); o.changed(w) {
			s := o.SectionAt(w.Start)
			now := arch.Code{Addr: s.Addr, Bytes: o.edits.current(s)}
			q := arch.Query{Entry: site.Addr, Func: o.Owner(site).Range, Module: true}
			found, state, _ := o.backend.Recognize(now, q)
			if found.Addr != site.Addr {
				q.Entry = w.Start
				_, state, _ = o.backend.Recognize(now, q)
			}
			if state.Kind == arch.Calling {
				branches = append(branches, branch{arch.Code{Addr: site.Addr, Bytes: now.At(site.Addr, int(w.End-site.Addr))}, state.Target})
			}
		}
	}
	for _, b := range branches {
		if err := o.relocateBranch(b); err != nil {
			return err
		}
	}
	return nil
}

// unlistModuleSites takes the changed sites out of a module's table.
func (o *output) unlistModuleSites(sites []target.Site, table, rela *Section) {
	entries := o.Words(table.Range())
	var kept []byte
	var size uint64
	for off, r := range o.relocs(rela) {
		if r.place/wordSize >= uint64(len(entries)) {
			continue
		}
		if _, changed := o.changedSite(sites, entries[r.place/wordSize]); !changed {
			kept = append(kept, rela.data[off:off+relaSize]...)
			o.info.ByteOrder.PutUint64(kept[len(kept)-relaSize:], size)
			size += wordSize
		}
	}
	o.contents[table], o.contents[rela] = make([]byte, size), kept
}

// relocateBranch adds the relocation for a branch that leaves its section.
func (o *output) relocateBranch(b branch) error {
	from, to := o.editedAt(b.Addr), o.editedAt(b.to)
	if from == nil || from == to {
		return nil
	}
	symbol, addend, ok := o.symbolFor(to, b.to)
	r, known := o.branchReloc(b)
	if !ok || !known {
		return fmt.Errorf("no relocation can make %#x call %#x", b.Addr, b.to)
	}
	// The loader wants to find the displacement empty.
	field := o.edit(from)[r.place-from.Addr:]
	if err := o.info.Relocs[r.kind].Apply(field, r.place, r.place); err != nil {
		return err
	}
	rela := o.relocsFor(from)
	var record [relaSize]byte
	for i, word := range []uint64{r.place - from.Addr, elf.R_INFO(symbol, r.kind), r.addend + addend} {
		o.info.ByteOrder.PutUint64(record[i*wordSize:], word)
	}
	o.contents[rela] = append(o.edit(rela), record[:]...)
	return nil
}

// branchReloc returns the relocation that would produce a branch. Types differ
// in where their field is and what they count from, so it tries each.
func (o *output) branchReloc(b branch) (reloc, bool) {
	for _, kind := range slices.Sorted(maps.Keys(o.info.Relocs)) {
		how := o.info.Relocs[kind]
		for off := 0; how.Kind == arch.RelocBranch && off+branchField <= len(b.Bytes); off++ {
			place := b.Addr + uint64(off)
			for _, addend := range []uint64{0, uint64(off - len(b.Bytes))} {
				field := bytes.Clone(b.Bytes[off:])
				if how.Apply(field, place, b.to+addend) == nil && bytes.Equal(field, b.Bytes[off:]) {
					return reloc{place: place, kind: kind, addend: addend}, true
				}
			}
		}
	}
	return reloc{}, false
}

// symbolFor expresses an address in section s, or else of an import, as a symbol
// and an addend.
func (o *output) symbolFor(s *Section, addr uint64) (symbol uint32, addend uint64, ok bool) {
	t := &o.tables()[0]
	if s == nil {
		i := (addr - o.standIns) / importSize
		return uint32(i), 0, i < uint64(t.len()) && t.at(int(i)).section == elf.SHN_UNDEF
	}
	i, ok := o.anchors[s]
	return uint32(i), addr - t.at(i).addr, ok
}

func (o *output) findAnchors() map[*Section]int {
	anchors, t := map[*Section]int{}, &o.tables()[0]
	for i := t.len() - 1; i >= 0; i-- {
		// The loader would add the local entry of a symbol that has one.
		if sym := t.at(i); int(sym.section) < len(o.sections) && sym.other == 0 {
			anchors[&o.sections[sym.section]] = i
		}
	}
	return anchors
}

// relocsFor returns the section of relocations for s, which it adds if need be.
func (o *output) relocsFor(s *Section) *Section {
	if o.relas[s] == nil {
		o.relas[s] = &Section{SectionHeader: elf.SectionHeader{
			Name: ".rela" + s.Name, Type: elf.SHT_RELA, Flags: elf.SHF_INFO_LINK,
			Link: o.tables()[0].section, Info: uint32(o.indexes[s]), Addralign: wordSize, Entsize: relaSize,
		}}
	}
	return o.relas[s]
}
