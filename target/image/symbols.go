package image

import (
	"debug/elf"
	"encoding/binary"
	"hash/maphash"
	"iter"
	"math/bits"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/ktext/ktext/internal/cursor"
	"github.com/ktext/ktext/internal/names"
	"github.com/ktext/ktext/target"
)

// maxName is where a symbol's name is cut, well past the longest of C++.
const maxName = 64 << 10

var le = binary.LittleEndian

// symbolTable is a table in ELF's layout. Go's and Linux's are converted to it.
type symbolTable struct {
	records []byte
	// names is copied once, so that every name is a part of it.
	names    string
	versions []byte
	order    cursor.Order
	// section is the table's index among the sections, or zero.
	section uint32
	// bases is a module's sections, to which its symbols are relative.
	bases []Section
	// versioned is set if a name may end in "@VERSION".
	versioned bool
}

type symbol struct {
	addr, size  uint64
	name        uint32
	section     elf.SectionIndex
	info, other byte
}

func (s symbol) kind() elf.SymType { return elf.ST_TYPE(s.info) }
func (s symbol) bind() elf.SymBind { return elf.ST_BIND(s.info) }
func (s symbol) isFunc() bool      { return s.kind() == elf.STT_FUNC || s.kind() == elf.STT_GNU_IFUNC }

// defined reports whether the symbol names an address of its file.
func (s symbol) defined() bool {
	return s.section != elf.SHN_UNDEF && s.name != 0 && (s.kind() <= elf.STT_FUNC || s.isFunc())
}

func (t *symbolTable) len() int { return len(t.records) / symbolSize }

func (t *symbolTable) at(i int) symbol {
	b := t.records[i*symbolSize:][:symbolSize]
	s := symbol{
		name: t.order.U32(b), info: b[4], other: b[5], section: elf.SectionIndex(t.order.U16(b[6:])),
		addr: t.order.U64(b[8:]), size: t.order.U64(b[16:]),
	}
	if int(s.section) < len(t.bases) {
		s.addr += t.bases[s.section].Addr
	}
	return s
}

// rest returns the names from the one at offset on.
func (t *symbolTable) rest(offset uint32) string {
	return t.names[min(uint64(offset), uint64(len(t.names))):]
}

// name returns the name of symbol i, and whether that is an old version of it.
func (t *symbolTable) name(i int) (name string, old bool) {
	name = t.rest(t.order.U32(t.records[i*symbolSize:]))
	name = name[:min(len(name), maxName)]
	if n := strings.IndexByte(name, 0); n >= 0 {
		name = name[:n]
	}
	if t.versioned {
		if n := strings.IndexByte(name, '@'); n > 0 {
			return name[:n], !strings.HasPrefix(name[n:], "@@")
		}
	}
	return name, 2*i+2 <= len(t.versions) && t.order.U16(t.versions[2*i:])&0x8000 != 0
}

// add appends a symbol to a little-endian table that is being made.
func (t *symbolTable) add(s symbol) {
	t.records = le.AppendUint32(t.records, s.name)
	t.records = le.AppendUint16(append(t.records, s.info, s.other), uint16(s.section))
	t.records = le.AppendUint64(le.AppendUint64(t.records, s.addr), s.size)
}

// ownSymbols returns the file's table of the given type, if it has one.
func (f *File) ownSymbols(kind elf.SectionType) []symbolTable {
	i := slices.IndexFunc(f.sections, func(s Section) bool { return s.Type == kind && len(s.data) > 0 })
	if i < 0 || uint64(f.sections[i].Link) >= uint64(len(f.sections)) {
		return nil
	}
	s := &f.sections[i]
	t := symbolTable{records: s.data, names: string(f.sections[s.Link].data), order: f.order, section: uint32(i)}
	t.versioned = f.kind == Program && strings.Contains(t.names, "@")
	if f.kind == Module {
		t.bases = f.sections
	}
	for _, v := range f.sections {
		if v.Type == elf.SHT_GNU_VERSYM && v.Link == t.section {
			t.versions = v.data
		}
	}
	return []symbolTable{t}
}

// tables returns every table of symbols, the dynamic one first.
func (f *File) tables() []symbolTable {
	return f.symbols.get(f, func() []symbolTable {
		full := f.ownSymbols(elf.SHT_SYMTAB)
		if full == nil {
			full = f.recoverSymbols()
		}
		return append([]symbolTable{*f.dynamicSymbols()}, full...)
	})
}

// symbolRef names a symbol among all of a file's tables.
type symbolRef uint32

const refBits = 29

func refTo(table, i int) symbolRef        { return symbolRef(table<<refBits | i) }
func (r symbolRef) split() (table, i int) { return int(r >> refBits), int(r & (1<<refBits - 1)) }

// symbolIndex finds symbols by name. Most runs look up a few, for which a scan
// is quicker than building it.
type symbolIndex struct {
	scans atomic.Int32
	hash  lazy[hashTable]
}

const scansBeforeIndex = 8

