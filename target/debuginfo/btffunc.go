package debuginfo

import (
	"slices"

	"github.com/cilium/ebpf/btf"

	"github.com/ktext/ktext/target"
)

// function returns the one function that has a name, or nil.
func (b *btfSource) function(name string) (*btf.Func, error) {
	funcs, err := b.named(name, func(t btf.Type) bool { _, ok := t.(*btf.Func); return ok })
	if len(funcs) != 1 {
		return nil, err
	}
	return funcs[0].(*btf.Func), nil
}

func (b *btfSource) prototype(name string, fn *target.Func) (*prototype, error) {
	described, err := b.function(name)
	if err != nil {
		return nil, err
	}
	if described == nil || !b.fits(described, fn) {
		return nil, unavailable("BTF has no certain prototype for it; use a file with DWARF")
	}
	proto, ok := described.Type.(*btf.FuncProto)
	if !ok {
		return nil, unavailable("its BTF is not that of a function")
	}
	p := &prototype{result: b.convert(proto.Return), standard: true, plain: true}
	for _, arg := range proto.Params {
		p.params = append(p.params, param{name: arg.Name, typ: b.convert(arg.Type)})
	}
	return p, nil
}

// fits reports whether a description comes from the source file of fn.
//
// pahole 1.24 gives a symbol the first prototype of its name, which may be that
// of a function that an earlier file has inlined. But the functions of a file are
// together both in BTF and in the text, so such a one is among strangers. Files
// that are side by side often share the names of static functions, and then the
// only sign is a neighbour from a later file, which a file's last function has too.
func (b *btfSource) fits(described *btf.Func, fn *target.Func) bool {
	const neighbours, witnesses, maxSteps = 3, 2, 32
	funcs, own := b.info.symbols.Funcs(), b.unitOf(described)
	at, lacking := target.FuncAt(funcs, fn.Start), min(witnesses, (own.funcs+2)/4)
	static := slices.ContainsFunc(b.info.symbols.Lookup(fn.Name), func(s target.Symbol) bool { return s.Static })
	for _, step := range []int{-1, 1} {
		for n, seen := 1, 0; n <= maxSteps && seen < neighbours && (lacking > 0 || seen == 0); n++ {
			i := at + n*step
			if i < 0 || i >= len(funcs) {
				break
			}
			other, _ := b.function(funcs[i].Name) // an error is no witness
			if other == nil || b.info.namesakes(funcs[i].Name) > 1 {
				continue
			}
			seen++
			if unit := b.unitOf(other); unit == own {
				lacking--
			} else if static && seen == 1 && unit.first > own.first {
				return false
			}
		}
	}
	return lacking <= 0
}

// btfUnit is a run of functions and prototypes. The types of the next source
// file end it. A later pahole, which drops doubtful prototypes, makes only one.
type btfUnit struct {
	first btf.TypeID
	funcs int
}

func (b *btfSource) unitOf(described *btf.Func) btfUnit {
	spec, _ := b.spec() // it has given described
	id, _ := spec.TypeID(described)
	if known, ok := b.units.Load(id); ok {
		return known.(btfUnit)
	}
	var ids []btf.TypeID
	within := func(id btf.TypeID) bool {
		t, _ := spec.TypeByID(id) // past either end there is none
		_, isProto := t.(*btf.FuncProto)
		_, isFunc := t.(*btf.Func)
		if isFunc {
			ids = append(ids, id)
		}
		return isFunc || isProto
	}
	first := id
	for within(first - 1) {
		first--
	}
	for within(id) {
		id++
	}
	unit := btfUnit{first, len(ids)}
	for _, id := range ids {
		b.units.Store(id, unit)
	}
	return unit
}
