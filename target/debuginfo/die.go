package debuginfo

import (
	"debug/dwarf"
	"sort"
	"sync"

	"github.com/ktext/ktext/internal/cursor"
)

// This reads the entries of .debug_info in place (DWARF 5, 7.5). debug/dwarf
// allocates for each, which a kernel has tens of millions of.

// Forms of attribute, 7.5.6.
const (
	formAddr          = 0x01
	formBlock2        = 0x03
	formBlock4        = 0x04
	formData2         = 0x05
	formData4         = 0x06
	formData8         = 0x07
	formString        = 0x08
	formBlock         = 0x09
	formBlock1        = 0x0a
	formData1         = 0x0b
	formFlag          = 0x0c
	formSdata         = 0x0d
	formStrp          = 0x0e
	formUdata         = 0x0f
	formRefAddr       = 0x10
	formRef1          = 0x11
	formRef2          = 0x12
	formRef4          = 0x13
	formRef8          = 0x14
	formRefUdata      = 0x15
	formSecOffset     = 0x17
	formExprloc       = 0x18
	formFlagPresent   = 0x19
	formStrx          = 0x1a
	formAddrx         = 0x1b
	formRefSup4       = 0x1c
	formStrpSup       = 0x1d
	formData16        = 0x1e
	formLineStrp      = 0x1f
	formRefSig8       = 0x20
	formImplicitConst = 0x21
	formLoclistx      = 0x22
	formRnglistx      = 0x23
	formRefSup8       = 0x24
	formStrx1         = 0x25
	formStrx4         = 0x28
	formAddrx1        = 0x29
	formAddrx4        = 0x2c
	formGNURefAlt     = 0x1f20
	formGNUStrpAlt    = 0x1f21
)

// GCC's location views order the places that share an address.
const (
	attrLocViews  dwarf.Attr = 0x2137
	attrEntryView dwarf.Attr = 0x2138
)

// maxAttrs is more than any entry has.
const maxAttrs = 64

// unit is a compilation unit. Offsets count from the start of .debug_info.
type unit struct {
	*sections
	span

	once    sync.Once
	abbrevs []abbrev
	root    root
}

// span is what a unit's header says.
type span struct {
	start, first, end   uint64
	abbrevAt            uint64
	version, offsetSize int
}

// root is what a unit's first entry says.
type root struct {
	language, base                        uint64
	strBase, addrBase, locBase, rangeBase uint64
}

type abbrev struct {
	code     uint64
	tag      dwarf.Tag
	children bool
	// size is that of all the attributes, or -1 if it varies.
	size  int
	specs []spec
}

type spec struct {
	attr, form uint16
	size       int8
	constant   int64
}

// readUnits lists the units that are understood.
func (s *sections) readUnits() (units []*unit) {
	for c := cursor.At(s.info, 0, s.order); c.More(); {
		u := &unit{sections: s, span: span{start: uint64(c.Pos), offsetSize: 4}}
		size := uint64(c.U32())
		if size == 0xffffffff {
			size, u.offsetSize = c.Uint(8), 8
		}
		head := c
		c.Skip(size)
		kind, addrSize := uint8(1), uint8(0)
		if u.version = int(head.Uint(2)); u.version >= 5 {
			kind, addrSize, u.abbrevAt = head.U8(), head.U8(), head.Uint(u.offsetSize)
		} else {
			u.abbrevAt, addrSize = head.Uint(u.offsetSize), head.U8()
		}
		u.first, u.end = uint64(head.Pos), uint64(c.Pos)
		const compile, partial = 1, 3
		if !c.Bad && u.first < u.end && u.version >= 2 && u.version <= 5 && addrSize == 8 && (kind == compile || kind == partial) {
			units = append(units, u)
		}
	}
	return units
}

