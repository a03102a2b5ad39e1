package image

import (
	"cmp"
	"debug/elf"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/internal/names"
	"github.com/ktext/ktext/target"
)

// maxSiteOffset is the furthest into its function that a site is, unless it
// follows the prologue. It is the widest of Linux's limits.
const maxSiteOffset = 16

// maxLeadIn is the furthest before its function that a table's entry may point.
const maxLeadIn = 256

type siteList struct {
	sites, orphans []target.Site
	err            error
}

// Sites returns the call sites in order of address, as the file has them. They
// come from its site table, or if it has none, from decoding its functions.
func (f *File) Sites() ([]target.Site, error) {
	list := f.found.get(f, f.findSites)
	if err := cmp.Or(f.Err(), list.err); err != nil {
		return nil, err
	}
	return list.sites, nil
}

// Orphans returns the sites of a kernel or module that [File.Sites] leaves out
// because they belong to no function: those of weak functions that were
// overridden. They never run, but Linux initialises them.
func (f *File) Orphans() []target.Site { return f.found.get(f, f.findSites).orphans }

func isSiteTable(s *Section) bool {
	return s.Name == "__mcount_loc" || s.Name == "__patchable_function_entries"
}

// siteTables returns where the file lists its sites.
func (f *File) siteTables() []arch.Range { return f.tableList.get(f, f.findSiteTables) }

func (f *File) findSiteTables() (tables []arch.Range) {
	if f.kind == Kernel {
		t := arch.Range{Start: f.symbolAddr("__start_mcount_loc"), End: f.symbolAddr("__stop_mcount_loc")}
		if t.Start == 0 {
			t = f.recoverSiteTable()
		}
		if t.Start != 0 {
			return []arch.Range{t}
		}
	}
	// Linux also asks for patchable entries just to get padding, which it names.
	if s := f.Section("__mcount_loc"); f.kind == Module && s != nil {
		return []arch.Range{s.Range()}
	} else if f.kind == Module && strings.Contains(f.tables()[0].names, paddingPrefix) {
		return nil
	}
	for _, s := range f.loaded {
		if n := len(tables); isSiteTable(s) && n > 0 && tables[n-1].End == s.Addr {
			tables[n-1].End += s.Size
		} else if isSiteTable(s) {
			tables = append(tables, s.Range())
		}
	}
	return tables
}

// siteFinder recognises a file's sites.
type siteFinder struct {
	*File
	funcs   []target.Func
	query   arch.Query
	section *Section
	guessed bool // where functions end
	siteList
}

func (f *File) findSites() siteList {
	x := siteFinder{File: f, guessed: f.sizeless(), query: arch.Query{Module: f.kind == Module}}
	var entries []keyed
	var err error
	f.together(len(f.raw), func() { x.funcs = f.Funcs() }, func() {
		entries, err = f.tableEntries()
		x.query.IsProfiler = f.profilerTest()
	})
	if s := f.Section(".text"); s != nil && s.Type == elf.SHT_NOBITS {
		err = errors.New("holds only debug information; name the file that it belongs to")
	} else if f.siteTables() == nil && f.Section(listSection) == nil {
		x.decodeFuncs()
	} else if err == nil {
		err = x.readEntries(entries)
	}
	if err != nil {
		return siteList{err: &fileError{f.path, err}}
	}
	for i := 1; i < len(x.sites); i++ {
		if x.sites[i-1].Addr >= x.sites[i].Addr {
			slices.SortFunc(x.sites, compareSites)
			x.sites = slices.CompactFunc(x.sites, func(a, b target.Site) bool { return a.Addr == b.Addr })
			break
		}
	}
	return x.siteList
}

// inText moves to the executable section that has addr, if one does.
func (x *siteFinder) inText(addr uint64) bool {
	if x.section == nil || !x.section.Range().Contains(addr) {
		x.section = x.textAt(addr)
	}
	return x.section != nil
}

func (x *siteFinder) recognize(entry uint64, fn arch.Range) (target.Site, bool) {
	x.query.Entry, x.query.Func = entry, fn
	site, state, ok := x.backend.Recognize(x.section.code(), x.query)
	return target.Site{Site: site, State: state}, ok
}

func (x *siteFinder) decodeFuncs() {
	for i := range x.funcs {
		fn := &x.funcs[i]
		if fn.Traits&(target.Go|target.GoAsm|target.Fragment) != 0 || !x.inText(fn.Start) {
			continue
		}
		// With no table to vouch for it, a call is a site only if it traces.
		site, ok := x.recognize(0, fn.Range)
		if ok && site.State.Kind != arch.Calling {
			if x.sites == nil {
				x.sites = make([]target.Site, 0, len(x.funcs)-i)
			}
			site.Func = fn.Start
			x.sites = append(x.sites, site)
		}
	}
}

