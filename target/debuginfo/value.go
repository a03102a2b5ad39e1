package debuginfo

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/internal/cursor"
)

// Value is a recipe for a value of a stopped thread:
//
//	x = Reg + Add, or without Reg, Add; plus the load bias if Biased
//	for each of Loads: x = the Size bytes at x, zero-extended, + Add
//	x = the Bits bits of x above the lowest Shift, sign-extended if Type is signed
//
// If Indirect, x is the address of the value, as for most arrays and structures.
type Value struct {
	Type *Type
	// Reg is [arch.NoReg] for a constant or an address in the file.
	Reg         arch.Reg
	Add         int64
	Biased      bool
	Loads       []Load
	Shift, Bits uint8
	Indirect    bool

	order cursor.Order
}

// Load is one read from memory.
type Load struct {
	Size uint8
	Add  int64
}

// Memory is where values are read from, such as a target.Space.
type Memory interface {
	Read(addr uint64, p []byte) error
}

func (in *Info) register(r arch.Reg) Value {
	return Value{Reg: r, Bits: 64, order: cursor.OrderOf(in.file.Backend().Info().ByteOrder)}
}

func (v Value) plus(n int64) Value {
	if last := len(v.Loads) - 1; last >= 0 {
		v.Loads = slices.Clone(v.Loads)
		v.Loads[last].Add += n
	} else {
		v.Add += n
	}
	return v
}

func (v Value) load(size uint64) Value {
	v.Loads = append(slices.Clip(v.Loads), Load{Size: uint8(size)})
	return v
}

// holding says that the low bytes of v are a t.
func (v Value) holding(t *Type) (Value, error) {
	if t.Size == 0 || t.Size > 8 || t.Kind == Other {
		return Value{}, unavailable("%v does not fit in a register", t)
	}
	v.Type, v.Bits, v.Indirect = t, uint8(8*t.Size), false
	return v, nil
}

// addressOf says that v is the address of a t.
func (v Value) addressOf(t *Type) (Value, error) {
	if v.Shift != 0 || v.Bits != 64 {
		return Value{}, unavailable("the address of %v is not a whole word", t)
	}
	if t.Kind == Struct || t.Kind == Array || t.Size > 8 {
		v.Type, v.Indirect = t, true
		return v, nil
	}
	return v.load(t.Size).holding(t)
}

// Field returns a member of a structure, or of the one that v points to. It is
// both C's "." and "->".
func (v Value) Field(name string) (Value, error) {
	if v.Type.Kind == Pointer {
		var err error
		if v, err = v.Index(0); err != nil {
			return Value{}, fmt.Errorf("field %s: %w", name, err)
		}
	}
	m, err := v.Type.Member(name)
	if err != nil {
		return Value{}, err
	}
	if m.Bits == 0 && v.Indirect {
		return v.plus(int64(m.BitOffset / 8)).addressOf(m.Type)
	}
	if m.Bits == 0 {
		m.Bits = 8 * m.Type.Size
	}
	// Load the least that has every bit, so as not to read past the structure.
	width := uint64(v.Bits)
	if v.Indirect {
		v, m.BitOffset = v.plus(int64(m.BitOffset/8)), m.BitOffset%8
		width = (m.BitOffset + m.Bits + 7) &^ 7
		v = v.load(width / 8)
	}
	if m.Bits == 0 || m.Bits > 64 || width > 64 || m.BitOffset > width || m.BitOffset+m.Bits > width {
		return Value{}, fmt.Errorf("field %s: %w", name, unavailable("it does not fit in a word"))
	}
	if v.order == cursor.Big {
		m.BitOffset = width - m.BitOffset - m.Bits
	}
	v.Type, v.Shift, v.Bits, v.Indirect = m.Type, v.Shift+uint8(m.BitOffset), uint8(m.Bits), false
	return v, nil
}

// Index returns an element of an array, or of what a pointer points to.
func (v Value) Index(n int64) (Value, error) {
	elem, err := v.Type.Elem()
	switch {
	case err != nil:
		return Value{}, err
	case elem.Kind == Void || elem.Kind == Other || elem.Size == 0 && n != 0:
		return Value{}, fmt.Errorf("cannot look into %v", v.Type)
	case v.Type.Kind == Array && !v.Indirect:
		return Value{}, unavailable("the array is in a register")
	}
	return v.plus(n * int64(elem.Size)).addressOf(elem)
}

// Read follows the recipe. bias is that of the module whose value it is.
func (v Value) Read(regs *arch.Regs, mem Memory, bias uint64) (uint64, error) {
	x := uint64(v.Add)
	if v.Reg != arch.NoReg {
		x += regs[v.Reg]
	}
	if v.Biased {
		x += bias
	}
	if len(v.Loads) > 0 {
		var buf [8]byte
		for _, l := range v.Loads {
			if err := mem.Read(x, buf[:l.Size]); err != nil {
				return 0, err
			}
			c := cursor.At(buf[:], 0, v.order)
			x = c.Uint(int(l.Size)) + uint64(l.Add)
		}
	}
	spare := 64 - v.Bits
	if x = x >> v.Shift << spare; v.Type.Signed {
		return uint64(int64(x) >> spare), nil
	}
	return x >> spare, nil
}

// ReadString reads the text that a pointer or array of characters holds, up to
// a zero byte, the end of the array or limit bytes.
func (v Value) ReadString(regs *arch.Regs, mem Memory, bias uint64, limit int) (string, error) {
	if v.Type.Kind == Array && v.Type.Size > 0 {
		limit = int(min(uint64(limit), v.Type.Size))
	}
	if v.Type.Kind != Pointer && !v.Indirect {
		return "", fmt.Errorf("%v is not a string", v.Type)
	}
	addr, err := v.Read(regs, mem, bias)
	var text []byte
	for err == nil && len(text) < limit {
		// An aligned block never crosses into a page that the string does not.
		const block = 256
		part := make([]byte, min(block-int(addr%block), limit-len(text)))
		if err = mem.Read(addr, part); err != nil {
			break
		}
		part, _, ended := bytes.Cut(part, []byte{0})
		if text, addr = append(text, part...), addr+uint64(len(part)); ended {
			break
		}
	}
	return string(text), err
}
