package kernel

import (
	"cmp"
	"slices"
	"sort"
	"strings"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/target"
)

// table is a kind of table whose entries start with the 32-bit distance to an
// instruction that the kernel looks up or rewrites.
type table struct {
	reason string
	// entry is the type of its entries, which a kernel without the table lacks.
	entry string
	// start and end bound it in vmlinux, and the function user computes both.
	start, end, user string
	// A struct module has its address in the field at, and its length in count.
	at, count string
	// leads is set if a second distance follows, to where the kernel may send a thread.
	leads bool
	// call is set if the kernel may put a call there, whatever is there now.
	call bool
}

var instructionTables = []table{
	{
		reason: "a jump label", entry: "jump_entry", leads: true,
		start: "__start___jump_table", end: "__stop___jump_table", user: "jump_label_text_reserved",
		at: "module.jump_entries", count: "module.num_jump_entries",
	},
	{
		reason: "an instruction of the exception table", entry: "exception_table_entry", leads: true,
		start: "__start___ex_table", end: "__stop___ex_table", user: "search_exception_tables",
		at: "module.extable", count: "module.num_exentries",
	},
	{
		reason: "a BUG or WARN site", entry: "bug_entry",
		start: "__start___bug_table", end: "__stop___bug_table", user: "find_bug",
		at: "module.bug_table", count: "module.num_bugs",
	},
	{
		reason: "a static call", entry: "static_call_site", call: true,
		start: "__start_static_call_sites", end: "__stop_static_call_sites", user: "static_call_text_reserved",
		at: "module.static_call_sites", count: "module.num_static_call_sites",
	},
}

// closedSections are parts of vmlinux between two symbols. The blacklist has
// most of them too; these give the better reason.
var closedSections = []struct{ reason, start, end string }{
	{"noinstr text", "__noinstr_text_start", "__noinstr_text_end"},
	{"the kernel's entry code", "__entry_text_start", "__entry_text_end"},
	{"the kernel's entry code", "_stext", "__head_end"},
	{"a static call's trampoline", "__static_call_text_start", "__static_call_text_end"},
}

// closedPrefixes start the names of functions that the kernel rewrites or copies.
var closedPrefixes = []string{"ftrace_caller", "ftrace_regs_caller", "ftrace_call", "ftrace_regs_call", "ftrace_graph_call", "ftrace_tramp_", "__SCT__"}

// tables is what the kernel's tables say about an object.
type tables struct {
	guards    []target.Guard
	entries   []uint64
	blacklist []arch.Range
}

// Guards implements [target.Guarded].
func (o *Object) Guards() ([]target.Guard, error) {
	t, err := o.tables.get(o, o.readTables)
	return t.guards, err
}

// Entries implements [target.Object].
func (o *Object) Entries() []uint64 {
	t, _ := o.tables.get(o, o.readTables)
	return t.entries
}

// Blacklisted implements [target.Blacklister].
func (o *Object) Blacklisted(addr uint64) (bool, error) {
	t, err := o.tables.get(o, o.readTables)
	return covers(t.blacklist, addr), err
}

func covers(sorted []arch.Range, addr uint64) bool {
	i := sort.Search(len(sorted), func(i int) bool { return sorted[i].End > addr })
	return i < len(sorted) && sorted[i].Contains(addr)
}

// insnLen returns the length of the instruction at addr, or if that is unknown, of a jump.
func (o *Object) insnLen(addr uint64) uint64 {
	if in, ok := o.k.prober.Decode(target.BytesAt(o.Text(), addr), addr); ok {
		return uint64(in.Len)
	}
	return uint64(o.k.abi.Jump.Len)
}

func (o *Object) readTables(r *reader) (t tables) {
	sites, err := o.Sites()
	r.fail(err)
	guard := func(reason string, start, end uint64) {
		if o.bounds.Contains(start) {
			t.guards = append(t.guards, target.Guard{Range: arch.Range{Start: start, End: end}, Reason: reason})
		}
	}
	for _, kind := range instructionTables {
		o.eachEntry(r, &kind, func(insn, lead uint64) {
			end := insn + o.insnLen(insn)
			if kind.call {
				end = max(end, insn+uint64(o.k.abi.Jump.Len))
			}
			guard(kind.reason, insn, end)
			// The next instruction may run even if this one is now a jump or a trap.
			if t.entries = append(t.entries, end); kind.leads {
				t.entries = append(t.entries, lead)
			}
		})
	}
	if !o.IsModule() {
		for _, s := range closedSections {
			section := o.k.linked(s.start, s.end)
			guard(s.reason, section.Start, section.End)
		}
		o.eachFixup(r, func(addr uint64) { guard("an instruction that the kernel rewrites", addr, addr+o.insnLen(addr)) })
	}

	// ftrace traces what has a site, blacklisted or not.
	t.blacklist = o.readBlacklist(r)
	for _, fn := range o.funcs {
		t.entries = append(t.entries, fn.Start, fn.Start+uint64(fn.Local))
		_, traced := slices.BinarySearchFunc(sites, fn.Start, func(s target.Site, start uint64) int { return cmp.Compare(s.Func, start) })
		switch {
		case traced:
		case slices.ContainsFunc(closedPrefixes, func(p string) bool { return strings.HasPrefix(fn.Name, p) }):
			guard("code that the kernel rewrites", fn.Start, fn.End)
		case covers(t.blacklist, fn.Start):
			guard("the kernel's kprobe blacklist", fn.Start, fn.End)
		}
	}
	t.entries = slices.DeleteFunc(t.entries, func(addr uint64) bool { return !o.bounds.Contains(addr) })
	t.guards = disjoint(t.guards)
	return t
}