// hashTable chains the symbols whose names have the same hash. A link is an
// index into refs and next, plus one.
type hashTable struct {
	seed        maphash.Seed
	heads, next []uint32
	refs        []symbolRef
}

func (h *hashTable) head(name string) *uint32 {
	return &h.heads[maphash.String(h.seed, name)&uint64(len(h.heads)-1)]
}

func (f *File) hashSymbols() hashTable {
	tables, n := f.tables(), 0
	for i := range tables {
		n += tables[i].len()
	}
	h := hashTable{maphash.MakeSeed(), make([]uint32, 1<<bits.Len(uint(n))), make([]uint32, 0, n), make([]symbolRef, 0, n)}
	for ti := len(tables) - 1; ti >= 0; ti-- { // backwards, so that chains run forwards
		for i := tables[ti].len() - 1; i >= 0; i-- {
			name, _ := tables[ti].name(i)
			head := h.head(name)
			h.next, h.refs = append(h.next, *head), append(h.refs, refTo(ti, i))
			*head = uint32(len(h.refs))
		}
	}
	return h
}

// named yields the symbols that have a name, defined or not, each with whether
// it is an old version.
func (f *File) named(name string) iter.Seq2[symbol, bool] {
	return func(yield func(symbol, bool) bool) {
		tables := f.tables()
		visit := func(ti, i int) bool {
			found, old := tables[ti].name(i)
			return found != name || yield(tables[ti].at(i), old)
		}
		if f.index.scans.Load() >= scansBeforeIndex {
			h := f.index.hash.get(f, f.hashSymbols)
			if h.heads == nil {
				return
			}
			for link := *h.head(name); link != 0 && visit(h.refs[link-1].split()); {
				link = h.next[link-1]
			}
			return
		}
		f.index.scans.Add(1)
		for ti := range tables {
			if !tables[ti].scan(name, func(i int) bool { return visit(ti, i) }) {
				return
			}
		}
	}
}

// scan visits the symbols whose names start with prefix, until told to stop.
func (t *symbolTable) scan(prefix string, visit func(i int) bool) bool {
	if !strings.Contains(t.names, prefix) {
		return true
	}
	for i := range t.len() {
		if strings.HasPrefix(t.rest(t.order.U32(t.records[i*symbolSize:])), prefix) && !visit(i) {
			return false
		}
	}
	return true
}

// symbolAddr returns the value of a symbol's first definition, or zero.
func (f *File) symbolAddr(name string) uint64 {
	for s := range f.named(name) {
		if s.defined() {
			return s.addr
		}
	}
	return 0
}

func (f *File) isGlobal(name string) bool {
	for s := range f.named(name) {
		if s.defined() && s.bind() != elf.STB_LOCAL {
			return true
		}
	}
	return false
}

// Lookup returns every definition of a symbol: the default version first, then
// local symbols, then old versions.
func (f *File) Lookup(name string) (found []target.Symbol) {
	f.try(func() {
		var ranks [3][]symbol
		for s, old := range f.named(name) {
			rank := 0
			if old {
				rank = 2
			} else if s.bind() == elf.STB_LOCAL {
				rank = 1
			}
			if s.defined() {
				ranks[rank] = append(ranks[rank], s)
			}
		}
		seen := map[uint64]bool{}
		for _, s := range slices.Concat(ranks[:]...) {
			if sym := f.export(s); !seen[sym.Addr] {
				seen[sym.Addr], found = true, append(found, sym)
			}
		}
	})
	if digits, ok := strings.CutPrefix(name, names.UnnamedPrefix); ok && found == nil {
		addr, _ := strconv.ParseUint(digits, 16, 64)
		if fn := f.FuncAt(addr); fn != nil && fn.Name == name {
			return []target.Symbol{{Addr: fn.Start, Size: fn.Len(), Kind: target.FuncSymbol}}
		}
	}
	return found
}

func (f *File) export(s symbol) target.Symbol {
	sym := target.Symbol{Addr: s.addr, Size: s.size, Static: s.bind() == elf.STB_LOCAL}
	if s.isFunc() {
		sym.Addr = f.codeAddr(s.addr)
	}
	switch {
	case s.kind() == elf.STT_GNU_IFUNC:
		sym.Kind = target.ResolverSymbol
	case s.isFunc(), s.kind() == elf.STT_NOTYPE && f.textAt(s.addr) != nil:
		sym.Kind = target.FuncSymbol
	}
	if s.isFunc() && (s.size == 0 || sym.Addr != s.addr) {
		if fn := f.FuncAt(sym.Addr); fn != nil {
			sym.Size = fn.End - sym.Addr
		}
	}
	return sym
}

// Symbols yields every definition, in no order. One may come more than once.
func (f *File) Symbols() iter.Seq2[string, target.Symbol] {
	return func(yield func(string, target.Symbol) bool) {
		f.try(func() {
			for _, t := range f.tables() {
				for i := range t.len() {
					if s := t.at(i); s.defined() {
						if name, _ := t.name(i); !yield(name, f.export(s)) {
							return
						}
					}
				}
			}
		})
	}
}
