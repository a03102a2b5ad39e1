package debuginfo

import (
	"debug/dwarf"
	"errors"
	"sort"
	"sync"
	"sync/atomic"

	"github.com/ktext/ktext/internal/cursor"
	"github.com/ktext/ktext/target"
	"github.com/ktext/ktext/target/image"
)

// sections is the DWARF of a file. It is mapped, so it is read only inside view.
type sections struct {
	order                             cursor.Order
	info, abbrevTable, str, lineStr   []byte
	strOffsets, addr                  []byte
	loc, locLists, ranges, rangeLists []byte
	units                             []*unit
}

type dwarfSource struct {
	info *Info
	// holder is the file that has the DWARF.
	holder    *image.File
	index     func() (*index, error)
	constants func() (constants, error)
	// lines is .debug_line, which only inlined functions need.
	lines func() []byte
	// recent is the function whose instructions were last asked for.
	recent atomic.Pointer[code]
}

func newDWARF(in *Info, holder *image.File) *dwarfSource {
	d := &dwarfSource{info: in, holder: holder}
	d.index = sync.OnceValues(d.buildIndex)
	d.constants = sync.OnceValues(d.findConstants)
	d.lines = sync.OnceValue(func() (lines []byte) {
		_ = holder.View(func(section func(string) ([]byte, error)) (err error) { // without it, no entry is marked
			lines, err = section(".debug_line")
			return err
		})
		return lines
	})
	return d
}

func (d *dwarfSource) readSections() (*sections, error) {
	s := &sections{order: cursor.OrderOf(d.holder.Backend().Info().ByteOrder)}
	return s, d.holder.View(func(section func(string) ([]byte, error)) (err error) {
		for name, to := range map[string]*[]byte{
			"info": &s.info, "abbrev": &s.abbrevTable, "str": &s.str, "line_str": &s.lineStr, "str_offsets": &s.strOffsets,
			"addr": &s.addr, "loc": &s.loc, "loclists": &s.locLists, "ranges": &s.ranges, "rnglists": &s.rangeLists,
		} {
			if *to, err = section(".debug_" + name); err != nil {
				return err
			}
		}
		s.units = s.readUnits()
		return nil
	})
}

// view calls read while the sections may be read.
func view[T any](d *dwarfSource, read func() (T, error)) (v T, err error) {
	if failed := d.holder.View(func(func(string) ([]byte, error)) error { v, err = read(); return nil }); failed != nil {
		return v, failed
	}
	return v, err
}

// find returns the entry at an offset of .debug_info, or an empty one.
func (s *sections) find(at uint64) entry {
	i := sort.Search(len(s.units), func(i int) bool { return s.units[i].end > at })
	if i == len(s.units) || at < s.units[i].first {
		return entry{unit: &unit{sections: s}, abbrev: &noAbbrev}
	}
	u := s.units[i]
	u.once.Do(u.load)
	return u.entryAt(at)
}

// follow returns the entry that an attribute refers to.
func (e entry) follow(a attribute) entry {
	if at := e.offset(a); at < e.first || at >= e.end {
		return e.find(at)
	}
	return e.entryAt(e.offset(a))
}

// origin returns the entry that e is an instance or the definition of, if any.
func (e entry) origin() (entry, bool) {
	a := e.get(dwarf.AttrAbstractOrigin)
	if !a.present() {
		a = e.get(dwarf.AttrSpecification)
	}
	if !a.present() {
		return e, false
	}
	return e.follow(a), true
}

// inherited returns an attribute of e or of its origins, and which entry has it.
func (e entry) inherited(attr dwarf.Attr) (entry, attribute) {
	const maxOrigins = 8
	for n, more := 0, true; more && n < maxOrigins; n++ {
		if a := e.get(attr); a.present() {
			return e, a
		}
		e, more = e.origin()
	}
	return e, attribute{}
}

func (e entry) name() []byte {
	e, a := e.inherited(dwarf.AttrName)
	return e.text(a)
}

