// Package x86 is the backend for x86-64.
//
// It knows the call sites that GCC, Clang and Linux's objtool make, decodes
// and moves any instruction, reads jump tables, and compiles [arch.Program]s.
// "SDM" in comments is Intel's Software Developer's Manual.
package x86

import (
	"debug/elf"
	"encoding/binary"
	"fmt"

	"github.com/ktext/ktext/arch"
)

// Backend is the x86-64 backend. Its name is "amd64".
type Backend struct{}

var le = binary.LittleEndian

var info = arch.Info{
	Name:      "amd64",
	Machine:   elf.EM_X86_64,
	ByteOrder: le,
	Align:     1,
	Profilers: []string{"__fentry__", "mcount", "_mcount"},
	Relocs: map[uint32]arch.Reloc{
		uint32(elf.R_X86_64_64):        {Kind: arch.RelocAbsolute},
		uint32(elf.R_X86_64_RELATIVE):  {Kind: arch.RelocRelative},
		uint32(elf.R_X86_64_GLOB_DAT):  {Kind: arch.RelocSlot},
		uint32(elf.R_X86_64_JMP_SLOT):  {Kind: arch.RelocSlot},
		uint32(elf.R_X86_64_IRELATIVE): {Kind: arch.RelocIndirect},
		uint32(elf.R_X86_64_PC32):      {Kind: arch.RelocBranch, Apply: applyRel32},
		uint32(elf.R_X86_64_PLT32):     {Kind: arch.RelocBranch, Apply: applyRel32},
	},
}

// Info implements [arch.Backend].
func (Backend) Info() *arch.Info { return &info }

func applyRel32(field []byte, place, value uint64) error {
	if len(field) < 4 {
		return fmt.Errorf("the relocation at %#x runs past its section", place)
	}
	d, ok := rel32(place, value)
	if !ok {
		return arch.OutOfReach(place, value)
	}
	le.PutUint32(field, d)
	return nil
}

// rel32 returns the displacement of to from end, the end of an instruction.
func rel32(end, to uint64) (uint32, bool) {
	d := int64(to - end)
	return uint32(d), d == int64(int32(d))
}

// relTarget returns where the 32-bit displacement that b starts with leads.
func relTarget(end uint64, b []byte) uint64 { return end + uint64(int32(le.Uint32(b))) }

// hasPrefix reports whether code starts with the given bytes.
func hasPrefix(code []byte, bytes string) bool {
	return len(code) >= len(bytes) && string(code[:len(bytes)]) == bytes
}

// Opcodes and whole instructions that several files use.
const (
	opCall     = 0xe8
	opJump     = 0xe9
	opJump8    = 0xeb
	opTrap     = 0xcc
	prefixCS   = 0x2e // ignored in 64-bit mode
	prefixAddr = 0x67

	nop5      = "\x0f\x1f\x44\x00\x00"
	endbr64   = "\xf3\x0f\x1e\xfa"
	sealed    = "\x66\x0f\x1f\x00" // what Linux turns an unused endbr64 into
	callSlot  = "\xff\x15"         // call *rel32(%rip)
	jumpSlot  = "\xff\x25"         // jmp *rel32(%rip)
	maxLength = 15                 // of any instruction
)

// landingLen returns the length of the landing pad that code starts with, or 0.
func landingLen(code []byte) int {
	if hasPrefix(code, endbr64) || hasPrefix(code, sealed) {
		return len(endbr64)
	}
	return 0
}

var (
	_ arch.Emitter     = Backend{}
	_ arch.Wrapper     = Backend{}
	_ arch.ShortJumper = Backend{}
	_ arch.TableReader = Backend{}
)
