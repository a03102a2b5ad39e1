package debuginfo

import (
	"bytes"
	"debug/dwarf"
	"encoding/binary"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
)

// index finds entries by name.
type index struct {
	*sections
	funcs map[string]*[]funcPlace
	// types is by keyword, and has one of the many copies of each.
	types map[string]map[string]*typePlace
	// enums has one copy of each enumeration, by its first name and its length.
	enums map[string]uint64
}

// funcPlace is an instance, and the function whose frame it runs in.
type funcPlace struct {
	entry, outer uint64
	// inItself is set if it is inlined straight into another of its instances.
	inItself bool
}

type typePlace struct {
	entry, size uint64
	ambiguous   bool
}

var keywords = map[dwarf.Tag]string{
	dwarf.TagStructType: "struct", dwarf.TagClassType: "struct", dwarf.TagUnionType: "union", dwarf.TagEnumerationType: "enum",
}

func newIndex(s *sections) *index {
	return &index{s, map[string]*[]funcPlace{}, map[string]map[string]*typePlace{"struct": {}, "union": {}, "enum": {}, "": {}}, map[string]uint64{}}
}

// buildIndex goes through the units on every core, and merges what it finds.
func (d *dwarfSource) buildIndex() (*index, error) {
	s, err := d.readSections()
	if err != nil {
		return nil, err
	}
	parts := make([]*index, min(runtime.GOMAXPROCS(0), 8))
	errs := make([]error, len(parts))
	var next atomic.Int64
	var workers sync.WaitGroup
	for w := range parts {
		workers.Go(func() {
			parts[w], errs[w] = view(d, func() (*index, error) {
				x := newIndex(s)
				var abbrevs []abbrev
				for i := next.Add(1) - 1; i < int64(len(s.units)); i = next.Add(1) - 1 {
					// On a copy, so that its abbreviations are not kept.
					from := s.units[i]
					u := &unit{sections: s, span: from.span, abbrevs: abbrevs[:0]}
					u.load()
					x.scan(u)
					abbrevs = u.abbrevs
				}
				return x, nil
			})
		})
	}
	workers.Wait()
	for _, err := range errs {
		if err != nil {
			return nil, err
		}
	}
	if len(s.units) == 0 {
		return nil, errors.New(d.holder.Path() + ": its DWARF is damaged or of an unknown kind; build it again with -g")
	}
	for _, part := range parts[1:] {
		parts[0].merge(part)
	}
	return parts[0], nil
}

func (x *index) merge(other *index) {
	for name, places := range other.funcs {
		if own := x.funcs[name]; own != nil {
			*places = append(*places, *own...)
		}
		x.funcs[name] = places
	}
	for keyword, types := range other.types {
		for name, p := range types {
			if own := x.types[keyword][name]; own != nil {
				p.entry, p.ambiguous = min(p.entry, own.entry), p.ambiguous || own.ambiguous || own.size != p.size
			}
			x.types[keyword][name] = p
		}
	}
	for key, at := range other.enums {
		x.enums[key] = at
	}
}

// scan indexes one unit. It enters only what may hold code or named types.
func (x *index) scan(u *unit) {
	// scope is the nearest instance around an entry.
	type scope struct {
		outer uint64
		name  []byte
	}
	structs, unions, enums, plain := x.types["struct"], x.types["union"], x.types["enum"], x.types[""]
	stack := []scope{{}}
	for at := u.first; at < u.end && len(stack) > 0; {
		e, in, enter := u.entryAt(at), stack[len(stack)-1], false
		switch e.tag {
		case 0:
			stack = stack[:len(stack)-1]
		case dwarf.TagCompileUnit, dwarf.TagPartialUnit, dwarf.TagNamespace, dwarf.TagLexDwarfBlock:
			enter = true
		case dwarf.TagSubprogram, dwarf.TagInlinedSubroutine:
			if enter = e.get(dwarf.AttrLowpc).present() || e.get(dwarf.AttrRanges).present(); !enter {
				break
			}
			name := e.name()
			if e.tag == dwarf.TagSubprogram {
				in = scope{outer: at}
			}
			x.addFunc(name, funcPlace{at, in.outer, bytes.Equal(name, in.name)})
			in.name = name
		case dwarf.TagStructType, dwarf.TagClassType:
			addType(structs, e)
		case dwarf.TagUnionType:
			addType(unions, e)
		case dwarf.TagTypedef, dwarf.TagBaseType:
			addType(plain, e)
		case dwarf.TagEnumerationType:
			addType(enums, e)
			x.addEnum(e)
		}
		if enter && e.children {
			stack, at = append(stack, in), e.after()
		} else if e.children {
			at = e.sibling()
		} else {
			at = e.after()
		}
	}
}

func (x *index) addFunc(name []byte, p funcPlace) {
	if places := x.funcs[string(name)]; places != nil {
		*places = append(*places, p)
	} else if len(name) > 0 {
		x.funcs[string(name)] = &[]funcPlace{p}
	}
}

func addType(types map[string]*typePlace, e entry) {
	name := e.text(e.get(dwarf.AttrName))
	if len(name) == 0 || e.get(dwarf.AttrDeclaration).present() {
		return
	}
	size := e.get(dwarf.AttrByteSize).n
	if p := types[string(name)]; p == nil {
		types[string(name)] = &typePlace{entry: e.at, size: size}
	} else if p.size != size {
		p.ambiguous = true
	}
}

func (x *index) addEnum(e entry) {
	if !e.children {
		return
	}
	first := e.entryAt(e.after())
	var buf [128]byte
	key := append(buf[:0], first.text(first.get(dwarf.AttrName))...)
	key = binary.AppendUvarint(binary.AppendUvarint(key, first.get(dwarf.AttrConstValue).n), e.sibling()-first.at)
	if _, ok := x.enums[string(key)]; !ok {
		x.enums[string(key)] = e.at
	}
}

func (d *dwarfSource) findConstants() (constants, error) {
	x, err := d.index()
	if err != nil {
		return nil, err
	}
	return view(d, func() (constants, error) {
		found := constants{}
		for _, at := range x.enums {
			for child := range x.find(at).eachChild {
				found.add(string(child.name()), int64(child.get(dwarf.AttrConstValue).n))
			}
		}
		return found, nil
	})
}

func (d *dwarfSource) constant(name string) (int64, error) {
	all, err := d.constants()
	if err != nil {
		return 0, err
	}
	return all.get(name)
}

func (d *dwarfSource) lookup(keyword, name string) (*Type, error) {
	x, err := d.index()
	if err != nil {
		return nil, err
	}
	p := x.types[keyword][name]
	if p == nil {
		return nil, ErrNotFound
	} else if p.ambiguous {
		return nil, errAmbiguous
	}
	return view(d, func() (*Type, error) { return d.convert(x.find(p.entry), 0), nil })
}
