package debuginfo_test

import (
	"encoding/binary"
	"fmt"
	"log"
	"slices"
	"testing"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/internal/testelf"
	"github.com/ktext/ktext/internal/testenv"
	"github.com/ktext/ktext/patch"
	"github.com/ktext/ktext/target/debuginfo"
	"github.com/ktext/ktext/target/image"
)

// tinyDWARF describes this, with p in %rdi for the first five bytes:
//
//	struct point { int x, y; };
//	void first(struct point *p);
func tinyDWARF() (info, abbrev, lists []byte) {
	le := binary.LittleEndian
	abbrev = []byte{
		1, 0x11, 1, 0x13, 0x0b, 0, 0, // unit: language
		2, 0x24, 0, 0x03, 0x08, 0x0b, 0x0b, 0x3e, 0x0b, 0, 0, // base type: name, size, encoding
		3, 0x13, 1, 0x03, 0x08, 0x0b, 0x0b, 0, 0, // structure: name, size
		4, 0x0d, 0, 0x03, 0x08, 0x49, 0x11, 0x38, 0x0b, 0, 0, // member: name, type, offset
		5, 0x0f, 0, 0x49, 0x11, 0, 0, // pointer: type
		6, 0x2e, 1, 0x03, 0x08, 0x11, 0x01, 0, 0, // function: name, address
		7, 0x05, 0, 0x03, 0x08, 0x49, 0x11, 0x02, 0x17, 0, 0, // parameter: name, type, list
		0,
	}
	body := slices.Concat(
		[]byte("\x05\x00\x01\x08\x00\x00\x00\x00"+"\x01\x0c"),
		[]byte("\x02int\x00\x04\x05"),                                              // at 14
		[]byte("\x03point\x00\x08"+"\x04x\x00\x0e\x00"+"\x04y\x00\x0e\x04"+"\x00"), // at 21
		[]byte("\x05\x15"), // at 40
		le.AppendUint64([]byte("\x06first\x00"), testelf.Text),
		[]byte("\x07p\x00\x28\x00\x00\x00\x00"+"\x00\x00"),
	)
	lists = append(le.AppendUint64([]byte{8}, testelf.Text), 5, 1, 0x55, 0)
	return append(le.AppendUint32(nil, uint32(len(body))), body...), abbrev, lists
}

func programWith(info, abbrev, lists []byte) []byte {
	f := testelf.Program()
	f.Add(".debug_info", info)
	f.Add(".debug_abbrev", abbrev)
	for _, name := range []string{".debug_loclists", ".debug_rnglists", ".debug_loc", ".debug_ranges", ".debug_str", ".debug_frame"} {
		f.Add(name, lists)
	}
	return f.Bytes()
}

// This locates p->y at the entry of a function, and reads it from made-up
// registers and memory, as a probe's handler would from a target's.
func Example() {
	f, err := image.FromBytes(programWith(tinyDWARF()), "program")
	if err != nil {
		log.Fatal(err)
	}
	defer f.Close()
	info := must(debuginfo.Open(f, nil))

	first := must(info.Functions("fir*"))[0]
	p := must(first.Param("p"))
	y := must(p.Field("y"))

	var regs arch.Regs
	regs[p.Reg] = 0x1000
	memory := patch.Bytes{Addr: 0x1000, Bytes: []byte{1, 0, 0, 0, 0xfe, 0xff, 0xff, 0xff}}
	fmt.Printf("%v at %#x: %v p; p->y = %d\n", first, first.Addr, p.Type, int64(must(y.Read(&regs, memory, 0))))
	// Output: first at 0x401000: struct point * p; p->y = -2
}

func FuzzDWARF(f *testing.F) {
	info, abbrev, lists := tinyDWARF()
	f.Add(info, abbrev, lists)
	f.Fuzz(func(t *testing.T, info, abbrev, lists []byte) {
		testenv.CapMemory(t, 256<<20)
		in := must(debuginfo.Open(must(image.FromBytes(programWith(info, abbrev, lists), "input")), nil))
		_, _ = in.Enum("x")
		_, _ = in.Offset("struct point", "y")
		found, _ := in.Functions("*")
		for _, i := range found {
			_, _ = i.Result()
			names, _ := i.Params()
			for _, name := range names {
				for _, path := range []string{"", ".x", ".y.x", ".1"} {
					if v, err := walk(i, name+path); err == nil {
						memory := patch.Bytes{Bytes: make([]byte, 64)}
						_, _ = v.Read(new(arch.Regs), memory, 0)
						_, _ = v.ReadString(new(arch.Regs), memory, 0, len(v.Type.String()))
					}
				}
			}
		}
	})
}

// FuzzInlined starts from a copy of "in" whose second entry only the line table has.
func FuzzInlined(f *testing.F) {
	le := binary.LittleEndian
	sized := func(body []byte) []byte { return append(le.AppendUint32(nil, uint32(len(body))), body...) }
	abbrev := []byte{
		1, 0x11, 1, 0x10, 0x17, 0, 0, // unit: line table
		2, 0x1d, 0, 0x03, 0x08, 0x11, 0x01, 0x12, 0x0b, 0x52, 0x0b, 0x3b, 0x0b, 0, 0, // copy: name, address, size, entry, line
		0,
	}
	info := sized(append(le.AppendUint64([]byte("\x04\x00\x00\x00\x00\x00\x08"+"\x01\x00\x00\x00\x00"+"\x02in\x00"), testelf.Text), 4, 0, 1, 0))
	header := sized([]byte("\x01\x01\x01\x00\x01\x04\x00\x01\x01" + "\x00" + "f.c\x00\x00\x00\x00" + "\x00"))
	// Line 1 and then line 2, at the first byte and again at the third.
	rows := append(le.AppendUint64([]byte{0, 9, 2}, testelf.Text), 1, 3, 1, 1, 2, 2, 3, 0x7f, 1, 3, 1, 1, 0, 1, 1)
	lines := sized(slices.Concat([]byte{4, 0}, header, rows))
	entries := func(info, abbrev, lines []byte) []*debuginfo.Instance {
		program := testelf.Program()
		program.Add(".debug_info", info)
		program.Add(".debug_abbrev", abbrev)
		program.Add(".debug_line", lines)
		found, _ := must(debuginfo.Open(must(image.FromBytes(program.Bytes(), "input")), nil)).Functions("in")
		return found
	}
	if found := entries(info, abbrev, lines); len(found) != 2 || found[1].Addr != testelf.Text+2 {
		f.Fatalf("the seed has the entries %v", found)
	}
	f.Add(info, abbrev, lines)
	f.Fuzz(func(t *testing.T, info, abbrev, lines []byte) {
		testenv.CapMemory(t, 256<<20)
		for _, i := range entries(info, abbrev, lines) {
			if _ = i.Doubt(); i.Addr < i.Func.Start || i.Addr > i.Func.End {
				t.Errorf("%v is outside its function", i)
			}
		}
	})
}
