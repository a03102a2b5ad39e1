package inject

import (
	"debug/elf"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/target"
	"github.com/ktext/ktext/target/image"
)

// TextSegments returns the segments of f that are loaded as executable.
func TextSegments(f *image.File) []elf.ProgHeader {
	var text []elf.ProgHeader
	for _, seg := range f.Segments() {
		if seg.Type == elf.PT_LOAD && seg.Flags&elf.PF_X != 0 && seg.Memsz > 0 {
			text = append(text, seg)
		}
	}
	return text
}

// Module describes f as loaded bias bytes above where it was linked.
func Module(f *image.File, bias uint64) target.Module {
	m := target.Module{Object: f, Bias: bias}
	if text := TextSegments(f); len(text) > 0 {
		last := text[len(text)-1]
		m.Range = arch.Range{Start: text[0].Vaddr + bias, End: last.Vaddr + last.Memsz + bias}
	}
	if toc := f.TOC(); toc != 0 {
		m.TOC = toc + bias
	}
	return m
}
