package ppc64

import (
	"encoding/binary"
	"strconv"

	"github.com/ktext/ktext/arch"
)

// The indices in [arch.ABI.Regs] of what follows r0 to r31.
const (
	regPC arch.Reg = 32 + iota
	regLR
	regCTR
	regCR
	regXER
	regCount
)

// newABI describes an ABI whose frames have a header of the given size.
// For ELFv1 see its supplement 1.9, sections 3.2.1 to 3.2.3.
func newABI(order binary.AppendByteOrder, header int) arch.ABI {
	regs := make([]arch.RegInfo, regCount)
	for i := range 32 {
		n := strconv.Itoa(i)
		regs[i] = arch.RegInfo{Names: []string{"r" + n, "gpr" + n}, GDB: i, GDBSize: 8, DWARF: i, Ptrace: i}
	}
	regs[r1].Names = append(regs[r1].Names, "sp")
	regs[r2].Names = append(regs[r2].Names, "toc")
	regs[regPC] = arch.RegInfo{Names: []string{"pc", "nip"}, GDB: 64, GDBSize: 8, DWARF: -1, Ptrace: 32}
	regs[regLR] = arch.RegInfo{Names: []string{"lr", "link"}, GDB: 67, GDBSize: 8, DWARF: 65, Ptrace: 36}
	regs[regCTR] = arch.RegInfo{Names: []string{"ctr"}, GDB: 68, GDBSize: 8, DWARF: 66, Ptrace: 35}
	regs[regCR] = arch.RegInfo{Names: []string{"cr", "ccr"}, GDB: 66, GDBSize: 4, DWARF: -1, Ptrace: 38}
	regs[regXER] = arch.RegInfo{Names: []string{"xer"}, GDB: 69, GDBSize: 4, DWARF: 76, Ptrace: 37}

	return arch.ABI{
		Regs: regs,
		PC:   regPC, SP: 1, Link: regLR, TOC: 2, Callee: arch.NoReg,
		Args:      []arch.Reg{3, 4, 5, 6, 7, 8, 9, 10},
		StackArgs: header + 8*8, // the first eight have room there too
		Result:    3,
		RedZone:   redZone,
		GoArgs:    []arch.Reg{3, 4, 5, 6, 7, 8, 9, 10, 14, 15, 16, 17},
		GoG:       30,
		Trap:      order.AppendUint32(nil, trap),
		Jump:      arch.Branch{Len: 4, Reach: branchReach},
		System: arch.SystemABI{
			Insn:   order.AppendUint32(nil, sc),
			Number: 0, Args: [6]arch.Reg{3, 4, 5, 6, 7, 8}, Result: 3,
			ErrorReg: regCR, ErrorMask: 1 << 28, // cr0.SO
			Numbers: arch.Syscalls{
				Mmap: 90, Munmap: 91, Mprotect: 125, Madvise: 205,
				MemfdCreate: 360, Ftruncate: 93, Openat: 286, Close: 6,
				Getpid: 20, Gettid: 207, Futex: 221, SchedYield: 158,
			},
		},
	}
}

// ABI implements [arch.Prober].
func (b *Backend) ABI() *arch.ABI { return &b.abi }
