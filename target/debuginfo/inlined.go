package debuginfo

import (
	"debug/dwarf"
	"slices"
	"strings"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/target"
)

// DWARF gives an inlined copy one entry, but the compiler may have duplicated its
// start. GCC marks each start in the line table, with a statement at the very
// place where the function is declared, and that is how the others are found.

// inlining is a copy of a function within another.
type inlining struct {
	name     string
	e        entry
	at       place
	host     *target.Func
	parts    []arch.Range
	declared position
	partial  bool
}

// mark is a statement at the place where a function is declared.
type mark struct {
	statement
	// repeated is set if the next statement is at the same place, as are all of a
	// function that a macro defines.
	repeated bool
}

// inlining returns nil for code that the linker dropped.
func (d *dwarfSource) inlining(name string, e, outer entry, inItself bool) *inlining {
	c := &inlining{name: name, e: e, parts: slices.Collect(e.parts), at: place{outer: outer, view: e.get(attrEntryView).n}}
	if a := e.get(dwarf.AttrEntrypc); a.isAddress() {
		c.at.pc = e.address(a)
	} else if len(c.parts) > 0 {
		c.at.pc = c.parts[0].Start + a.n
	}
	if c.host = d.info.file.FuncAt(c.at.pc); c.host == nil {
		return nil
	}
	_, line := e.inherited(dwarf.AttrDeclLine)
	_, column := e.inherited(dwarf.AttrDeclColumn)
	// GCC may inline the rest of a split function back into its head.
	c.declared, c.partial = position{line.n, column.n}, inItself && line.n == e.get(dwarf.AttrCallLine).n
	return c
}

func (c *inlining) has(pc uint64) bool {
	return slices.ContainsFunc(c.parts, func(r arch.Range) bool { return r.Contains(pc) })
}

// isMarked reports whether the compiler has kept track of where the copy starts.
func (c *inlining) isMarked() bool { return c.e.get(dwarf.AttrEntrypc).present() }

// appendInlined adds an instance for each way into some copies in a unit.
func (d *dwarfSource) appendInlined(found []*Instance, u *unit, copies []*inlining) []*Instance {
	type function struct {
		name     string
		declared position
	}
	marks, byFunction := map[position][]mark{}, map[function][]*inlining{}
	for _, c := range copies {
		found = append(found, d.inlined(c, c.at, c.host))
		if f := (function{c.name, c.declared}); c.isMarked() {
			marks[c.declared], byFunction[f] = nil, append(byFunction[f], c)
		}
	}
	if len(marks) > 0 {
		u.findMarks(d.lines(), marks)
	}
	for f, copies := range byFunction {
		found = d.appendOtherEntries(found, copies, marks[f.declared])
	}
	return found
}

// appendOtherEntries adds the marks of a function that no copy has for its entry.
func (d *dwarfSource) appendOtherEntries(found []*Instance, copies []*inlining, marks []mark) []*Instance {
	hostName := func(fn *target.Func) string { name, _, _ := strings.Cut(fn.Name, ".cold"); return name }
	known, byHost := map[uint64]bool{}, map[string][]*inlining{}
	for _, c := range copies {
		known[c.at.pc], byHost[hostName(c.host)] = true, append(byHost[hostName(c.host)], c)
	}
	first := slices.IndexFunc(marks, func(m mark) bool { return known[m.pc] })
	if first < 0 || slices.ContainsFunc(marks, func(m mark) bool { return m.repeated && m.file == marks[first].file }) {
		return found
	}
	for _, m := range marks {
		host := d.info.file.FuncAt(m.pc)
		// The function's own code may start with such a statement too.
		if known[m.pc] || m.file != marks[first].file || host == nil || sourceName(hostName(host)) == copies[0].name {
			continue
		}
		known[m.pc] = true
		owners := byHost[hostName(host)]
		if around := slices.DeleteFunc(slices.Clone(owners), func(c *inlining) bool { return !c.has(m.pc) }); len(around) > 0 {
			owners = around
		}
		if len(owners) > 0 {
			found = append(found, d.inlined(owners[0], place{pc: m.pc, view: m.view, outer: owners[0].at.outer, unsure: len(owners) > 1}, host))
		}
	}
	return found
}

func (d *dwarfSource) inlined(c *inlining, at place, host *target.Func) *Instance {
	i := &Instance{Name: c.name, Addr: max(at.pc, host.Start+uint64(host.Local)), Func: host, Inlined: true, Partial: c.partial, info: d.info}
	marked := c.isMarked()
	i.doubt = func() error { return d.codeOf(host).doubt(c, i.Addr, marked) }
	return d.described(i, c.e, at)
}

// findMarks adds the unit's statements at each position that marks has.
func (u *unit) findMarks(lines []byte, marks map[position][]mark) {
	var last *mark
	u.eachStatement(lines, func(row statement) {
		if last != nil && row.position == last.position && row.file == last.file {
			last.repeated = true
		}
		last = nil
		if list, wanted := marks[row.position]; wanted {
			list = append(list, mark{statement: row})
			marks[row.position], last = list, &list[len(list)-1]
		}
	})
}
