package rsp

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"

	"github.com/ktext/ktext/arch"
)

// Limits on a target description.
const (
	maxIncludes     = 64
	maxRegisterBits = 1 << 20
)

// register is a register as the stub has it.
type register struct {
	number, size int
	// offset is its place in the reply to "g", if that is long enough, or -1.
	offset int
}

// Registers reads and writes the registers of a stub's threads.
type Registers struct {
	// Architecture is what the stub calls its machine, such as "i386:x86-64", if anything.
	Architecture string

	c       *Client
	order   binary.ByteOrder
	byName  map[string]register
	general []register // by arch.Reg
}

// Registers finds the registers of abi in the stub's target description, or by
// their usual numbers if it has none. It fails for another architecture's stub.
func (c *Client) Registers(abi *arch.ABI, order binary.ByteOrder) (*Registers, error) {
	r := &Registers{c: c, order: order, byName: map[string]register{}}
	var d description
	if c.Has("qXfer:features:read") {
		if err := d.include(c, "target.xml"); err != nil {
			return nil, err
		}
	}
	r.Architecture = d.architecture
	described := len(d.regs) > 0
	if !described {
		for _, info := range abi.Regs {
			if info.GDB >= 0 {
				d.regs = append(d.regs, namedRegister{info.Names[0], register{number: info.GDB, size: info.GDBSize}})
			}
		}
	}
	slices.SortStableFunc(d.regs, func(a, b namedRegister) int { return a.number - b.number })
	offset := 0
	for i, reg := range d.regs {
		// Without a description, nothing tells the size of what a gap leaves out.
		if reg.offset = offset; !described && reg.number != i {
			reg.offset = -1
		}
		offset += reg.size
		if _, dup := r.byName[reg.name]; !dup {
			r.byName[reg.name] = reg.register
		}
	}
	for _, info := range abi.Regs {
		i := slices.IndexFunc(info.Names, r.Has)
		if i < 0 {
			return nil, fmt.Errorf("the GDB stub's machine, %q, has no register %s: is the image for another architecture?", r.Architecture, info.Names[0])
		}
		r.general = append(r.general, r.byName[info.Names[i]])
	}
	if r.general[abi.PC].size != 8 {
		return nil, fmt.Errorf("the GDB stub's machine, %q, is not a 64-bit one", r.Architecture)
	}
	return r, nil
}

type namedRegister struct {
	name string
	register
}

// description gathers the documents of a target description.
type description struct {
	architecture   string
	regs           []namedRegister
	next, includes int
}

func (d *description) include(c *Client, name string) error {
	if d.includes++; d.includes > maxIncludes {
		return malformed("too many includes", []byte(name))
	}
	doc, err := c.Xfer("features", name)
	if err != nil {
		return err
	}
	for dec := xml.NewDecoder(bytes.NewReader(doc)); ; {
		token, err := dec.Token()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return malformed("bad XML", []byte(name))
		}
		start, ok := token.(xml.StartElement)
		if !ok || !slices.Contains([]string{"architecture", "include", "reg"}, start.Name.Local) {
			continue
		}
		var e struct {
			Text   string `xml:",chardata"`
			Href   string `xml:"href,attr"`
			Name   string `xml:"name,attr"`
			Bits   uint32 `xml:"bitsize,attr"`
			Number *int32 `xml:"regnum,attr"`
		}
		if dec.DecodeElement(&e, &start) != nil || e.Bits > maxRegisterBits {
			return malformed("bad XML", []byte(name))
		}
		switch start.Name.Local {
		case "architecture":
			d.architecture = e.Text
		case "include":
			if err := d.include(c, e.Href); err != nil {
				return err
			}
		default:
			if e.Number != nil {
				d.next = int(*e.Number)
			}
			d.regs = append(d.regs, namedRegister{e.Name, register{number: d.next, size: int(e.Bits / 8)}})
			d.next++
		}
	}
}

// Has reports whether the stub has an integer register of the given name.
func (r *Registers) Has(name string) bool {
	size := r.byName[name].size
	return size == 4 || size == 8
}

// Read fills regs, and selects the thread.
func (r *Registers) Read(t Thread, regs *arch.Regs) error {
	all, err := r.all(t)
	if err != nil {
		return err
	}
	for i, reg := range r.general {
		if digits := reg.in(all); digits != nil {
			regs[i], err = r.decode(digits, reg.size)
		} else {
			regs[i], err = r.get(reg)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Write stores those of regs that differ from old, which is what Read gave.
func (r *Registers) Write(t Thread, old, regs *arch.Regs) error {
	var changed []register
	var values []uint64
	for i, reg := range r.general {
		if regs[i] != old[i] {
			changed, values = append(changed, reg), append(values, regs[i])
		}
	}
	return r.set(t, changed, values)
}

// Get returns any integer register by the stub's name for it.
func (r *Registers) Get(t Thread, name string) (uint64, error) {
	if !r.Has(name) {
		return 0, noRegister(name)
	}
	if err := r.c.Select(t); err != nil {
		return 0, err
	}
	return r.get(r.byName[name])
}

// Set stores any integer register by the stub's name for it.
func (r *Registers) Set(t Thread, name string, value uint64) error {
	if !r.Has(name) {
		return noRegister(name)
	}
	return r.set(t, []register{r.byName[name]}, []uint64{value})
}

func noRegister(name string) error {
	return fmt.Errorf("the GDB stub has no register %s: %w", name, errors.ErrUnsupported)
}

func (r *Registers) all(t Thread) ([]byte, error) {
	if err := r.c.Select(t); err != nil {
		return nil, err
	}
	all, err := r.c.Query("g")
	return bytes.Clone(all), err
}

// in returns the register's digits in a reply to "g", or nil.
func (reg register) in(all []byte) []byte {
	if end := 2 * (reg.offset + reg.size); reg.offset >= 0 && end <= len(all) {
		return all[2*reg.offset : end]
	}
	return nil
}

func (r *Registers) get(reg register) (uint64, error) {
	digits, err := r.c.Query(fmt.Sprintf("p%x", reg.number))
	if err != nil {
		return 0, err
	}
	return r.decode(digits, reg.size)
}

func (r *Registers) set(t Thread, regs []register, values []uint64) error {
	if len(regs) == 0 {
		return nil
	}
	if err := r.c.Select(t); err != nil {
		return err
	}
	err := r.c.commands(len(regs), func(dst []byte, i int) []byte {
		dst = strconv.AppendInt(append(dst, 'P'), int64(regs[i].number), 16)
		return r.appendValue(append(dst, '='), values[i], regs[i].size)
	})
	if !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	// Older gdbservers only take all registers at once.
	all, errAll := r.all(t)
	if errAll != nil {
		return errAll
	}
	for i, reg := range regs {
		if copy(reg.in(all), r.appendValue(nil, values[i], reg.size)) == 0 {
			return err
		}
	}
	return r.c.Command("G" + string(all))
}

func (r *Registers) decode(digits []byte, size int) (uint64, error) {
	var b [8]byte
	if len(digits) != 2*size {
		return 0, malformed("a register of the wrong size", digits)
	}
	if _, err := hex.Decode(b[:], digits); err != nil {
		return 0, malformed("no register value", digits)
	}
	if size == 4 {
		return uint64(r.order.Uint32(b[:])), nil
	}
	return r.order.Uint64(b[:]), nil
}

func (r *Registers) appendValue(dst []byte, value uint64, size int) []byte {
	var b [8]byte
	if size == 4 {
		r.order.PutUint32(b[:], uint32(value))
	} else {
		r.order.PutUint64(b[:], value)
	}
	return hex.AppendEncode(dst, b[:size])
}
