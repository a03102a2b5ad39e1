// Package ppc64 is the backend for 64-bit Power, in both of Linux's ABIs:
// little-endian [ELFv2] and big-endian [ELFv1].
//
// Code finds its data through the TOC pointer in r2, and each module has its
// own. Whatever this package builds to leave a module sets up the callee's TOC
// and has the caller's put back; docs/toc.md shows how.
//
// Instruction forms are named as in the Power ISA, version 3.1, Book I.
package ppc64

import (
	"debug/elf"
	"encoding/binary"
	"fmt"
	"io"

	"golang.org/x/arch/ppc64/ppc64asm"

	"github.com/ktext/ktext/arch"
)

// Backend is one of the two ABIs.
type Backend struct {
	info arch.Info
	abi  arch.ABI
	big  bool
	// tocSlot is where in a frame r2 is saved across a call.
	tocSlot int64
	// minFrame is the smallest frame from which a C function may be called.
	minFrame int64
}

// The backends.
var (
	// ELFv2 gives a function a global entry, which derives r2 from its own
	// address in r12, and a local entry after that.
	ELFv2 = newELFv2()
	// ELFv1 names a function by a descriptor, from which callers load r2.
	ELFv1 = newELFv1()
)

func newELFv2() *Backend {
	b := &Backend{tocSlot: 24, minFrame: 32, abi: newABI(binary.LittleEndian, 32)}
	b.describe("ppc64le", binary.LittleEndian, 2)
	b.info.LocalEntry = b.localEntry
	b.abi.Callee = arch.Reg(r12)
	return b
}

func newELFv1() *Backend {
	b := &Backend{big: true, tocSlot: 40, minFrame: 112, abi: newABI(binary.BigEndian, 48)}
	b.describe("ppc64", binary.BigEndian, 1)
	b.info.Descriptors = true
	return b
}

func (b *Backend) describe(name string, order binary.ByteOrder, version uint32) {
	call := arch.Reloc{Kind: arch.RelocBranch, Apply: b.relocateBranch}
	b.info = arch.Info{
		Name:      name,
		Machine:   elf.EM_PPC64,
		ByteOrder: order,
		FlagsMask: 3,
		Flags:     version,
		Align:     4,
		Profilers: []string{"_mcount", "._mcount"},
		TOCBias:   0x8000,
		Relocs: map[uint32]arch.Reloc{
			uint32(elf.R_PPC64_ADDR64):        {Kind: arch.RelocAbsolute},
			uint32(elf.R_PPC64_RELATIVE):      {Kind: arch.RelocRelative},
			uint32(elf.R_PPC64_GLOB_DAT):      {Kind: arch.RelocSlot},
			uint32(elf.R_PPC64_JMP_SLOT):      {Kind: arch.RelocSlot},
			uint32(elf.R_PPC64_IRELATIVE):     {Kind: arch.RelocIndirect},
			uint32(elf.R_PPC64_JMP_IREL):      {Kind: arch.RelocIndirect},
			uint32(elf.R_PPC64_REL24):         call,
			uint32(elf.R_PPC64_REL24_NOTOC):   call,
			uint32(elf.R_PPC64_REL24_P9NOTOC): call,
		},
	}
}

// Info implements [arch.Backend].
func (b *Backend) Info() *arch.Info { return &b.info }

func (b *Backend) relocateBranch(field []byte, place, value uint64) error {
	if len(field) < 4 {
		return io.ErrUnexpectedEOF
	}
	w, err := branch(b.word(field)&^maskLI, place, value)
	if err == nil {
		b.put(field, w)
	}
	return err
}

// localEntry reads the top three bits of st_other, or failing that the code.
func (b *Backend) localEntry(other byte, code []byte) int {
	switch n := other >> 5; {
	case n >= 2 && n <= 6:
		return 1 << n
	case n == 0 && b.setsTOC(arch.Code{Bytes: code}, 0):
		return 8
	}
	return 0
}

// setsTOC reports whether addr has the two instructions of a global entry.
func (b *Backend) setsTOC(text arch.Code, addr uint64) bool {
	first, second := b.at(text, addr), b.at(text, addr+4)
	switch first &^ 0xffff {
	case addis(r2, r12, 0), addis(r2, r0, 0): // linkers relax the first to the second
		return second&^0xffff == addi(r2, r2, 0)
	case ld(r2, 0, r12): // the large code model, as in Linux's module files
		return second == add(r2, r2, r12)
	}
	return false
}

// Disassemble implements [arch.Backend], in the syntax of GNU as.
func (b *Backend) Disassemble(code []byte, addr uint64) (string, int) {
	if len(code) < 4 {
		return fmt.Sprintf(".byte %#x", code[:min(1, len(code))]), 1
	}
	in, err := ppc64asm.Decode(code, b.info.ByteOrder)
	if err != nil || in.Op == 0 {
		return fmt.Sprintf(".long %#x", b.word(code)), 4
	}
	return ppc64asm.GNUSyntax(in, addr), in.Len
}

func (b *Backend) word(p []byte) uint32 {
	if b.big {
		return binary.BigEndian.Uint32(p)
	}
	return binary.LittleEndian.Uint32(p)
}

func (b *Backend) put(p []byte, w uint32) {
	if b.big {
		binary.BigEndian.PutUint32(p, w)
	} else {
		binary.LittleEndian.PutUint32(p, w)
	}
}

// at returns the word at addr, or zero, which is no instruction, if text lacks it.
func (b *Backend) at(text arch.Code, addr uint64) uint32 {
	if p := text.At(addr, 4); p != nil {
		return b.word(p)
	}
	return 0
}

func (b *Backend) saveTOC() uint32    { return std(r2, b.tocSlot, r1) }
func (b *Backend) restoreTOC() uint32 { return ld(r2, b.tocSlot, r1) }

var _ interface {
	arch.Emitter
	arch.Wrapper
	arch.TableReader
	arch.TOCRedirector
} = (*Backend)(nil)
