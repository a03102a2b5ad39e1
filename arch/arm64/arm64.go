// Package arm64 is the backend for little-endian AArch64 under Linux.
//
// It knows these call sites. The one in brackets becomes the call:
//
//	Form               Compiled                    Off
//	patchable          nop; [nop]                  mov x9, x30; [nop]
//	patchable-ops      nop; nop; f: nop; [nop]     .quad ops; f: mov x9, x30; [nop]
//	patchable-ops-bti  the same, with bti c at f
//	mcount             prologue; [bl _mcount]      prologue; [nop]
//
// The first comes from -fpatchable-function-entry=2, the next two from =4,2
// and the last from -pg.
//
// Comments name instruction classes as the "A64 Instruction Set Encoding"
// chapter of the Arm Architecture Reference Manual (the Arm ARM) does.
package arm64

import (
	"debug/elf"
	"encoding/binary"
	"fmt"
	"strings"

	"golang.org/x/arch/arm64/arm64asm"

	"github.com/ktext/ktext/arch"
)

// Backend implements [arch.Emitter], [arch.Wrapper] and [arch.TableReader].
type Backend struct{}

var (
	_ arch.Emitter     = Backend{}
	_ arch.Keeper      = Backend{}
	_ arch.Wrapper     = Backend{}
	_ arch.TableReader = Backend{}
)

var le = binary.LittleEndian

var info = arch.Info{
	Name:      "arm64",
	Machine:   elf.EM_AARCH64,
	ByteOrder: le,
	Align:     4,
	Profilers: []string{"_mcount", "mcount"},
	Relocs: map[uint32]arch.Reloc{
		uint32(elf.R_AARCH64_ABS64):     {Kind: arch.RelocAbsolute},
		uint32(elf.R_AARCH64_RELATIVE):  {Kind: arch.RelocRelative},
		uint32(elf.R_AARCH64_GLOB_DAT):  {Kind: arch.RelocSlot},
		uint32(elf.R_AARCH64_JUMP_SLOT): {Kind: arch.RelocSlot},
		uint32(elf.R_AARCH64_IRELATIVE): {Kind: arch.RelocIndirect},
		uint32(elf.R_AARCH64_CALL26):    {Kind: arch.RelocBranch, Apply: relocateBranch},
		uint32(elf.R_AARCH64_JUMP26):    {Kind: arch.RelocBranch, Apply: relocateBranch},
	},
}

// Info implements [arch.Backend].
func (Backend) Info() *arch.Info { return &info }

func relocateBranch(field []byte, place, value uint64) error {
	if len(field) < 4 {
		return fmt.Errorf("the branch at %#x is cut short", place)
	}
	w, err := imm26.aim(le.Uint32(field), place, value)
	if err == nil {
		le.PutUint32(field, w)
	}
	return err
}

// Disassemble implements [arch.Backend], in GNU syntax.
func (b Backend) Disassemble(code []byte, addr uint64) (string, int) {
	if len(code) < 4 {
		return fmt.Sprintf(".byte %#x", code), max(len(code), 1)
	}
	w := le.Uint32(code)
	if name, ok := hintNames[w]; ok {
		return name, 4
	}
	inst, err := arm64asm.Decode(code)
	if err != nil {
		return fmt.Sprintf(".inst 0x%08x", w), 4
	}
	text := strings.TrimSpace(arm64asm.GNUSyntax(inst))
	// arm64asm prints a PC-relative operand last, as ".+offset".
	if head, _, ok := strings.Cut(text, " .+"); ok {
		in, _ := b.Decode(code, addr)
		text = fmt.Sprintf("%s %#x", head, in.Target|in.Ref)
	}
	return text, 4
}
