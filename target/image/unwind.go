package image

import (
	"sort"

	"github.com/ktext/ktext/internal/cursor"
)

// called reports whether the stack at addr is as a call leaves it.
func (fr *frame) called(addr uint64, order cursor.Order) bool {
	// Most start by moving on, or have nothing to say.
	if p := fr.program; addr == fr.Start && (len(p) > 0 && p[0] > 0x40 && p[0] < 0x80 || string(p) == "\x00\x00\x00") {
		return fr.cie.initial.called(fr.cie)
	}
	r := fr.cie.initial
	r.run(fr.cie, fr.program, order, addr-fr.Start)
	return r.called(fr.cie)
}

func (r *row) called(e *cie) bool {
	if e.signal || r.unusual || r.saved != 0 || r.base != r.firstBase {
		return false
	}
	// The return address is in its register, or is all that has been pushed.
	return r.offset == 0 && !r.returnSaved || r.offset == wordSize && r.returnSaved
}

// frameIndex finds the descriptions by address.
type frameIndex struct {
	frames []frame
	keys   []keyed
}

func (f *File) indexFrames() (x frameIndex) {
	debug := &frameReader{order: f.order, cies: map[int]*cie{}, lastAt: -1, cieID: debugCIE}
	debug.Bytes, _ = f.view(".debug_frame") // if it is damaged, it tells nothing
	for _, r := range []*frameReader{f.frameReader(), debug} {
		for _, fr := range r.all() {
			x.keys, x.frames = append(x.keys, keyed{addr: fr.Start, ref: uint32(len(x.frames))}), append(x.frames, *fr)
		}
	}
	x.keys = sortKeyed(x.keys)
	return x
}

// FrameAddress says what the stack pointer was before the call of the function
// that is about to run the instruction at addr: the register with a DWARF
// number, plus an offset. It is DWARF's canonical frame address.
func (f *File) FrameAddress(addr uint64) (reg uint64, offset int64, ok bool) {
	x := f.frameIndex.get(f, f.indexFrames)
	i := sort.Search(len(x.keys), func(i int) bool { return x.keys[i].addr > addr })
	if i == 0 || !x.frames[x.keys[i-1].ref].Contains(addr) {
		return 0, 0, false
	}
	fr := &x.frames[x.keys[i-1].ref]
	f.try(func() {
		r := fr.cie.initial
		r.run(fr.cie, fr.program, f.order, addr-fr.Start)
		reg, offset, ok = r.base, int64(r.offset), r.hasBase && !r.unusual
	})
	return reg, offset, ok
}

// row is as much of a row of the unwinding table as tells an entry from the
// middle of a function.
type row struct {
	base, firstBase, offset uint64
	// saved has a bit for each other register that is not where it was.
	saved                         uint64
	hasBase, returnSaved, unusual bool
}

func (r *row) setBase(reg uint64) {
	if r.base = reg; !r.hasBase {
		r.firstBase, r.hasBase = reg, true
	}
}

func (r *row) save(e *cie, reg uint64) {
	if reg == e.returnColumn {
		r.returnSaved = true
	} else {
		r.saved |= 1 << (reg % 64)
	}
}

func (r *row) restore(e *cie, reg uint64) {
	if reg == e.returnColumn {
		r.returnSaved = e.initial.returnSaved
	} else {
		r.saved &^= 1 << (reg % 64)
	}
}

// run follows call frame instructions (DWARF 5, 6.4.2) up to an offset in the code.
func (r *row) run(e *cie, program []byte, order cursor.Order, until uint64) {
	var stack []row
	var loc uint64
	for c := (cursor.Cursor{Data: program, Order: order}); c.More() && loc <= until; {
		switch op := c.U8(); {
		case op == 0x00, op == 0x2d: // nop; a return address is signed
		case op>>6 == 1: // advance_loc
			loc += uint64(op&0x3f) * e.codeAlign
		case op >= 0x02 && op <= 0x04: // advance_loc1, 2 and 4
			loc += c.Uint(1<<(op-2)) * e.codeAlign
		case op>>6 == 2: // offset
			r.save(e, uint64(op&0x3f))
			c.ULEB()
		case op == 0x05, op == 0x09, op == 0x11, op == 0x14, op == 0x15: // other offsets; register
			r.save(e, c.ULEB())
			c.ULEB()
		case op == 0x10, op == 0x16: // expression, val_expression
			r.save(e, c.ULEB())
			c.Skip(c.ULEB())
		case op>>6 == 3: // restore
			r.restore(e, uint64(op&0x3f))
		case op == 0x06, op == 0x08: // restore_extended, same_value
			r.restore(e, c.ULEB())
		case op == 0x07: // undefined
			r.unusual = c.ULEB() == e.returnColumn || r.unusual
		case op == 0x0a: // remember_state
			stack = append(stack, *r)
		case op == 0x0b && len(stack) > 0: // restore_state
			*r, stack = stack[len(stack)-1], stack[:len(stack)-1]
		case op == 0x0c: // def_cfa
			r.setBase(c.ULEB())
			r.offset = c.ULEB()
		case op == 0x0d: // def_cfa_register
			r.setBase(c.ULEB())
		case op == 0x0e: // def_cfa_offset
			r.offset = c.ULEB()
		case op == 0x2e: // GNU_args_size
			c.ULEB()
		default:
			r.unusual = true
			return
		}
	}
}