// disjoint sorts guards, and trims each to start after those before it.
func disjoint(guards []target.Guard) []target.Guard {
	slices.SortStableFunc(guards, func(a, b target.Guard) int { return cmp.Compare(a.Start, b.Start) })
	out, end := guards[:0], uint64(0)
	for _, g := range guards {
		if g.Start = max(g.Start, end); g.Start < g.End {
			out, end = append(out, g), g.End
		}
	}
	return out
}

// eachEntry visits the addresses, as linked, in the object's table of one kind.
func (o *Object) eachEntry(r *reader, kind *table, visit func(insn, lead uint64)) {
	k := o.k
	if k.symbol(kind.user, kind.start) == 0 {
		return
	}
	size := r.field(kind.entry).size
	var at, n uint64
	if o.IsModule() {
		at, n = r.get(o.module, kind.at), r.get(o.module, kind.count)
	} else {
		bounds := k.findTable(r, kind, size)
		at, n = bounds.Start, bounds.Len()/size
	}
	entries := r.bytes(at, n*size)
	for i := uint64(0); i+max(size, 8) <= uint64(len(entries)); i += size {
		visit(k.relative(entries, at, i)-o.bias, k.relative(entries, at, i+4)-o.bias)
	}
}

// relative returns what the distance at offset i of a table points to.
func (k *Kernel) relative(entries []byte, at, i uint64) uint64 {
	return at + i + uint64(int32(k.prober.Info().ByteOrder.Uint32(entries[i:])))
}

// findTable returns where a table of vmlinux is loaded. Without symbols, it is
// the widest pair of its user's addresses between which all entries point to text.
func (k *Kernel) findTable(r *reader, kind *table, size uint64) (found arch.Range) {
	if start, end := k.symbol(kind.start), k.symbol(kind.end); start != 0 && end >= start {
		return arch.Range{Start: start, End: end}
	}
	const maxTable = 16 << 20
	// Exit text follows init text, and has entries too.
	text := arch.Range{Start: k.vmlinux.loaded().Start, End: k.symbol("_einittext") + 1<<20}
	used := k.usedBy(kind.user)
	for _, start := range used {
		for _, end := range used {
			if n := end - start; n > found.Len() && n < maxTable && n%size == 0 {
				entries := k.reader().bytes(start, n)
				valid := entries != nil
				for i := uint64(0); valid && i+4 <= n; i += size {
					valid = text.Contains(k.relative(entries, start, i))
				}
				if valid {
					found = arch.Range{Start: start, End: end}
				}
			}
		}
	}
	if found.Len() == 0 {
		r.fail(k.lacks("symbol " + kind.start))
	}
	return found
}

// eachFixup visits what is rewritten after boot: x86's lock prefixes when a
// second CPU comes, and powerpc's speculation barriers when root says so.
func (o *Object) eachFixup(r *reader, visit func(addr uint64)) {
	k := o.k
	locks := k.linked("__smp_locks", "__smp_locks_end")
	// The table is freed, with init memory, if the prefixes are there to stay.
	if patched := k.symbol("uniproc_patched"); patched != 0 && r.uint(patched, 1) != 0 {
		entries := r.bytes(locks.Start+k.slide, locks.Len())
		for i := uint64(0); i+4 <= uint64(len(entries)); i += 4 {
			visit(k.relative(entries, locks.Start, i))
		}
	}
	barriers := k.linked("__start___barrier_nospec_fixup", "__stop___barrier_nospec_fixup")
	entries := r.bytes(barriers.Start+k.slide, barriers.Len())
	for i := 0; i+8 <= len(entries); i += 8 {
		visit(barriers.Start + uint64(i) + k.prober.Info().ByteOrder.Uint64(entries[i:]))
	}
}

// readBlacklist returns the object's part of the list that the guest's kprobes
// keep, and the clones of those functions, such as f.isra.0.
func (o *Object) readBlacklist(r *reader) (ranges []arch.Range) {
	k := o.k
	if k.symbol("within_kprobe_blacklist") == 0 {
		return nil
	}
	head, err := k.variable("kprobe_blacklist", "kprobe_blacklist_seq_next", func(r *reader, addr uint64) bool {
		first := r.word(addr)
		return first != addr && r.word(first+8) == addr && k.vmlinux.loaded().Contains(r.get(first, "kprobe_blacklist_entry.start_addr"))
	})
	r.fail(err)
	for entry := range r.newestFirst(head, "kprobe_blacklist_entry.list") {
		start := r.get(entry, "kprobe_blacklist_entry.start_addr")
		if o.loaded().Contains(start) {
			ranges = append(ranges, arch.Range{Start: start - o.bias, End: r.get(entry, "kprobe_blacklist_entry.end_addr") - o.bias})
		} else if o.IsModule() && k.vmlinux.loaded().Contains(start) {
			break // The rest were added at boot.
		}
	}
	ranges = merged(ranges)
	var clones []arch.Range
	for _, fn := range o.funcs {
		if base, _, ok := strings.Cut(fn.Name, "."); ok {
			if found := o.Lookup(base); len(found) > 0 && covers(ranges, found[0].Addr) {
				clones = append(clones, fn.Range)
			}
		}
	}
	return merged(append(ranges, clones...))
}
