package image

import (
	"cmp"
	"debug/elf"
	"slices"
	"strconv"
	"strings"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/internal/names"
	"github.com/ktext/ktext/target"
)

// paddingPrefix starts the name of the padding before one of Linux's functions.
const paddingPrefix = "__pfx_"

func unnamed(addr uint64) string {
	var buf [32]byte
	return string(strconv.AppendUint(append(buf[:0], names.UnnamedPrefix...), addr, 16))
}

// sizeless reports whether the symbols do not say where functions end.
func (f *File) sizeless() bool { return f.kind == Kernel && f.Section(".symtab") == nil }

// Funcs returns the functions in order of address: those that have a symbol,
// and those that only .eh_frame knows.
func (f *File) Funcs() []target.Func { return f.funcs.get(f, f.findFuncs) }

// FuncAt returns the function that contains addr, or nil.
func (f *File) FuncAt(addr uint64) *target.Func {
	funcs := f.Funcs()
	if i := target.FuncAt(funcs, addr); i >= 0 {
		return &funcs[i]
	}
	return nil
}

// funcFinder merges symbols and frame descriptions, both in order of address.
type funcFinder struct {
	*File
	tables []symbolTable
	frames *frameReader
	funcs  []target.Func
	// section and frame are the last to start at or before the current address.
	section *Section
	frame   frameStart
	// resolver is in the stub that binds imports, if that lies among the functions.
	resolver uint64
	init     bool
	stubs    bool
	// sizedEnd is the furthest that a function of known size has reached.
	sizedEnd uint64
	names    []funcName
}

type funcName struct {
	symbol
	text  string
	facts uint32
}

// Facts about a name. They are gathered in the order of the table, since in
// that of address each name would miss the cache.
const (
	nameOld = 1 << iota
	nameMarker
	nameFragment
	nameLength // times the length
)

func (x *funcFinder) nameFacts(t *symbolTable, i int) uint32 {
	name, old := t.name(i)
	facts := uint32(len(name)) * nameLength
	if old {
		facts |= nameOld
	}
	if name == "" || x.isMarker(name) {
		facts |= nameMarker
	}
	if isFragment(name) {
		facts |= nameFragment
	}
	return facts
}

func (f *File) findFuncs() []target.Func {
	x := funcFinder{File: f, frames: f.frameReader()}
	if f.info.TOCBias != 0 {
		x.resolver = f.dynamicTags()[elf.DT_PPC64_GLINK]
	}
	var symbols, frames []keyed
	f.together(len(x.frames.Bytes), func() { frames = x.frames.starts() }, func() {
		x.tables = f.tables()
		symbols = x.codeSymbols()
	})

	x.funcs = make([]target.Func, 0, max(len(symbols), len(frames))+16)
	for len(symbols)+len(frames) > 0 {
		addr := ^uint64(0)
		if len(symbols) > 0 {
			addr = symbols[0].addr
		}
		for ; len(frames) > 0 && frames[0].addr <= addr; frames = frames[1:] {
			addr = frames[0].addr
			x.frame = frameStartOf(frames[0])
		}
		x.names = x.names[:0]
		for ; len(symbols) > 0 && symbols[0].addr == addr; symbols = symbols[1:] {
			ti, i := symbolRef(symbols[0].ref).split()
			s, facts := x.tables[ti].at(i), symbols[0].extra
			x.names = append(x.names, funcName{s, x.tables[ti].rest(s.name)[:facts/nameLength], facts})
		}
		x.add(addr)
	}
	if i := target.FuncAt(x.funcs, f.Entry()); i >= 0 && f.entry != 0 && x.funcs[i].Start == f.Entry() {
		x.funcs[i].Traits |= target.Fragment
	}
	f.includeSites(x.funcs)
	f.markGo(x.funcs)
	return x.funcs
}

// codeSymbols returns the symbols that may start a function, sorted.
func (x *funcFinder) codeSymbols() []keyed {
	n := 0
	for ti := range x.tables {
		n += x.tables[ti].len()
	}
	keys := make([]keyed, 0, n)
	var text arch.Range
	for ti := range x.tables {
		t := &x.tables[ti]
		for i := range t.len() {
			s := t.at(i)
			if !s.defined() || s.kind() == elf.STT_OBJECT || s.kind() == elf.STT_NOTYPE && s.size == 0 && s.bind() == elf.STB_LOCAL {
				continue
			}
			addr := x.codeAddr(s.addr)
			if !text.Contains(addr) {
				section := x.textAt(addr)
				if section == nil {
					continue
				}
				text = section.Range()
			}
			keys = append(keys, keyed{addr, uint32(refTo(ti, i)), x.nameFacts(t, i)})
		}
	}
	return sortKeyed(keys)
}

// enter finds the section for addr, and reports whether it holds functions.
func (x *funcFinder) enter(addr uint64) bool {
	if x.section == nil || !x.section.Range().Contains(addr) {
		if x.section = x.textAt(addr); x.section == nil {
			return false
		}
		name := x.section.Name
		x.init = x.kind != Program && (strings.HasPrefix(name, ".init") || x.kind == Kernel && name == ".exit.text")
		x.stubs = strings.HasPrefix(name, ".plt") || name == ".iplt" || name == ".glink"
	}
	return !x.stubs
}

