package image

import (
	"bytes"
	"cmp"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
)

// output is a copy of a file with some sections changed or added. Whatever
// keeps its size stays where it is, and the rest goes at the end.
type output struct {
	*File
	// contents is the new bytes of sections, and owned those that may be changed.
	contents map[*Section][]byte
	owned    map[*Section]bool
	// indexes numbers the file's sections. Of a module's, relas has the section
	// of relocations, and anchors a symbol within.
	indexes map[*Section]int
	relas   map[*Section]*Section
	anchors map[*Section]int
	// size is how much of the file is copied, and pieces what replaces or
	// follows parts of that.
	size, end uint64
	pieces    []piece
	notes     []string
}

type piece struct {
	offset uint64
	data   []byte
}

func newOutput(f *File) *output {
	o := &output{File: f, contents: map[*Section][]byte{}, owned: map[*Section]bool{}, indexes: map[*Section]int{}, size: uint64(len(f.raw))}
	for i := range f.sections {
		o.indexes[&f.sections[i]] = i
	}
	return o
}

func (o *output) notef(format string, args ...any) {
	o.notes = append(o.notes, fmt.Sprintf(format, args...))
}

// add puts data at the end of the output, and returns its offset.
func (o *output) add(data []byte, align uint64) uint64 {
	offset := alignUp(o.end, align)
	o.pieces, o.end = append(o.pieces, piece{offset, data}), offset+uint64(len(data))
	return offset
}

func (o *output) encode(v any) []byte {
	b, _ := binary.Append(nil, o.info.ByteOrder, v) // it fails only for types without a fixed size
	return b
}

// layOut turns contents into pieces.
func (o *output) layOut() error {
	o.end = o.size
	var moved []*Section
	for _, s := range slices.SortedFunc(maps.Keys(o.contents), func(a, b *Section) int {
		return cmp.Or(strings.Compare(a.Name, b.Name), cmp.Compare(a.Offset, b.Offset), cmp.Compare(a.Info, b.Info))
	}) {
		if data := o.contents[s]; len(data) == len(s.data) && s.Type != elf.SHT_NULL && s.FileSize != 0 {
			o.pieces = append(o.pieces, piece{s.Offset, data})
		} else {
			moved = append(moved, s)
		}
	}
	if len(moved) == 0 {
		return nil
	}

	var head elf.Header64
	_, err := binary.Decode(o.raw, o.info.ByteOrder, &head)
	headers := make([]elf.Section64, head.Shnum)
	table, _ := o.slice(head.Shoff, uint64(head.Shnum)*sectionSize)
	if _, bad := binary.Decode(table, o.info.ByteOrder, headers); err != nil || bad != nil ||
		head.Shoff != 0 && (int(head.Shnum) != len(o.sections) || head.Shentsize != sectionSize || head.Shstrndx >= head.Shnum) {
		return errors.New("its section headers are in a form that cannot be rewritten")
	}
	var names []byte
	if len(headers) > 0 {
		names = bytes.Clone(o.sections[head.Shstrndx].data)
	}
	for _, s := range moved {
		data := o.contents[s]
		var offset uint64
		if s.Name == addedSection {
			offset = o.add(data, segmentAlign)
			o.pieces = append(o.pieces, piece{head.Phoff, o.encode(o.segmentsWith(s.Addr, offset, uint64(len(data))))})
		} else if o.kind == Kernel { // it has grown into padding
			offset, o.pieces = s.Offset, append(o.pieces, piece{s.Offset, data})
		} else {
			offset = o.add(data, 64)
		}
		if head.Shoff == 0 {
			continue
		}
		i, listed := o.indexes[s]
		if !listed {
			i, headers = len(headers), append(headers, elf.Section64{
				Name: uint32(len(names)), Type: uint32(s.Type), Flags: uint64(s.Flags), Addr: s.Addr,
				Link: s.Link, Info: s.Info, Addralign: s.Addralign, Entsize: s.Entsize,
			})
			names = append(append(names, s.Name...), 0)
		}
		if headers[i].Off, headers[i].Size = offset, uint64(len(data)); s.Executable() {
			headers[i].Addralign = max(headers[i].Addralign, wordSize)
		}
	}
	if len(headers) >= int(elf.SHN_LORESERVE) {
		return errors.New("the copy would have too many sections; choose fewer sites")
	}
	if head.Shoff != 0 {
		headers[head.Shstrndx].Off, headers[head.Shstrndx].Size = o.add(names, 1), uint64(len(names))
		head.Shoff, head.Shnum = o.add(o.encode(headers), wordSize), uint16(len(headers))
		o.pieces = append(o.pieces, piece{0, o.encode(head)})
	}
	return nil
}

// segmentsWith returns the program headers with one for the added section. It
// takes the place of an earlier one for that, or else of a spare.
func (o *output) segmentsWith(addr, offset, size uint64) (headers []elf.Prog64) {
	drop := slices.IndexFunc(o.segments, func(p elf.ProgHeader) bool { return p.Type == elf.PT_LOAD && p.Vaddr == addr })
	if drop < 0 {
		drop = o.spareSegment()
	}
	last := 0 // loaders want the loads in order of address
	for i, p := range o.segments {
		if i == drop {
			continue
		}
		if p.Type == elf.PT_LOAD && p.Flags&elf.PF_W != 0 && p.Vaddr+p.Memsz == o.spareByte() {
			p.Memsz++
		}
		headers = append(headers, elf.Prog64{
			Type: uint32(p.Type), Flags: uint32(p.Flags), Off: p.Off, Vaddr: p.Vaddr, Paddr: p.Paddr, Filesz: p.Filesz, Memsz: p.Memsz, Align: p.Align,
		})
		if p.Type == elf.PT_LOAD {
			last = len(headers)
		}
	}
	var align uint64 = segmentAlign
	if last > 0 {
		align = min(align, headers[last-1].Align)
	}
	return slices.Insert(headers, last, elf.Prog64{
		Type: uint32(elf.PT_LOAD), Flags: uint32(elf.PF_R | elf.PF_X), Off: offset, Vaddr: addr, Paddr: addr, Filesz: size, Memsz: size, Align: align,
	})
}

// writeTo writes the output. Where pieces overlap, the later one wins.
func (o *output) writeTo(w io.Writer) error {
	chunk := make([]byte, 1<<20)
	for at := uint64(0); at < o.end; at += uint64(len(chunk)) {
		chunk = chunk[:min(uint64(len(chunk)), o.end-at)]
		if err := o.guard(func() error { clear(chunk[copy(chunk, o.raw[min(at, o.size):o.size]):]); return nil }); err != nil {
			return err
		}
		for _, p := range o.pieces {
			if start := max(p.offset, at); start < min(p.offset+uint64(len(p.data)), at+uint64(len(chunk))) {
				copy(chunk[start-at:], p.data[start-p.offset:])
			}
		}
		if _, err := w.Write(chunk); err != nil {
			return err
		}
	}
	return nil
}
