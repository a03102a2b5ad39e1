package exectest

import (
	"bytes"
	"debug/elf"
	"encoding/binary"

	"github.com/ktext/ktext/arch"
)

// The address space of the test program. No branch gets from near to far.
const (
	nearBase = 0x1000_0000
	farBase  = 0x5_2000_0000
	dataBase = 0x2000_0000 // a descriptor, the stack, and then the heap
	dataSize = 0x2_0000
	pageSize = 0x1_0000 // the largest in use

	stackTop = dataBase + 0x1_0000
	heap     = stackTop + 0x200 // what lies between is the callers' frames
	heapSize = 0x100
	// watched is how much of the stack below stackTop is compared.
	watched = 0x200
)

// area is a run of code in which all that is not placed is traps.
type area struct {
	arch.Code
	trap []byte
}

func newArea(base uint64, trap []byte) area {
	a := area{arch.Code{Addr: base}, trap}
	a.reserve(64)
	return a
}

// reserve adds at least n bytes of traps, and returns their aligned address.
func (a *area) reserve(n int) uint64 {
	at := a.End()
	a.Bytes = append(a.Bytes, bytes.Repeat(a.trap, (n+63)&^63/len(a.trap))...)
	return at
}

// place adds the code that build makes for its address, and then a trap.
func (a *area) place(build func(at uint64) ([]byte, error)) (arch.Code, error) {
	code, err := build(a.End())
	if err != nil {
		return arch.Code{}, err
	}
	at := a.reserve(len(code) + len(a.trap))
	copy(a.From(at), code)
	return arch.Code{Addr: at, Bytes: code}, nil
}

// elf returns the test program, which stops at once in a trap.
func (s *suite) elf() []byte {
	info := s.prober.Info()
	data := arch.Code{Addr: dataBase, Bytes: make([]byte, dataSize)}
	info.ByteOrder.PutUint64(data.Bytes, nearBase)
	segments := []arch.Code{s.near.Code, data, s.far.Code}

	header := elf.Header64{
		Ident: [elf.EI_NIDENT]byte{0x7f, 'E', 'L', 'F', byte(elf.ELFCLASS64), byte(elf.ELFDATA2LSB), byte(elf.EV_CURRENT)},
		Type:  uint16(elf.ET_EXEC), Machine: uint16(info.Machine), Version: uint32(elf.EV_CURRENT), Flags: info.Flags,
		Entry: nearBase, Phnum: uint16(len(segments)),
	}
	header.Ehsize, header.Phentsize = uint16(binary.Size(header)), uint16(binary.Size(elf.Prog64{}))
	header.Phoff = uint64(header.Ehsize)
	if info.ByteOrder.Uint16([]byte{0, 1}) == 1 {
		header.Ident[elf.EI_DATA] = byte(elf.ELFDATA2MSB)
	}
	if info.Descriptors {
		header.Entry = dataBase
	}
	file := make([]byte, pageSize)
	var progs []elf.Prog64
	for _, seg := range segments {
		flags, size := elf.PF_R|elf.PF_X, uint64(len(seg.Bytes))
		if seg.Addr == dataBase {
			flags = elf.PF_R | elf.PF_W
		}
		progs = append(progs, elf.Prog64{
			Type: uint32(elf.PT_LOAD), Flags: uint32(flags), Off: uint64(len(file)),
			Vaddr: seg.Addr, Paddr: seg.Addr, Filesz: size, Memsz: size, Align: pageSize,
		})
		file = append(file, seg.Bytes...)
		file = append(file, make([]byte, -len(file)&(pageSize-1))...)
	}
	// Both have a fixed size, and fit in the first page.
	_, _ = binary.Encode(file, info.ByteOrder, header)
	_, _ = binary.Encode(file[header.Phoff:], info.ByteOrder, progs)
	return file
}
