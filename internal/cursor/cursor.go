// Package cursor reads numbers and strings from untrusted bytes, in place.
package cursor

import (
	"bytes"
	"encoding/binary"
	"math/bits"
)

// Order is a byte order. Unlike [binary.ByteOrder], its methods are inlined.
type Order bool

// The byte orders.
const (
	Little Order = false
	Big    Order = true
)

// OrderOf converts a byte order.
func OrderOf(o binary.ByteOrder) Order { return o.Uint16([]byte{0, 1}) == 1 }

// U16 decodes the start of b.
func (o Order) U16(b []byte) uint16 {
	v := binary.LittleEndian.Uint16(b)
	if o == Big {
		return bits.ReverseBytes16(v)
	}
	return v
}

// U32 decodes the start of b.
func (o Order) U32(b []byte) uint32 {
	v := binary.LittleEndian.Uint32(b)
	if o == Big {
		return bits.ReverseBytes32(v)
	}
	return v
}

// U64 decodes the start of b.
func (o Order) U64(b []byte) uint64 {
	v := binary.LittleEndian.Uint64(b)
	if o == Big {
		return bits.ReverseBytes64(v)
	}
	return v
}

// Cursor is a position in Data. A read past the end gives zeros, moves to the
// end and sets Bad, so a parser checks once, when it is done.
type Cursor struct {
	Data  []byte
	Pos   int
	Order Order
	Bad   bool
}

// At returns a cursor at offset off of data.
func At(data []byte, off uint64, order Order) Cursor {
	c := Cursor{Data: data, Order: order}
	c.Skip(off)
	return c
}

// More reports whether any bytes are left.
func (c *Cursor) More() bool { return c.Pos < len(c.Data) }

// Fail marks the data as bad.
func (c *Cursor) Fail() { c.Pos, c.Bad = len(c.Data), true }

// Skip passes n bytes, and reports whether there were so many.
func (c *Cursor) Skip(n uint64) bool {
	if n > uint64(len(c.Data)-c.Pos) {
		c.Fail()
		return false
	}
	c.Pos += int(n)
	return true
}

// Bytes returns the next n bytes, or nil.
func (c *Cursor) Bytes(n uint64) []byte {
	start := c.Pos
	if !c.Skip(n) {
		return nil
	}
	return c.Data[start:c.Pos]
}

// U8 reads a byte.
func (c *Cursor) U8() uint8 {
	if c.Pos >= len(c.Data) {
		c.Bad = true
		return 0
	}
	c.Pos++
	return c.Data[c.Pos-1]
}

// U32 reads four bytes.
func (c *Cursor) U32() uint32 {
	if !c.Skip(4) {
		return 0
	}
	return c.Order.U32(c.Data[c.Pos-4:])
}

// Uint reads an unsigned number of up to eight bytes.
func (c *Cursor) Uint(size int) (v uint64) {
	for i, b := range c.Bytes(uint64(size)) {
		if c.Order == Big {
			v = v<<8 | uint64(b)
		} else {
			v |= uint64(b) << (8 * i)
		}
	}
	return v
}

// Int reads a signed number of one to eight bytes.
func (c *Cursor) Int(size int) int64 {
	shift := 64 - 8*size
	return int64(c.Uint(size)) << shift >> shift
}

// ULEB reads an unsigned LEB128 number.
func (c *Cursor) ULEB() (v uint64) {
	for shift := uint(0); ; shift += 7 {
		b := c.U8()
		v |= uint64(b&0x7f) << shift
		if b < 0x80 {
			return v
		}
	}
}

// SLEB reads a signed LEB128 number.
func (c *Cursor) SLEB() int64 {
	start := c.Pos
	v := int64(c.ULEB())
	shift := max(64-7*(c.Pos-start), 0)
	return v << shift >> shift
}

// CString reads up to and past a zero byte, and returns what came before it.
func (c *Cursor) CString() []byte {
	rest := c.Data[c.Pos:]
	n := bytes.IndexByte(rest, 0)
	if n < 0 {
		c.Fail()
		return nil
	}
	c.Pos += n + 1
	return rest[:n]
}
