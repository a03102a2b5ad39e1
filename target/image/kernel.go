package image

import (
	"bytes"
	"cmp"
	"debug/elf"
	"errors"
	"slices"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/internal/cursor"
)

var errNoKallsyms = errors.New("a kernel without symbols, or with kallsyms in an unknown layout; use its vmlinux from the debug package")

// bootPayload returns the compressed kernel inside a boot loader's wrapping,
// and its size when decompressed if that is known.
func bootPayload(raw []byte) (payload []byte, size int, ok bool) {
	switch {
	case len(raw) > 0x250 && string(raw[0x202:0x206]) == "HdrS": // Documentation/arch/x86/boot.rst
		setup := uint64(cmp.Or(raw[0x1f1], 4)) + 1
		c := cursor.At(raw, setup*512+uint64(le.Uint32(raw[0x248:])), cursor.Little)
		payload = c.Bytes(uint64(le.Uint32(raw[0x24c:])))
		if len(payload) < 4 {
			return nil, 0, true
		}
		// The size follows the stream, unless it is gzip's own last field.
		end := len(payload) - 4
		if size = int(le.Uint32(payload[end:])); packingOf(payload) != gzipPacking {
			payload = payload[:end]
		}
		return payload, size, true
	case len(raw) > 16 && string(raw[:2]) == "MZ" && string(raw[4:8]) == "zimg": // EFI zboot
		c := cursor.At(raw, uint64(le.Uint32(raw[8:])), cursor.Little)
		return c.Bytes(uint64(le.Uint32(raw[12:]))), 0, true
	}
	return nil, 0, false
}

// unwrap replaces a self-extracting kernel by the one that it holds.
func (f *File) unwrap() (err error) {
	payload, size, ok := bootPayload(f.raw)
	if !ok {
		return nil
	}
	if payload == nil {
		return damaged("the compressed kernel does not fit in it")
	}
	p := packingOf(payload)
	if p == nil {
		return errors.New("a kernel compressed with neither gzip, xz nor zstd; use its vmlinux")
	}
	f.wrapped = true
	f.raw, err = p.decompress(payload, size)
	return err
}

// isFlatKernel reports whether raw is an Image: Documentation/arch/arm64/booting.rst.
func isFlatKernel(raw []byte) bool { return len(raw) >= 64 && string(raw[56:60]) == "ARM\x64" }

// parseFlatKernel reads a kernel that is a copy of its memory, with no headers.
func (f *File) parseFlatKernel(backends []arch.Backend) error {
	if err := f.pickBackend(backends, elf.EM_AARCH64, f.raw[24]&1 != 0, 0); err != nil {
		return err
	}
	f.kind, f.name, f.flat = Kernel, "vmlinux", true
	k := findKallsyms(f.raw, f.order)
	if k == nil {
		return errNoKallsyms
	}
	// The kernel is linked at a fixed distance from a boundary of 2 MiB, and
	// the base of its symbols is just after that.
	start := func(base uint64) uint64 { return base&^(2<<20-1) + le.Uint64(f.raw[8:]) }
	relocs := f.findRelocations()
	base := f.order.U64(f.raw[k.baseAt:])
	for off := relocs.Start; off < relocs.End; off += relaSize {
		if r := f.relocAt(f.raw[off:]); r.place == start(r.addend)+uint64(k.baseAt) {
			base = r.addend
			break
		}
	}
	if base == 0 {
		return damaged("its relocations are missing")
	}
	f.symbols.get(f, func() []symbolTable { return []symbolTable{k.symbols(base)} })
	if err := f.cutFlatKernel(start(base), relocs); err != nil {
		return err
	}
	return f.indexSections()
}

// findRelocations returns the offsets of the longest table of relocations.
func (f *File) findRelocations() (longest arch.Range) {
	var relative uint64
	for kind, how := range f.info.Relocs {
		if how.Kind == arch.RelocRelative {
			relative = uint64(kind)
		}
	}
	size := uint64(len(f.raw))
	is := func(off uint64) bool {
		return off <= size-relaSize && f.order.U64(f.raw[off+wordSize:]) == relative && f.order.U64(f.raw[off:]) != 0
	}
	// A real table is long, so most of the file need not be looked at.
	const stride = 256*relaSize + wordSize
	for off := uint64(0); off < size; off += stride {
		if !is(off) {
			continue
		}
		run := arch.Range{Start: off, End: off}
		for run.Start >= max(longest.End, relaSize) && is(run.Start-relaSize) {
			run.Start -= relaSize
		}
		for is(run.End) {
			run.End += relaSize
		}
		if off = run.End; run.Len() > longest.Len() {
			longest = run
		}
	}
	return longest
}

