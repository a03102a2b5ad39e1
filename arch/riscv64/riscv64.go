// Package riscv64 is the backend for RV64GC under Linux, and the worked example
// of docs/porting.md.
//
// A site is the eight bytes that -fpatchable-function-entry leaves: two nops,
// or four compressed ones. As in Linux, it is off as two nops, and calls with
//
//	auipc t0, %hi(target)
//	jalr  t0, %lo(target)(t0)
//
// which leaves the function's own return address in ra.
//
// Instruction formats have the names that volume I of the RISC-V Instruction
// Set Manual gives them.
package riscv64

import (
	"debug/elf"
	"encoding/binary"
	"fmt"

	"golang.org/x/arch/riscv64/riscv64asm"

	"github.com/ktext/ktext/arch"
)

// Backend implements [arch.Emitter], [arch.Wrapper], [arch.ShortJumper] and
// [arch.TableReader].
type Backend struct{}

var le = binary.LittleEndian

var info = arch.Info{
	Name:      "riscv64",
	Machine:   elf.EM_RISCV,
	ByteOrder: le,
	Align:     2,
	Relocs: map[uint32]arch.Reloc{
		uint32(elf.R_RISCV_64):        {Kind: arch.RelocAbsolute},
		uint32(elf.R_RISCV_RELATIVE):  {Kind: arch.RelocRelative},
		uint32(elf.R_RISCV_JUMP_SLOT): {Kind: arch.RelocSlot},
		58:                            {Kind: arch.RelocIndirect}, // R_RISCV_IRELATIVE
	},
}

// Info implements [arch.Backend].
func (Backend) Info() *arch.Info { return &info }

// Disassemble implements [arch.Backend], in GNU syntax. Branches show their
// distance, not their target.
func (Backend) Disassemble(code []byte, _ uint64) (string, int) {
	if inst, err := riscv64asm.Decode(code); err == nil {
		return riscv64asm.GNUSyntax(inst), inst.Len
	}
	size := min(len(code), 2)
	if len(code) >= 4 && code[0]&3 == 3 {
		size = 4
	}
	return fmt.Sprintf(".byte %#x", code[:size]), max(size, 1)
}
