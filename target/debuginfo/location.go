package debuginfo

import (
	"cmp"
	"debug/dwarf"
	"slices"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/internal/cursor"
)

var (
	errOptimized = unavailable("the compiler has optimised it away here")
	errComputed  = unavailable("the compiler keeps it in a form that must be computed")
	errNotStored = unavailable("the prologue has not yet stored it")
)

// place is a point in a function's code.
type place struct {
	pc, view uint64
	// outer is the function whose frame it is, and atEntry is set at its start.
	outer   entry
	atEntry bool
	// unsure is set if it may belong to another copy of an inlined function.
	unsure bool
}

// parts yields the ranges of an entry's code.
func (e entry) parts(yield func(arch.Range) bool) {
	if a, end := e.get(dwarf.AttrLowpc), e.get(dwarf.AttrHighpc); a.present() && end.isAddress() {
		yield(arch.Range{Start: e.address(a), End: e.address(end)})
	} else if a.present() {
		yield(arch.Range{Start: e.address(a), End: e.address(a) + end.n})
	} else if a := e.get(dwarf.AttrRanges); a.present() {
		e.readList(a, false, func(r arch.Range, _ []byte) bool { return yield(r) })
	}
}

// readList reads a list of ranges, or of ranges with locations: DWARF 5, 2.6.2
// and 2.17.3.
func (u *unit) readList(a attribute, locations bool, yield func(r arch.Range, expr []byte) bool) {
	table, old, tableBase := u.rangeLists, u.ranges, u.root.rangeBase
	if locations {
		table, old, tableBase = u.locLists, u.loc, u.root.locBase
	}
	if u.version < 5 {
		table = old
	} else if a.form == formLoclistx || a.form == formRnglistx {
		a.n = tableBase + u.indexed(table, tableBase, a.n, u.offsetSize)
	}
	const (
		endOfList = iota
		baseAddressX
		startXEndX
		startXLength
		offsetPair
		baseAddress
		startEnd
		startLength
	)
	base := u.root.base
	for c := cursor.At(table, a.n, u.order); c.More(); {
		indexed := func() uint64 { return u.address(attribute{form: formAddrx, n: c.ULEB()}) }
		var r arch.Range
		var expr []byte
		if u.version < 5 {
			if r.Start, r.End = c.Uint(8), c.Uint(8); r == (arch.Range{}) {
				return
			} else if r.Start == ^uint64(0) {
				base = r.End
				continue
			}
			if r.Start, r.End = base+r.Start, base+r.End; locations {
				expr = c.Bytes(c.Uint(2))
			}
		} else {
			kind := c.U8()
			if locations && kind == offsetPair+1 { // a default, which only locations have
				return
			} else if locations && kind > offsetPair {
				kind--
			}
			switch kind {
			case baseAddressX:
				base = indexed()
				continue
			case baseAddress:
				base = c.Uint(8)
				continue
			case startXEndX:
				r.Start, r.End = indexed(), indexed()
			case startXLength:
				r.Start = indexed()
				r.End = r.Start + c.ULEB()
			case offsetPair:
				r.Start, r.End = base+c.ULEB(), base+c.ULEB()
			case startEnd:
				r.Start, r.End = c.Uint(8), c.Uint(8)
			case startLength:
				r.Start = c.Uint(8)
				r.End = r.Start + c.ULEB()
			default:
				return
			}
			if locations {
				expr = c.Bytes(c.ULEB())
			}
		}
		if c.Bad || !yield(r, expr) {
			return
		}
	}
}

// expression returns the location that an entry's attribute gives at a place.
func (e entry) expression(attr dwarf.Attr, at place) (found []byte) {
	a := e.get(attr)
	if !a.present() || a.data != nil {
		return a.data
	}
	var views cursor.Cursor // without any, each reads as zero
	if v := e.get(attrLocViews); v.present() && e.version < 5 {
		views = cursor.At(e.loc, v.n, e.order)
	} else if v.present() {
		views = cursor.At(e.locLists, v.n, e.order)
	}
	compare := func(pc, view uint64) int { return cmp.Or(cmp.Compare(pc, at.pc), cmp.Compare(view, at.view)) }
	e.readList(a, true, func(r arch.Range, expr []byte) bool {
		start, end := compare(r.Start, views.ULEB()), compare(r.End, views.ULEB())
		if start <= 0 && end > 0 {
			found = expr
			return false
		}
		// Its first value may be given a moment later, at the same address.
		if r.Start == at.pc && start >= 0 && found == nil {
			found = expr
		}
		return true
	})
	return found
}

// locate returns where a parameter is at a place.
func (d *dwarfSource) locate(e entry, t *Type, at place) (Value, error) {
	if n, ok := e.get(dwarf.AttrConstValue).constant(); ok {
		return d.info.register(arch.NoReg).plus(int64(n)).holding(t)
	}
	expr := e.expression(dwarf.AttrLocation, at)
	if len(expr) == 0 {
		return Value{}, errOptimized
	}
	v, isAddress, err := d.evaluate(e, expr, at, t.Size)
	// One place in memory for the whole function is where the prologue puts it.
	if at.atEntry && isAddress && e.get(dwarf.AttrLocation).data != nil {
		return Value{}, errNotStored
	} else if err != nil {
		return Value{}, err
	} else if isAddress {
		return v.addressOf(t)
	}
	return v.holding(t)
}