// cutFlatKernel divides a flat kernel into the sections that vmlinux has.
func (f *File) cutFlatKernel(base uint64, relocs arch.Range) error {
	type part struct {
		name  string
		kind  elf.SectionType
		flags elf.SectionFlag
		arch.Range
	}
	size := uint64(len(f.raw))
	between := func(start, end string) arch.Range {
		return arch.Range{Start: f.symbolAddr(start) - base, End: f.symbolAddr(end) - base}
	}
	text, initText := between("_stext", "_etext"), between("_sinittext", "_einittext")
	if end := f.symbolAddr("_edata"); text.Start >= text.End || text.End > initText.Start || initText.Start > initText.End ||
		initText.End > size || end != 0 && end-base > size {
		return damaged("its symbols lie outside it")
	}
	rodata := arch.Range{Start: text.End, End: initText.Start}
	parts := []part{
		{".text", elf.SHT_PROGBITS, elf.SHF_EXECINSTR, text},
		{".init.text", elf.SHT_PROGBITS, elf.SHF_EXECINSTR, initText},
		{".exit.text", elf.SHT_PROGBITS, elf.SHF_EXECINSTR, between("__exittext_begin", "__exittext_end")},
		{".notes", elf.SHT_NOTE, 0, f.findBuildNote(rodata)},
		{".BTF", elf.SHT_PROGBITS, 0, f.findBTF(rodata)},
		{".rela.dyn", elf.SHT_RELA, 0, relocs},
		{"", elf.SHT_NULL, 0, arch.Range{Start: size, End: size}},
	}
	slices.SortStableFunc(parts, func(a, b part) int { return cmp.Compare(a.Start, b.Start) })
	f.addSection("", elf.SHT_NULL, 0, 0, nil)
	var at uint64
	add := func(name string, kind elf.SectionType, flags elf.SectionFlag, end uint64) {
		if end > at {
			f.sections[f.addSection(name, kind, flags|elf.SHF_ALLOC, base+at, f.raw[at:end])].Offset = at
			if kind == elf.SHT_NOTE {
				f.readNotes(f.raw[at:end])
			}
			at = end
		}
	}
	for _, p := range parts {
		if p.Start < at || p.Start > p.End || p.End > size {
			continue
		}
		switch {
		case at < text.Start:
			add(".head.text", elf.SHT_PROGBITS, elf.SHF_EXECINSTR, p.Start)
		case at < initText.Start:
			add(".rodata", elf.SHT_PROGBITS, 0, p.Start)
		default:
			add(".data", elf.SHT_PROGBITS, elf.SHF_WRITE, p.Start)
		}
		add(p.name, p.kind, p.flags, p.End)
	}
	f.entry = base
	f.segments = []elf.ProgHeader{{Type: elf.PT_LOAD, Flags: elf.PF_R | elf.PF_W | elf.PF_X, Vaddr: base, Filesz: size, Memsz: max(size, le.Uint64(f.raw[16:]))}}
	return nil
}

// findBuildNote returns the kernel's own build ID, which follows its vDSOs'.
func (f *File) findBuildNote(within arch.Range) arch.Range {
	const idSize = 20
	head := []byte("____________GNU\x00")
	for i, field := range []uint32{4, idSize, gnuBuildID} {
		f.info.ByteOrder.PutUint32(head[4*i:], field)
	}
	var note arch.Range
	for at := within.Start; ; at = note.Start + 1 {
		n := bytes.Index(f.raw[at:within.End], head)
		if n < 0 {
			return note
		}
		note = arch.Range{Start: at + uint64(n), End: at + uint64(n+len(head)+idSize)}
	}
}

// findBTF returns the largest run of BTF: Documentation/bpf/btf.rst.
func (f *File) findBTF(within arch.Range) (largest arch.Range) {
	const headSize = 24
	head := []byte{0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0} // the types start at zero
	f.info.ByteOrder.PutUint16(head, 0xeb9f)
	f.info.ByteOrder.PutUint32(head[4:], headSize)
	for at := within.Start; ; at++ {
		n := bytes.Index(f.raw[at:within.End], head)
		if n < 0 {
			return largest
		}
		at += uint64(n)
		c := cursor.At(f.raw, at+uint64(len(head)), f.order)
		types, stringsAt, strings := c.U32(), c.U32(), c.U32()
		end := at + headSize + uint64(stringsAt) + uint64(strings)
		if types == stringsAt && end <= within.End && end-at > largest.Len() {
			largest = arch.Range{Start: at, End: end}
		}
	}
}

// recoverSiteTable finds the site table of a kernel that does not name it: the
// longest run of pointers into the text, if that covers most functions.
func (f *File) recoverSiteTable() (longest arch.Range) {
	initText := f.Section(".init.text")
	for _, s := range f.loaded {
		if initText == nil || s.Addr < initText.Addr || s.Executable() || s.Type != elf.SHT_PROGBITS {
			continue
		}
		start := alignUp(s.Addr, wordSize)
		run := arch.Range{Start: start, End: start}
		for i, addr := range f.Words(arch.Range{Start: start, End: s.Range().End}) {
			switch at := start + uint64(i)*wordSize; {
			case isNoEntry(addr): // the entry of a dropped function, unless the run ends here
			case f.textAt(addr) == nil:
				run = arch.Range{}
			case run.Len() == 0:
				run = arch.Range{Start: at, End: at + wordSize}
			default:
				if run.End = at + wordSize; run.Len() > longest.Len() {
					longest = run
				}
			}
		}
	}
	if longest.Len()/wordSize < uint64(len(f.Funcs()))/2 {
		return arch.Range{}
	}
	return longest
}