func (d *dwarfSource) prototype(string, *target.Func) (*prototype, error) {
	return nil, unavailable("DWARF does not describe it by that name; it may be an alias, or written in assembly")
}

func (d *dwarfSource) instances(match func(string) bool) ([]*Instance, error) {
	x, err := d.index()
	if err != nil {
		return nil, err
	}
	return view(d, func() (found []*Instance, _ error) {
		copies := map[*unit][]*inlining{}
		for name, places := range x.funcs {
			if !match(name) {
				continue
			}
			for _, p := range *places {
				e, outer := x.find(p.entry), x.find(p.outer)
				if e.tag == dwarf.TagSubprogram {
					found = d.appendCalled(found, name, e, outer)
				} else if c := d.inlining(name, e, outer, p.inItself); c != nil {
					copies[e.unit] = append(copies[e.unit], c)
				}
			}
		}
		for u, inUnit := range copies {
			found = d.appendInlined(found, u, inUnit)
		}
		return found, nil
	})
}

// appendCalled passes over code that the linker dropped or replaced.
func (d *dwarfSource) appendCalled(found []*Instance, name string, e, outer entry) []*Instance {
	// Of several parts, the entry is in the one that is called.
	for r := range e.parts {
		const maxNops = 64 // GCC may start it after patchable nops
		if fn := d.info.file.FuncAt(r.Start); fn != nil && r.Start-fn.Start <= maxNops && fn.Traits&target.Fragment == 0 {
			return append(found, d.described(d.info.instanceOf(name, fn), e, place{pc: r.Start, outer: outer, atEntry: true}))
		}
	}
	return found
}

// described gives an instance the parameters that e has at a place.
func (d *dwarfSource) described(i *Instance, e entry, at place) *Instance {
	i.describe = sync.OnceValues(func() (*prototype, error) {
		return view(d, func() (*prototype, error) { return d.describe(i, e, at), nil })
	})
	return i
}

// followsC reports whether a DW_LANG is C or C++.
func followsC(language uint64) bool {
	switch language {
	case 0x01, 0x02, 0x04, 0x0c, 0x19, 0x1a, 0x1d, 0x21, 0x2a, 0x2b, 0x2c:
		return true
	}
	return false
}

func (d *dwarfSource) describe(i *Instance, e entry, at place) *prototype {
	p := &prototype{
		result: d.typeOf(e), plain: d.info.file.Kind() != image.Program,
		// A calling convention is only given when it is not the usual one.
		standard: followsC(e.root.language) && at.atEntry && e.get(dwarf.AttrCalling).n <= 1,
	}
	// An instance may lack some parameters, and has the rest in any order.
	abstract, located := e, map[uint64]entry{}
	for range maxNesting {
		if a := abstract.get(dwarf.AttrAbstractOrigin); a.present() {
			abstract = abstract.follow(a)
		}
	}
	for child := range e.eachChild {
		for origin, n := child, 0; child.tag == dwarf.TagFormalParameter && origin.tag != 0 && n < maxNesting; n++ {
			located[origin.at] = child
			origin = origin.follow(origin.get(dwarf.AttrAbstractOrigin))
		}
	}
	for child := range abstract.eachChild {
		const templatePack = 0x4108 // hides parameters, so the ABI's order is lost
		if child.tag == templatePack {
			p.standard = false
		}
		if child.tag != dwarf.TagFormalParameter {
			continue
		}
		n, typ := len(p.params), d.typeOf(child)
		p.params = append(p.params, param{string(child.name()), typ, func() (Value, error) {
			concrete, ok := located[child.at]
			if !ok || at.unsure {
				return Value{}, errOptimized
			}
			v, err := view(d, func() (Value, error) { return d.locate(concrete, typ, at) })
			if errors.Is(err, errNotStored) {
				return i.byABI(p, n)
			}
			return v, err
		}})
	}
	return p
}