// sizeOf returns the size of a form, or -1 if it varies or is unknown.
func (u *unit) sizeOf(form uint16) int {
	switch {
	case form >= formStrx1 && form <= formAddrx4:
		return int(form-formStrx1)%4 + 1
	case form == formRefAddr && u.version == 2:
		return 8
	}
	switch form {
	case formFlagPresent, formImplicitConst:
		return 0
	case formData1, formFlag, formRef1:
		return 1
	case formData2, formRef2:
		return 2
	case formData4, formRef4, formRefSup4:
		return 4
	case formAddr, formData8, formRef8, formRefSig8, formRefSup8:
		return 8
	case formStrp, formRefAddr, formSecOffset, formStrpSup, formLineStrp, formGNURefAlt, formGNUStrpAlt:
		return u.offsetSize
	}
	return -1
}

// load reads the abbreviations and the first entry.
func (u *unit) load() {
	const maxAbbrevs = 1 << 16
	var specs []spec
	c := cursor.At(u.abbrevTable, u.abbrevAt, u.order)
	for code := c.ULEB(); code != 0 && len(u.abbrevs) < maxAbbrevs; code = c.ULEB() {
		a := abbrev{code: code, tag: dwarf.Tag(c.ULEB()), children: c.U8() != 0}
		if cap(specs)-len(specs) < maxAttrs {
			specs = make([]spec, 0, 16*maxAttrs)
		}
		start := len(specs)
		for s := (spec{attr: uint16(c.ULEB()), form: uint16(c.ULEB())}); s.form != 0; s = (spec{attr: uint16(c.ULEB()), form: uint16(c.ULEB())}) {
			if s.form == formImplicitConst {
				s.constant = c.SLEB()
			}
			if s.size = int8(u.sizeOf(s.form)); s.size < 0 {
				a.size = -1
			} else if a.size >= 0 {
				a.size += int(s.size)
			}
			if specs = append(specs, s); len(specs)-start == maxAttrs {
				c.Fail()
			}
		}
		a.specs = specs[start:]
		u.abbrevs = append(u.abbrevs, a)
	}
	sort.Slice(u.abbrevs, func(i, j int) bool { return u.abbrevs[i].code < u.abbrevs[j].code })

	e := u.entryAt(u.first)
	u.root = root{
		language: e.get(dwarf.AttrLanguage).n, strBase: e.get(dwarf.AttrStrOffsetsBase).n, addrBase: e.get(dwarf.AttrAddrBase).n,
		locBase: e.get(dwarf.AttrLoclistsBase).n, rangeBase: e.get(dwarf.AttrRnglistsBase).n,
	}
	u.root.base = u.address(e.get(dwarf.AttrLowpc))
}

// entry is a debugging information entry. The zero entry has no tag and no
// attributes, and stands for the end of a list or for anything unreadable.
type entry struct {
	*unit
	*abbrev
	// at is its offset, and attrs that of its attributes.
	at, attrs uint64
}

var noAbbrev abbrev

func (u *unit) cursor(at uint64) cursor.Cursor { return cursor.At(u.info[:u.end], at, u.order) }

func (u *unit) entryAt(at uint64) entry {
	c := u.cursor(at)
	code := c.ULEB()
	e := entry{u, &noAbbrev, at, uint64(c.Pos)}
	if i := code - 1; i < uint64(len(u.abbrevs)) && u.abbrevs[i].code == code {
		e.abbrev = &u.abbrevs[i]
	} else if code != 0 {
		i := sort.Search(len(u.abbrevs), func(i int) bool { return u.abbrevs[i].code >= code })
		if i < len(u.abbrevs) && u.abbrevs[i].code == code {
			e.abbrev = &u.abbrevs[i]
		} else {
			e.attrs = u.end
		}
	}
	return e
}

// attribute is a value: a number, offset or index, or for some forms, bytes.
type attribute struct {
	form uint16
	n    uint64
	data []byte
}

func (a attribute) present() bool { return a.form != 0 }

