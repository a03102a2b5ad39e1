package debuginfo

import (
	"cmp"
	"debug/dwarf"
	"sync"

	"github.com/ktext/ktext/internal/cursor"
)

// Encodings of base types, DWARF 5, 7.8.
const (
	encodingComplex    = 0x03
	encodingFloat      = 0x04
	encodingSigned     = 0x05
	encodingSignedChar = 0x06
)

// typeOf returns the type that an entry has.
func (d *dwarfSource) typeOf(e entry) *Type { return d.referred(e, 0) }

func (d *dwarfSource) referred(e entry, depth int) *Type {
	e, a := e.inherited(dwarf.AttrType)
	if !a.present() && e.tag != 0 {
		return &Type{Name: "void", Kind: Void}
	}
	return d.convert(e.follow(a), depth+1)
}

// convert returns the type that an entry is. What it points to or holds is
// converted when asked for.
func (d *dwarfSource) convert(e entry, depth int) *Type {
	t := &Type{Name: string(e.text(e.get(dwarf.AttrName))), Size: e.get(dwarf.AttrByteSize).n}
	if keyword := keywords[e.tag]; keyword != "" && t.Name != "" {
		t.Name = keyword + " " + t.Name
	}
	if depth > maxNesting {
		return t
	}
	switch e.tag {
	case dwarf.TagTypedef, dwarf.TagConstType, dwarf.TagVolatileType, dwarf.TagRestrictType, dwarf.TagAtomicType:
		under := d.referred(e, depth)
		under.Name = cmp.Or(t.Name, under.Name)
		return under
	case dwarf.TagBaseType, dwarf.TagEnumerationType:
		switch t.Kind = Integer; e.get(dwarf.AttrEncoding).n {
		case 0:
			t.Signed = d.referred(e, depth).Signed
		case encodingSigned, encodingSignedChar:
			t.Signed = true
		case encodingFloat, encodingComplex:
			t.Kind = Float
		}
	case dwarf.TagPointerType, dwarf.TagReferenceType, dwarf.TagRvalueReferenceType:
		t.Kind, t.Size = Pointer, 8
		t.elem = later(d, func() *Type { return d.typeOf(e) })
	case dwarf.TagArrayType:
		return d.array(e, depth)
	case dwarf.TagStructType, dwarf.TagClassType, dwarf.TagUnionType:
		if t.Kind = Struct; e.get(dwarf.AttrDeclaration).present() {
			t.members = d.info.definition(t.Name)
		} else {
			t.members = later(d, func() []Member { return d.members(e) })
		}
	}
	return t
}

// later returns a function that reads from the file when it is first called.
func later[T any](d *dwarfSource, read func() T) func() (T, error) {
	return sync.OnceValues(func() (T, error) { return view(d, func() (T, error) { return read(), nil }) })
}

func (d *dwarfSource) array(e entry, depth int) *Type {
	var lengths []uint64
	for dim := range e.eachChild {
		if dim.tag != dwarf.TagSubrangeType || len(lengths) == maxNesting {
			break
		}
		n, _ := dim.get(dwarf.AttrCount).constant()
		if last, ok := dim.get(dwarf.AttrUpperBound).constant(); ok {
			n = last + 1
		}
		lengths = append(lengths, n)
	}
	t := d.referred(e, depth)
	for i := max(len(lengths), 1) - 1; i >= 0; i-- {
		elem := t
		t = &Type{Kind: Array, elem: func() (*Type, error) { return elem, nil }}
		if i < len(lengths) {
			t.Size = lengths[i] * elem.Size
		}
	}
	return t
}

func (a attribute) constant() (uint64, bool) {
	switch a.form {
	case formData1, formData2, formData4, formData8, formSdata, formUdata, formImplicitConst:
		return a.n, true
	}
	return 0, false
}

func (d *dwarfSource) members(e entry) (members []Member) {
	for child := range e.eachChild {
		if child.tag != dwarf.TagMember && child.tag != dwarf.TagInheritance || child.get(dwarf.AttrDeclaration).present() {
			continue
		}
		at := child.get(dwarf.AttrDataMemberLoc)
		if at.data != nil {
			c := cursor.At(at.data, 0, e.order)
			op := c.U8()
			if at.n = c.ULEB(); op != opPlusUconst || c.More() {
				continue // a virtual base, which has no fixed place
			}
		}
		m := Member{string(child.name()), d.typeOf(child), 8*at.n + child.get(dwarf.AttrDataBitOffset).n, child.get(dwarf.AttrBitSize).n}
		// Before DWARF 4, a bit field counts from the top of the word that has it.
		if top := child.get(dwarf.AttrBitOffset); top.present() && e.order == cursor.Big {
			m.BitOffset += top.n
		} else if top.present() {
			m.BitOffset += 8*cmp.Or(child.get(dwarf.AttrByteSize).n, m.Type.Size) - top.n - m.Bits
		}
		members = append(members, m)
	}
	return members
}
