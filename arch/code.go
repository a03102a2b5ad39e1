package arch

// Code is a run of bytes and the address of the first.
type Code struct {
	Addr  uint64
	Bytes []byte
}

// End returns the address after the last byte.
func (c Code) End() uint64 { return c.Addr + uint64(len(c.Bytes)) }

// From returns the bytes from addr on, or nil if addr is outside c.
func (c Code) From(addr uint64) []byte {
	if off := addr - c.Addr; off < uint64(len(c.Bytes)) {
		return c.Bytes[off:]
	}
	return nil
}

// At returns the n bytes at addr, or nil unless c has them all.
func (c Code) At(addr uint64, n int) []byte {
	if b := c.From(addr); len(b) >= n {
		return b[:n]
	}
	return nil
}

// Range is the addresses from Start up to, but not including, End.
type Range struct{ Start, End uint64 }

// Contains reports whether addr is in r.
func (r Range) Contains(addr uint64) bool { return r.Start <= addr && addr < r.End }

// Len returns the number of addresses in r.
func (r Range) Len() uint64 { return r.End - r.Start }