func (s *spec) read(c *cursor.Cursor) attribute {
	a := attribute{form: s.form}
	switch {
	case s.size == 4:
		a.n = uint64(c.U32())
	case s.size > 0:
		a.n = c.Uint(int(s.size))
	case s.form == formFlagPresent:
		a.n = 1
	case s.form == formImplicitConst:
		a.n = uint64(s.constant)
	case s.form == formString:
		a.data = c.CString()
	case s.form == formSdata:
		a.n = uint64(c.SLEB())
	case s.form == formExprloc, s.form == formBlock:
		a.data = c.Bytes(c.ULEB())
	case s.form == formBlock1:
		a.data = c.Bytes(c.Uint(1))
	case s.form == formBlock2:
		a.data = c.Bytes(c.Uint(2))
	case s.form == formBlock4:
		a.data = c.Bytes(c.Uint(4))
	case s.form == formData16:
		a.data = c.Bytes(16)
	case s.form == formUdata, s.form == formRefUdata, s.form == formStrx, s.form == formAddrx, s.form == formLoclistx, s.form == formRnglistx:
		a.n = c.ULEB()
	default:
		c.Fail()
	}
	return a
}

func (s *spec) skip(c *cursor.Cursor) {
	if s.size >= 0 {
		c.Skip(uint64(s.size))
	} else {
		s.read(c)
	}
}

func (e entry) get(attr dwarf.Attr) attribute {
	for i := range e.specs {
		if e.specs[i].attr == uint16(attr) {
			c := e.cursor(e.attrs)
			for j := range i {
				e.specs[j].skip(&c)
			}
			return e.specs[i].read(&c)
		}
	}
	return attribute{}
}

// after returns the offset that follows the entry's attributes.
func (e entry) after() uint64 {
	if e.size >= 0 {
		return e.attrs + uint64(e.size)
	}
	c := e.cursor(e.attrs)
	for i := range e.specs {
		e.specs[i].skip(&c)
	}
	return uint64(c.Pos)
}

// sibling returns the offset that follows the entry and its children.
func (e entry) sibling() uint64 {
	for depth := 0; ; {
		next := uint64(0)
		if e.children {
			next = e.offset(e.get(dwarf.AttrSibling))
		}
		if next <= e.at {
			if next = e.after(); e.children {
				depth++
			} else if e.tag == 0 {
				depth--
			}
		}
		if depth <= 0 || next >= e.end {
			return next
		}
		e = e.entryAt(next)
	}
}

// eachChild yields the entry's children.
func (e entry) eachChild(yield func(entry) bool) {
	for at := e.after(); e.children && at < e.end; {
		child := e.entryAt(at)
		if child.tag == 0 || !yield(child) {
			return
		}
		at = child.sibling()
	}
}

// offset returns where a reference leads, or zero if that is another file.
func (u *unit) offset(a attribute) uint64 {
	switch {
	case a.form == formRefAddr:
		return a.n
	case a.form >= formRef1 && a.form <= formRefUdata:
		return u.start + a.n
	}
	return 0
}

// indexed returns item n of a table that starts at base.
func (u *unit) indexed(table []byte, base, n uint64, size int) uint64 {
	c := cursor.At(table, base+n*uint64(size), u.order)
	return c.Uint(size)
}

func (u *unit) text(a attribute) []byte {
	table := u.str
	switch {
	case a.form == formStrp:
	case a.form == formLineStrp:
		table = u.lineStr
	case a.form == formStrx || a.form >= formStrx1 && a.form <= formStrx4:
		a.n = u.indexed(u.strOffsets, u.root.strBase, a.n, u.offsetSize)
	default:
		return a.data
	}
	const maxName = 64 << 10
	c := cursor.At(table[:min(uint64(len(table)), a.n+maxName)], a.n, u.order)
	return c.CString()
}

func (a attribute) isAddress() bool {
	return a.form == formAddr || a.form == formAddrx || a.form >= formAddrx1 && a.form <= formAddrx4
}

func (u *unit) address(a attribute) uint64 {
	if a.form == formAddr || !a.isAddress() {
		return a.n
	}
	return u.indexed(u.addr, u.root.addrBase, a.n, 8)
}
