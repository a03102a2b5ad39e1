package ppc64

import (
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
// every stub, since its rules find the stub's data through LR.
func (b *Backend) AppendUnwindInfo(dst []byte, stubs arch.Range) []byte {
	a := b.assemble(dst, 0)
	record := func(fields []byte) {
		size := (len(fields)+4+7)&^7 - 4 // padded with DW_CFA_nop
		a.emit(uint32(size))
		a.buf = append(append(a.buf, fields...), make([]byte, size-len(fields))...)
	}
	// The CIE: version 1, no augmentation, alignments of 4 and -8.
	record([]byte{0, 0, 0, 0, 1, 0, 4, 0x78, dwarfLR})

	fde := b.assemble(nil, 0)
	fde.emit(uint32(a.pc() + 4)) // back to the CIE
	fde.quad(stubs.Start)
	fde.quad(stubs.Len())
	record(slices.Concat(fde.buf,
		// libgcc tells frames apart by their CFA, and the stub has no frame of
		// its own. So it claims a CFA that no frame has, and gives r1 by a rule.
		[]byte{cfaDefine, byte(r1), 16},
		valueRule(byte(r1), dwBaseR1, 0),
		valueRule(byte(r2), dwBase, dwarfLR, returnStubTOC, dwDeref),
		valueRule(dwarfLR, dwBase, dwarfLR, returnStubBase, dwDeref, dwBaseR1, returnSlot, dwDerefSize, 4, dwPlus),
	))
	a.emit(0, 0)
	return a.buf
}

func valueRule(register byte, expression ...byte) []byte {
	return append([]byte{cfaValExpression, register, byte(len(expression))}, expression...)
}