// Operations of expressions, DWARF 5, 7.7.1.
const (
	opAddr          = 0x03
	opDeref         = 0x06
	opConst1u       = 0x08
	opConst8s       = 0x0f
	opConstu        = 0x10
	opConsts        = 0x11
	opMinus         = 0x1c
	opPlus          = 0x22
	opPlusUconst    = 0x23
	opLit0          = 0x30
	opReg0          = 0x50
	opBreg0         = 0x70
	opRegx          = 0x90
	opFbreg         = 0x91
	opBregx         = 0x92
	opPiece         = 0x93
	opDerefSize     = 0x94
	opCallFrameCFA  = 0x9c
	opStackValue    = 0x9f
	opAddrx         = 0xa1
	opEntryValue    = 0xa3
	opGNUEntryValue = 0xf3
)

// evaluate turns an expression for size bytes into a value or its address.
func (d *dwarfSource) evaluate(e entry, expr []byte, at place, size uint64) (v Value, isAddress bool, err error) {
	var stack []Value
	push := func(v Value, failed error) { stack, err = append(stack, v), cmp.Or(err, failed) }
	pop := func() (v Value) {
		if len(stack) == 0 {
			err = errComputed
			return v
		}
		v, stack = stack[len(stack)-1], stack[:len(stack)-1]
		return v
	}
	constant := func(n uint64) Value { return d.info.register(arch.NoReg).plus(int64(n)) }
	isConstant := func(v Value) bool { return v.Reg == arch.NoReg && !v.Biased && v.Loads == nil }
	address := func(addr uint64) {
		v := constant(addr)
		v.Biased = true
		push(v, nil)
	}

	isAddress = true
	c := cursor.At(expr, 0, e.order)
	for steps := 0; c.More() && err == nil; steps++ {
		switch op := c.U8(); {
		case steps > maxNesting:
			err = errComputed
		case op == opAddr:
			address(c.Uint(8))
		case op == opAddrx:
			address(e.address(attribute{form: formAddrx, n: c.ULEB()}))
		case op >= opConst1u && op <= opConst8s && op%2 == 0:
			push(constant(c.Uint(1<<((op-opConst1u)/2))), nil)
		case op >= opConst1u && op <= opConst8s:
			push(constant(uint64(c.Int(1<<((op-opConst1u)/2)))), nil)
		case op == opConstu:
			push(constant(c.ULEB()), nil)
		case op == opConsts:
			push(constant(uint64(c.SLEB())), nil)
		case op >= opLit0 && op < opReg0:
			push(constant(uint64(op-opLit0)), nil)
		case op >= opReg0 && op < opBreg0:
			push(d.register(uint64(op-opReg0), 0))
			isAddress = false
		case op == opRegx:
			push(d.register(c.ULEB(), 0))
			isAddress = false
		case op >= opBreg0 && op < opRegx:
			push(d.register(uint64(op-opBreg0), c.SLEB()))
		case op == opBregx:
			push(d.register(c.ULEB(), c.SLEB()))
		case op == opFbreg:
			base, failed := d.frameBase(at)
			push(base.plus(c.SLEB()), failed)
		case op == opCallFrameCFA:
			push(d.frameAddress(at))
		case op == opPlusUconst:
			push(pop().plus(int64(c.ULEB())), nil)
		case op == opPlus, op == opMinus:
			b, a := pop(), pop()
			if op == opPlus && isConstant(a) {
				a, b = b, a
			} else if op == opMinus {
				b.Add = -b.Add
			}
			if push(a.plus(b.Add), nil); !isConstant(b) {
				err = errComputed
			}
		case op == opDeref:
			push(pop().load(8), nil)
		case op == opDerefSize:
			push(pop().load(uint64(min(c.U8(), 8))), nil)
		case op == opStackValue:
			isAddress = false
		case op == opEntryValue, op == opGNUEntryValue:
			if reg := c.Bytes(c.ULEB()); at.atEntry && len(reg) == 1 && reg[0] >= opReg0 && reg[0] < opBreg0 {
				push(d.register(uint64(reg[0]-opReg0), 0))
			} else {
				err = errOptimized
			}
		case op == opPiece && c.ULEB() == size && !c.More():
		default:
			err = errComputed
		}
	}
	if v = pop(); c.Bad {
		err = errComputed
	}
	return v, isAddress, err
}

func (d *dwarfSource) register(number uint64, add int64) (Value, error) {
	i := slices.IndexFunc(d.info.abi.Regs, func(r arch.RegInfo) bool { return r.DWARF >= 0 && uint64(r.DWARF) == number })
	if i < 0 {
		return Value{}, unavailable("it is not in a general register")
	}
	return d.info.register(arch.Reg(i)).plus(add), nil
}

func (d *dwarfSource) frameBase(at place) (Value, error) {
	outer := at.outer
	if outer.tag == 0 {
		return Value{}, errComputed
	}
	at.outer.abbrev = &noAbbrev // the base cannot depend on itself
	v, _, err := d.evaluate(outer, outer.expression(dwarf.AttrFrameBase, at), at, 8)
	return v, err
}

// frameAddress returns the stack pointer as it was before the function was called.
func (d *dwarfSource) frameAddress(at place) (Value, error) {
	if abi := d.info.abi; at.atEntry && abi.Link == arch.NoReg {
		return d.info.register(abi.SP).plus(8), nil
	} else if at.atEntry {
		return d.info.register(abi.SP), nil
	}
	reg, offset, ok := d.info.file.FrameAddress(at.pc)
	if !ok {
		reg, offset, ok = d.holder.FrameAddress(at.pc)
	}
	if !ok {
		return Value{}, unavailable("it is on the stack, and nothing says where the frame is")
	}
	return d.register(reg, offset)
}
