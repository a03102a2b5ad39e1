package image

import (
	"iter"
	"sort"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/internal/cursor"
)

// The layout of .eh_frame is in the Linux Standard Base, "Exception Frames".

const (
	pointerOmitted = 0xff
	pointerPCRel   = 0x10
)

// readPointer reads a DW_EH_PE pointer. base is the address of c.Data.
func readPointer(c *cursor.Cursor, encoding byte, base uint64) (v uint64) {
	here := base + uint64(c.Pos)
	switch encoding & 0x0f {
	case 0x0b:
		v = uint64(int32(c.U32()))
	case 0x00, 0x04, 0x0c:
		v = c.Uint(8)
	case 0x01:
		v = c.ULEB()
	case 0x02:
		v = c.Uint(2)
	case 0x03:
		v = uint64(c.U32())
	case 0x09:
		v = uint64(c.SLEB())
	case 0x0a:
		v = uint64(c.Int(2))
	default:
		c.Fail()
	}
	if v != 0 && encoding&0x70 == pointerPCRel {
		v += here
	}
	return v
}

// cie is what a group of frame descriptions have in common.
type cie struct {
	codeAlign, returnColumn    uint64
	addrEncoding, lsdaEncoding byte
	augmented, signal          bool
	initial                    row
}

// frame is the description of one function or part of one.
type frame struct {
	arch.Range
	lsda    uint64
	cie     *cie
	program []byte
}

// record reads the length of the record at c, and returns a cursor over the rest.
func record(c *cursor.Cursor) cursor.Cursor {
	size := uint64(c.U32())
	if size == 0xffffffff {
		size = c.Uint(8)
	}
	body := *c
	c.Skip(size)
	body.Data, body.Bad = c.Data[:c.Pos], c.Bad
	return body
}

func readCIE(c cursor.Cursor, wantID uint32) *cie {
	c = record(&c)
	id, version, augmentation := c.U32(), c.U8(), c.CString()
	if version >= 4 {
		c.Skip(2) // the sizes of addresses and segments
	}
	e := &cie{codeAlign: c.ULEB(), lsdaEncoding: pointerOmitted}
	c.SLEB()
	if version == 1 {
		e.returnColumn = uint64(c.U8())
	} else {
		e.returnColumn = c.ULEB()
	}
	if e.augmented = len(augmentation) > 0 && augmentation[0] == 'z'; e.augmented {
		data := cursor.At(c.Bytes(c.ULEB()), 0, c.Order)
		for _, letter := range augmentation {
			switch letter {
			case 'R':
				e.addrEncoding = data.U8()
			case 'L':
				e.lsdaEncoding = data.U8()
			case 'P':
				readPointer(&data, data.U8(), 0)
			case 'S':
				e.signal = true
			}
		}
	}
	if c.Bad || id != wantID {
		return nil
	}
	e.initial.run(e, c.Data[c.Pos:], c.Order, 0)
	return e
}

// debugCIE marks a CIE in .debug_frame, as zero does in .eh_frame.
const debugCIE = 0xffffffff

// frameReader reads the records of .eh_frame or .debug_frame.
type frameReader struct {
	arch.Code
	order  cursor.Order
	cies   map[int]*cie
	last   *cie
	lastAt int
	cieID  uint32
}

func (f *File) frameReader() *frameReader {
	r := &frameReader{order: f.order, cies: map[int]*cie{}, lastAt: -1}
	if s := f.Section(".eh_frame"); s != nil && f.kind == Program {
		r.Code = s.code()
	}
	return r
}

// read reads the record at c into fr, and reports whether it describes code.
func (r *frameReader) read(c *cursor.Cursor, fr *frame) bool {
	body := record(c)
	at := body.Pos
	back := body.U32()
	if body.Bad { // the terminator, or damage
		c.Fail()
	}
	if at -= int(back); r.cieID == debugCIE {
		at = int(back) // not a distance
	}
	if back == r.cieID || at < 0 {
		return false
	}
	if at != r.lastAt {
		e, ok := r.cies[at]
		if !ok {
			e = readCIE(cursor.At(r.Bytes, uint64(at), r.order), r.cieID)
			r.cies[at] = e
		}
		r.last, r.lastAt = e, at
	}
	if fr.cie, fr.lsda = r.last, 0; fr.cie == nil {
		return false
	}
	fr.Start = readPointer(&body, fr.cie.addrEncoding, r.Addr)
	fr.End = fr.Start + readPointer(&body, fr.cie.addrEncoding&0x0f, 0)
	if fr.cie.augmented {
		size := body.ULEB()
		if size > 0 && fr.cie.lsdaEncoding != pointerOmitted {
			data := body
			fr.lsda = readPointer(&data, fr.cie.lsdaEncoding, r.Addr)
		}
		body.Skip(size)
	}
	fr.program = body.Data[body.Pos:]
	if fr.cie.signal && fr.Start%2 == 1 {
		fr.Start++ // it starts a byte early, since unwinders look before a return address
	}
	return !body.Bad && fr.Start != 0 && fr.Start < fr.End
}

// all yields each description with its offset. The frame is reused.
func (r *frameReader) all() iter.Seq2[int, *frame] {
	return func(yield func(int, *frame) bool) {
		var fr frame
		for c := cursor.At(r.Bytes, 0, r.order); c.More(); {
			if at := c.Pos; r.read(&c, &fr) && !yield(at, &fr) {
				return
			}
		}
	}
}

// called reports whether the stack at addr is as a call leaves it.
func (fr *frame) called(addr uint64, order cursor.Order) bool {
	r := fr.cie.initial
	r.run(fr.cie, fr.program, order, addr-fr.Start)
	if fr.cie.signal || r.unusual || r.saved != 0 || r.base != r.firstBase {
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
			x.keys, x.frames = append(x.keys, keyed{fr.Start, uint32(len(x.frames))}), append(x.frames, *fr)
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

// landingPads visits where exceptions enter a function, from the table of call
// sites in its language-specific data. It returns how many bytes it read.
func (f *File) landingPads(fr *frame, visit func(addr uint64)) int {
	c := cursor.At(f.bytesAt(fr.lsda), 0, f.order)
	base := fr.Start
	if encoding := c.U8(); encoding != pointerOmitted {
		base = readPointer(&c, encoding, fr.lsda)
	}
	if c.U8() != pointerOmitted {
		c.ULEB() // the table of types
	}
	encoding := c.U8() & 0x0f
	for t := cursor.At(c.Bytes(c.ULEB()), 0, f.order); t.More(); t.ULEB() {
		readPointer(&t, encoding, 0)
		readPointer(&t, encoding, 0)
		if pad := readPointer(&t, encoding, 0); pad != 0 {
			visit(base + pad)
		}
	}
	return c.Pos
}
