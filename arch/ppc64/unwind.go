package ppc64

import (
	"encoding/binary"
	"math"
	"slices"

	"github.com/ktext/ktext/arch"
)

// From DWARF 5, sections 7.7.1 and 7.24.
const (
	cfaDefine        = 0x0c
	cfaValExpression = 0x16
	dwDeref          = 0x06
	dwPlus           = 0x22
	dwBaseR1         = 0x71
	dwBase           = 0x92
	dwDerefSize      = 0x94
	dwarfLR          = 65
)

// AppendUnwindInfo implements [arch.TOCRedirector]. One description serves
// every stub, since its rules find the stub's data from the stub's address.
func (b *Backend) AppendUnwindInfo(dst []byte, stubs arch.Range) (_ []byte, llvm uint64) {
	a := b.assemble(dst, 0)
	// libgcc has that address in LR. It tells frames apart by their CFA, and the
	// stub has no frame. So it claims a CFA that none has, and gives r1 by a rule.
	a.describeStubs(stubs, []byte{dwarfLR}, append([]byte{cfaDefine, byte(r1), 16}, valueRule(byte(r1), dwBaseR1, 0)...))
	a.emit(0, 0)
	// LLVM does not restore LR as it unwinds, and has the PC as register -1.
	llvm = a.describeStubs(stubs, binary.AppendUvarint(nil, math.MaxUint32), []byte{cfaDefine, byte(r1), 0})
	return a.buf, llvm
}

// describeStubs adds a CIE and an FDE, and returns where the FDE is. self is the
// register that holds a stub's address, and frame has the rules for its frame.
func (a *asm) describeStubs(stubs arch.Range, self, frame []byte) (at uint64) {
	record := func(fields []byte) {
		size := (len(fields)+4+7)&^7 - 4 // padded with DW_CFA_nop
		a.emit(uint32(size))
		a.buf = append(append(a.buf, fields...), make([]byte, size-len(fields))...)
	}
	// The CIE: version 1, no augmentation, alignments of 4 and -8.
	cie := a.pc()
	record([]byte{0, 0, 0, 0, 1, 0, 4, 0x78, dwarfLR})

	at = a.pc()
	fde := a.assemble(nil, 0)
	fde.emit(uint32(at + 4 - cie))
	fde.quad(stubs.Start)
	fde.quad(stubs.Len())
	field := func(offset byte) []byte { return slices.Concat([]byte{dwBase}, self, []byte{offset, dwDeref}) }
	record(slices.Concat(fde.buf, frame,
		valueRule(byte(r2), field(returnStubTOC)...),
		valueRule(dwarfLR, append(field(returnStubBase), dwBaseR1, returnSlot, dwDerefSize, 4, dwPlus)...),
	))
	return at
}

func valueRule(register byte, expression ...byte) []byte {
	return append([]byte{cfaValExpression, register, byte(len(expression))}, expression...)
}
