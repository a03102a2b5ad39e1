package image

import (
	"iter"
	"math"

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

// record reads the length of the record at c, and sets body to the rest of it.
func record(c, body *cursor.Cursor) {
	size := uint64(c.U32())
	if size == 0xffffffff {
		size = c.Uint(8)
	}
	start := c.Pos
	c.Skip(size)
	body.Data, body.Pos, body.Order, body.Bad = c.Data[:c.Pos], start, c.Order, c.Bad
}

func readCIE(c cursor.Cursor, wantID uint32) *cie {
	record(&c, &c)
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
	var body cursor.Cursor
	record(c, &body)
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

// frameStart is what finding functions needs of a description.
type frameStart struct {
	arch.Range
	at       uint32
	fragment bool
}

// starts returns each description's frameStart, packed and sorted.
func (r *frameReader) starts() []keyed {
	keys := make([]keyed, 0, len(r.Bytes)/20)
	for at, fr := range r.all() {
		k := keyed{fr.Start, uint32(at), uint32(min(fr.Len(), math.MaxInt32)) << 1}
		if !fr.called(fr.Start, r.order) {
			k.extra |= 1
		}
		keys = append(keys, k)
	}
	return sortKeyed(keys)
}

func frameStartOf(k keyed) frameStart {
	return frameStart{arch.Range{Start: k.addr, End: k.addr + uint64(k.extra>>1)}, k.ref, k.extra&1 != 0}
}

// calledAt is [frame.called] for an address inside a description.
func (r *frameReader) calledAt(start frameStart, addr uint64) bool {
	var fr frame
	c := cursor.At(r.Bytes, uint64(start.at), r.order)
	// Many symbols in one long description must not each run all of it.
	const maxProgram = 4096
	return r.read(&c, &fr) && len(fr.program) <= maxProgram && fr.called(addr, r.order)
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
