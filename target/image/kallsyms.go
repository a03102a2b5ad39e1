package image

import (
	"bytes"
	"debug/elf"
	"strings"

	"github.com/ktext/ktext/internal/cursor"
)

// A kernel keeps its symbols in these arrays, each aligned to a word:
//
//	offsets, relative base    up to Linux 6.3
//	count, names, markers
//	order of names            in some releases
//	tokens, token index
//	offsets, relative base    since
//
// A name is a length and then bytes that each stand for one of 256 tokens. Its
// first letter is its type, as nm gives it.

// Limits well above any real kernel's.
const (
	maxKallsyms     = 1 << 22
	maxKallsymsName = 1024
	maxGuesses      = 256
)

// kallsyms is where those arrays were found.
type kallsyms struct {
	order          cursor.Order
	tokens         [256][]byte
	count          int
	names, offsets []byte
	// baseAt is the offset of the relative base, which may need relocating.
	baseAt int
}

// findKallsyms searches data, which starts on a word, for a kernel's symbols.
func findKallsyms(data []byte, order cursor.Order) *kallsyms {
	// A character that occurs in some name is its own token.
	digits := []byte("0\x001\x002\x003\x004\x005\x006\x007\x008\x009\x00")
	k := &kallsyms{order: order}
	guesses := maxGuesses
	for at := 0; guesses > 0; guesses-- {
		n := bytes.Index(data[at:], digits)
		if n < 0 {
			break
		}
		start, end := k.readTokens(data, at+n)
		at += n + len(digits)
		// Of the numbers before the tokens, the count is the one that fits.
		for countAt := start&^7 - wordSize; end != 0 && countAt >= 0 && guesses > 0; countAt -= wordSize {
			count := order.U32(data[countAt:])
			if count <= 256 || count > maxKallsyms || order.U32(data[countAt+4:]) != 0 {
				continue
			}
			guesses--
			k.count, k.names = int(count), data[countAt+wordSize:start]
			size := int(alignUp(4*uint64(count), wordSize))
			if k.namesFit() && (k.readOffsets(data, countAt-wordSize-size, size) || k.readOffsets(data, end, size)) {
				return k
			}
		}
		if end != 0 {
			break
		}
	}
	return nil
}

// readTokens reads the tokens, of which "0" is at zero. It returns where they
// start and where their index ends, or zeros.
func (k *kallsyms) readTokens(data []byte, zero int) (start, end int) {
	c := cursor.At(data[:min(len(data), zero+1<<16)], uint64(zero), k.order)
	for range 256 - '0' {
		c.CString()
	}
	c.Skip(uint64(-c.Pos & 7))
	index := c.Bytes(2 * 256)
	if index == nil {
		return 0, 0
	}
	start = zero - int(k.order.U16(index[2*'0':]))
	t := cursor.At(c.Data, uint64(start), k.order)
	for i := range k.tokens {
		if t.Bad || t.Pos != start+int(k.order.U16(index[2*i:])) {
			return 0, 0
		}
		k.tokens[i] = t.CString()
	}
	return start, c.Pos
}

// namesFit reports whether the names end at markers that agree with them.
func (k *kallsyms) namesFit() bool {
	c := cursor.At(k.names, 0, k.order)
	var second int
	for i := 0; i < k.count && !c.Bad; i++ {
		if i == 256 {
			second = c.Pos
		}
		c.Skip(c.ULEB())
	}
	c.Skip(uint64(-c.Pos & 7))
	return c.U32() == 0 && int(c.U32()) == second && !c.Bad
}

// readOffsets reports whether the offsets are at start, as their order shows.
func (k *kallsyms) readOffsets(data []byte, start, size int) bool {
	if start < 0 || start+size+wordSize > len(data) {
		return false
	}
	k.offsets, k.baseAt = data[start:start+4*k.count], start+size
	const base = 1 << 32
	for i := 1; i < k.count; i++ {
		if k.addr(i, base) < k.addr(i-1, base) {
			return false
		}
	}
	return k.addr(0, base) < k.addr(k.count-1, base)
}

func (k *kallsyms) addr(i int, base uint64) uint64 {
	offset := int32(k.order.U32(k.offsets[4*i:]))
	switch perCPU := int32(k.order.U32(k.offsets[4*k.count-4:])) < 0; {
	case !perCPU:
		return base + uint64(uint32(offset))
	case offset < 0: // with absolute per-CPU symbols, the others count downwards
		return base + uint64(^offset)
	}
	return uint64(offset)
}

// symbols returns the symbols as a table. None has a size.
func (k *kallsyms) symbols(base uint64) symbolTable {
	t := symbolTable{records: make([]byte, 0, k.count*symbolSize)}
	var names strings.Builder
	names.Grow(32 * k.count)
	names.WriteByte(0)
	var name []byte
	c := cursor.At(k.names, 0, k.order)
	for i := 0; i < k.count && names.Len() < maxUnpacked; i++ {
		name = name[:0]
		for _, token := range c.Bytes(c.ULEB()) {
			if len(name) < maxKallsymsName {
				name = append(name, k.tokens[token]...)
			}
		}
		if len(name) < 2 {
			continue
		}
		t.add(symbol{addr: k.addr(i, base), name: uint32(names.Len()), section: elf.SHN_ABS, info: kallsymsInfo(name[0], name[1:])})
		names.Write(append(name[1:], 0))
	}
	t.names = names.String()
	return t
}

// kallsymsInfo turns a letter of nm into st_info.
func kallsymsInfo(letter byte, name []byte) byte {
	bind, kind := elf.STB_GLOBAL, elf.STT_OBJECT
	if letter == 'W' || letter == 'w' {
		bind = elf.STB_WEAK
	} else if letter >= 'a' {
		bind = elf.STB_LOCAL
	}
	if bind == elf.STB_WEAK || letter == 'T' || letter == 't' {
		kind = elf.STT_FUNC
		if isTextBound(name) {
			kind = elf.STT_NOTYPE
		}
	}
	return elf.ST_INFO(bind, kind)
}

// isTextBound reports whether a name is one that the linker script gives to
// the start or end of some text.
func isTextBound(name []byte) bool {
	switch string(name) {
	case "_text", "_stext", "_etext", "_sinittext", "_einittext", "__init_begin", "__exittext_begin":
		return true
	}
	return bytes.HasPrefix(name, []byte("_")) && (bytes.HasSuffix(name, []byte("text_start")) || bytes.HasSuffix(name, []byte("text_end")))
}

// readKallsyms returns the symbols of a stripped ELF kernel, or nil.
func (f *File) readKallsyms() []symbolTable {
	s := f.Section(".rodata")
	if s == nil {
		return nil
	}
	k := findKallsyms(s.data, f.order)
	if k == nil {
		return nil
	}
	return []symbolTable{k.symbols(f.word(s.Addr + uint64(k.baseAt)))}
}
