package image

import (
	"bytes"
	"debug/elf"
	"iter"
	"strings"

	"github.com/ktext/ktext/internal/cursor"
	"github.com/ktext/ktext/target"
)

// Go's table of functions is described by pcHeader and _func in its runtime.
// debug/gosym reads it too, but allocates for each and leaves out their flags.
const (
	goMagic118   = 0xfffffff0
	goMagic120   = 0xfffffff1
	goHeaderSize = 72

	goTopFrame = 1 << 0
	goAssembly = 1 << 2
)

type goTable struct {
	order                cursor.Order
	count, text, quantum uint64
	names, values, funcs []byte
	flagsAt              uint64
}

type goFunc struct {
	start uint64
	// frameSizes is the offset of its table of stack depths, and deferReturn
	// that of the instruction at which a recovered panic resumes.
	name, frameSizes, deferReturn uint32
	flags                         byte
}

// IsGo reports whether Go's linker made the file, or a part of it.
func (f *File) IsGo() bool {
	return f.Section(".go.buildinfo") != nil || f.Section(".gopclntab") != nil || f.Section(".note.go.buildid") != nil
}

func (f *File) readGoTable() *goTable {
	return f.goTable.get(f, func() *goTable {
		if !f.IsGo() {
			return nil
		}
		// An external linker may have merged it into other data.
		for _, name := range []string{".gopclntab", ".data.rel.ro.gopclntab", ".data.rel.ro"} {
			s := f.Section(name)
			for off := 0; s != nil && off+goHeaderSize <= len(s.data); off += wordSize {
				if g := f.parseGoTable(s.Addr+uint64(off), s.data[off:]); g != nil {
					return g
				}
			}
		}
		return nil
	})
}

func (f *File) parseGoTable(addr uint64, b []byte) *goTable {
	magic := f.order.U32(b)
	if magic != goMagic118 && magic != goMagic120 || !bytes.Equal(b[4:8], []byte{0, 0, byte(f.info.Align), wordSize}) {
		return nil
	}
	part := func(field int) []byte { return b[min(f.order.U64(b[field:]), uint64(len(b))):] }
	g := &goTable{
		order: f.order, count: f.order.U64(b[8:]), quantum: uint64(b[6]),
		names: part(32), values: part(56), funcs: part(64), flagsAt: 41,
	}
	if magic == goMagic118 {
		g.flagsAt = 37
	}
	if g.count >= uint64(len(g.funcs))/8 || len(g.names) < len(part(40)) {
		return nil
	}
	g.names = g.names[:len(g.names)-len(part(40))]
	g.text = f.word(addr + 24)
	// Since Go 1.26 only the runtime's moduledata says where the text starts.
	const textField = 22
	if s := f.Section(".go.module"); g.text == 0 && s != nil {
		if w := f.Words(s.Range()); len(w) > textField && w[0] == addr {
			g.text = w[textField]
		}
	}
	if f.textAt(g.text) == nil {
		return nil
	}
	return g
}

// all yields the functions in order of address.
func (g *goTable) all() iter.Seq[goFunc] {
	return func(yield func(goFunc) bool) {
		for i := range g.count {
			c := cursor.At(g.funcs, uint64(g.order.U32(g.funcs[8*i+4:])), g.order)
			b := c.Bytes(g.flagsAt + 1)
			if b == nil || !yield(goFunc{
				start: g.text + uint64(g.order.U32(b)), name: g.order.U32(b[4:]),
				deferReturn: g.order.U32(b[12:]), frameSizes: g.order.U32(b[16:]), flags: b[g.flagsAt],
			}) {
				return
			}
		}
	}
}

// symbols returns the functions as a table of symbols.
func (g *goTable) symbols() symbolTable {
	t := symbolTable{names: "\x00" + string(g.names), records: make([]byte, 0, g.count*symbolSize)}
	budget := 64 * len(g.values) // functions share tables, but not without end
	for fn := range g.all() {
		// The table of stack depths ends with the code, before any padding.
		var size uint64
		c := cursor.At(g.values, uint64(fn.frameSizes), g.order)
		for ; fn.frameSizes != 0 && budget > 0 && c.More() && (c.ULEB() != 0 || size == 0); budget-- {
			size += c.ULEB() * g.quantum
		}
		t.add(symbol{addr: fn.start, size: size, name: fn.name + 1, section: elf.SHN_ABS, info: elf.ST_INFO(elf.STB_GLOBAL, elf.STT_FUNC)})
	}
	return t
}

// markGo gives Go's functions their traits.
func (f *File) markGo(funcs []target.Func) {
	g := f.readGoTable()
	if g == nil {
		// Without a table that we can read, nothing is known of any function.
		if f.IsGo() {
			for i := range funcs {
				funcs[i].Traits |= target.GoAsm
			}
		}
		return
	}
	var seen map[string]bool
	if f.Section(".symtab") == nil {
		seen = make(map[string]bool, len(funcs))
	}
	for fn := range g.all() {
		for len(funcs) > 0 && funcs[0].Start < fn.start {
			funcs = funcs[1:]
		}
		if len(funcs) == 0 || funcs[0].Start != fn.start {
			continue
		}
		// Assembly calls Go through a wrapper, which has yet to load the goroutine's
		// register. Without symbols, it is known by repeating its function's name.
		name, trait := funcs[0].Name, target.Go
		wrapper := strings.HasSuffix(name, ".abi0") || seen[name]
		if seen != nil && !strings.Contains(name, "[") {
			seen[name] = true
		}
		if fn.flags&goAssembly != 0 || fn.frameSizes == 0 || wrapper {
			trait = target.GoAsm
		}
		if fn.flags&goTopFrame != 0 {
			trait |= target.Fragment
		}
		funcs[0].Traits |= trait
	}
}

// goEntries visits the places at which Go's runtime resumes a goroutine.
func (f *File) goEntries(visit func(addr uint64)) {
	g := f.readGoTable()
	if g == nil {
		return
	}
	for fn := range g.all() {
		if fn.deferReturn != 0 {
			visit(fn.start + uint64(fn.deferReturn))
		}
		if fn.flags&goTopFrame != 0 { // each goroutine returns to the second instruction of goexit
			if name := cursor.At(g.names, uint64(fn.name), g.order); string(name.CString()) == "runtime.goexit" {
				visit(fn.start + g.quantum)
			}
		}
	}
}