// add adds the function at addr, if there is one. x.names has its symbols.
func (x *funcFinder) add(addr uint64) {
	if !x.enter(addr) {
		return
	}
	framed := x.frame.Start == addr && x.frame.End != 0
	bounds := false
	for i := len(x.names) - 1; i >= 0; i-- {
		n := &x.names[i]
		marker := n.facts&nameMarker != 0
		// A bare label may be data, unless something else shows it to be code.
		if bounds = bounds || marker; marker || !n.isFunc() && !framed && (x.kind == Program || n.size == 0) {
			*n, x.names = x.names[len(x.names)-1], x.names[:len(x.names)-1]
		}
	}
	if len(x.names) == 0 && (!framed || addr < x.sizedEnd || x.isStub()) {
		if bounds && addr >= x.sizedEnd {
			x.endLast(addr)
		}
		return
	}

	x.endLast(addr)
	x.funcs = append(x.funcs, target.Func{Range: arch.Range{Start: addr, End: addr}})
	fn := &x.funcs[len(x.funcs)-1]
	other := x.name(fn)
	if fn.End == addr && x.frame.Contains(addr) {
		fn.End = x.frame.End
	}
	limit := x.section.Range().End
	if fn.End == addr && addr >= x.sizedEnd {
		fn.End = limit // until the next one starts
	} else {
		// One that starts inside another takes over the rest of it.
		x.sizedEnd = min(max(x.sizedEnd, fn.End), limit)
		fn.End = x.sizedEnd
	}
	if framed && x.frame.fragment || !framed && x.frame.Contains(addr) && !x.frames.calledAt(x.frame, addr) {
		fn.Traits |= target.Fragment
	}
	if x.init {
		fn.Traits |= target.Init
	}
	if x.info.LocalEntry != nil {
		if local := x.info.LocalEntry(other, x.section.code().At(addr, int(fn.Len()))); uint64(local) < fn.Len() {
			fn.Local = uint8(local)
		}
	}
}

func (x *funcFinder) endLast(addr uint64) {
	if n := len(x.funcs); n > 0 {
		x.funcs[n-1].End = min(x.funcs[n-1].End, addr)
	}
}

// name gives fn the names and size of its symbols, and returns their st_other.
func (x *funcFinder) name(fn *target.Func) (other byte) {
	if len(x.names) == 0 {
		fn.Name = unnamed(fn.Start)
		return 0
	}
	if x.info.Descriptors {
		for i := range x.names {
			x.names[i].text = strings.TrimPrefix(x.names[i].text, ".")
		}
	}
	if len(x.names) > 1 {
		slices.SortFunc(x.names, func(a, b funcName) int { return cmp.Or(strings.Compare(a.text, b.text), x.prefer(a, b)) })
		x.names = slices.CompactFunc(x.names, func(a, b funcName) bool { return a.text == b.text })
		slices.SortStableFunc(x.names, x.prefer)
		for _, n := range x.names[1:] {
			fn.Aliases = append(fn.Aliases, n.text)
		}
	}
	first := &x.names[0]
	fn.Name = first.text
	for i := range x.names {
		// Old compilers give a descriptor's symbol the size of the descriptor.
		if n := &x.names[i]; n.addr == fn.Start || n.size != 3*wordSize {
			fn.End = max(fn.End, fn.Start+min(n.size, x.section.Range().End-fn.Start))
		}
	}
	if first.facts&nameFragment != 0 || x.kind != Program && !first.isFunc() {
		fn.Traits |= target.Fragment
	}
	return first.other
}

// prefer orders a function's names. For a kernel, it agrees with kallsyms.
func (x *funcFinder) prefer(a, b funcName) int {
	rank := func(n funcName) (r int) {
		underscores := len(n.text) - len(strings.TrimLeft(n.text, "_"))
		for _, worse := range []bool{
			!n.isFunc(), n.size == 0, n.facts&nameOld != 0,
			x.kind == Program && n.bind() == elf.STB_LOCAL,
			x.kind != Program && n.bind() == elf.STB_WEAK,
		} {
			if r <<= 1; worse {
				r++
			}
		}
		return r<<8 | min(underscores, 0xff)
	}
	return cmp.Compare(rank(a), rank(b))
}

// isMarker reports whether a symbol only claims to be a function: the padding
// before one of Linux's, or a boundary in Go's text.
func (f *File) isMarker(name string) bool {
	if f.kind != Program {
		return strings.HasPrefix(name, paddingPrefix) || strings.HasPrefix(name, "__cfi_")
	}
	switch name {
	case "runtime.text", "runtime.etext", "go:buildid", "go.buildid", "go:textfipsstart", "go:textfipsend":
		return true
	}
	return false
}

// isFragment reports whether a name is that of code which is not called.
func isFragment(name string) bool {
	switch name {
	case "_start", "_dl_start_user", "__restore_rt", "__kernel_rt_sigreturn", "__kernel_sigtramp_rt64", "__vdso_rt_sigreturn":
		return true
	}
	n := len(name)
	for n > 0 && (name[n-1] == '.' || name[n-1]-'0' <= 9) {
		n--
	}
	return strings.HasSuffix(name[:n], ".cold")
}

// isStub reports whether a frame without a symbol is a linker's stubs. Their
// section tells, unless the file has none, or its ABI has a TOC: those stubs lie
// among the functions.
func (x *funcFinder) isStub() bool {
	if x.info.TOCBias == 0 && !x.inferred {
		return false
	}
	follows := func(addr uint64) bool {
		_, ok := x.backend.Follow(x.section.code(), addr, x.TOC())
		return ok
	}
	const pltHeader = 16
	return follows(x.frame.Start) || x.frame.Contains(x.resolver) || x.frame.fragment && x.inferred && follows(x.frame.Start+pltHeader)
}