// tableEntries returns the entries of the site tables, sorted.
func (f *File) tableEntries() (entries []keyed, err error) {
	for _, t := range f.siteTables() {
		words := f.Words(t)
		if words == nil && t.Len() > 0 {
			return nil, damaged("its site table at %#x lies outside it", t.Start)
		}
		entries = slices.Grow(entries, len(words))
		for _, addr := range words {
			if !isNoEntry(addr) {
				entries = append(entries, keyed{addr: addr})
			}
		}
	}
	if s := f.Section(listSection); s != nil {
		for b := s.data; len(b) >= wordSize; b = b[wordSize:] {
			entries = append(entries, keyed{addr: f.order.U64(b)})
		}
	}
	return sortKeyed(entries), nil
}

// includeSites moves back the start of a function without a symbol to take in
// its site. GCC starts a frame description after any patchable nops.
func (f *File) includeSites(funcs []target.Func) {
	if f.kind != Program || f.Section(".symtab") != nil {
		return
	}
	entries, _ := f.tableEntries()
	var end uint64 // of the function before
	for _, e := range entries {
		for len(funcs) > 0 && funcs[0].Start <= e.addr {
			end, funcs = funcs[0].End, funcs[1:]
		}
		s := f.textAt(e.addr)
		if len(funcs) == 0 || s == nil || funcs[0].Start-e.addr > maxLeadIn || !s.Range().Contains(funcs[0].Start) ||
			!strings.HasPrefix(funcs[0].Name, names.UnnamedPrefix) {
			continue
		}
		site, _, ok := f.backend.Recognize(s.code(), arch.Query{Entry: e.addr})
		if !ok || site.Form.Late {
			continue
		}
		if start := cmp.Or(site.Func, site.Window().Start); start >= max(end, s.Addr) && start < funcs[0].Start {
			funcs[0].Start, funcs[0].Name = start, unnamed(start)
		}
	}
}

func (x *siteFinder) readEntries(entries []keyed) error {
	x.sites = make([]target.Site, 0, len(entries))
	funcs := x.funcs
	for _, e := range entries {
		if !x.inText(e.addr) {
			return damaged("its site table points to %#x, outside its text", e.addr)
		}
		for len(funcs) > 0 && funcs[0].End <= e.addr {
			funcs = funcs[1:]
		}
		x.addEntry(e.addr, funcs[:min(2, len(funcs))])
	}
	if len(entries) > 0 && len(x.sites)+len(x.orphans) == 0 {
		return fmt.Errorf("none of the %d entries in its site table, such as %#x, has room for a call; see docs/images.md for the compiler options",
			len(entries), entries[0].addr)
	}
	return nil
}

// addEntry adds the site for a table's entry, which lies in or before one of near.
func (x *siteFinder) addEntry(entry uint64, near []target.Func) {
	for i := range near {
		fn := &near[i]
		if fn.Start > entry && !x.leadsInto(entry, fn.Start) {
			break
		}
		site, ok := x.recognize(entry, fn.Range)
		if ok && fn.Contains(site.Addr) && !x.isElsewhere(entry, site, fn) {
			site.Func = fn.Start
			x.sites = append(x.sites, site)
			return
		}
	}
	if site, ok := x.recognize(entry, arch.Range{}); ok && x.kind == Program {
		x.sites = append(x.sites, site)
	} else if ok {
		x.orphans = append(x.orphans, site)
	}
}

// isElsewhere reports whether a site that seems to be fn's is that of the next
// function, or of a weak one that has lost its symbol. Without sizes, as in
// kallsyms, whatever precedes the next symbol is taken for part of fn.
func (x *siteFinder) isElsewhere(entry uint64, site target.Site, fn *target.Func) bool {
	if !x.guessed || entry < fn.Start {
		return false
	}
	own, ok := x.recognize(entry, arch.Range{})
	if entry == fn.Start {
		return ok && own.Func == fn.End
	}
	return ok && !own.Form.Late && (own.Func > fn.Start || site.Addr-fn.Start > maxSiteOffset)
}

// leadsInto reports whether an entry may be of nops that precede the function
// at start, and is not the site of some code without a symbol.
func (x *siteFinder) leadsInto(entry, start uint64) bool {
	if start-entry > maxLeadIn {
		return false
	}
	own, ok := x.recognize(entry, arch.Range{})
	return !ok || own.Addr >= start || x.kind == Program && own.Profiler == 0 && own.State.Kind != arch.Calling
}

func compareSites(a, b target.Site) int { return cmp.Compare(a.Addr, b.Addr) }
