package arm64

import (
	"strconv"

	"github.com/ktext/ktext/arch"
)

// The registers that follow x0 to x30 and sp.
const (
	regPC    = 32
	regFlags = 33
)

// abi follows AAPCS64, "Parameter Passing".
var abi = arch.ABI{
	Regs:   registers(),
	PC:     regPC,
	SP:     arch.Reg(sp),
	Link:   arch.Reg(lr),
	TOC:    arch.NoReg,
	Callee: arch.NoReg,

	Args:    []arch.Reg{0, 1, 2, 3, 4, 5, 6, 7},
	Result:  0,
	RedZone: redZone,

	GoArgs: []arch.Reg{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15},
	GoG:    28,

	Trap: []byte{0x00, 0x00, 0x20, 0xd4}, // brk #0
	// With PSTATE.BTYPE set, anything but a landing pad faults in a guarded page.
	Flags: regFlags, BranchBits: 3 << 10,
	Jump: arch.Branch{Len: 4, Reach: 1<<27 - 4},

	System: arch.SystemABI{
		Insn:     le.AppendUint32(nil, svc0),
		Number:   arch.Reg(x8),
		Args:     [6]arch.Reg{0, 1, 2, 3, 4, 5},
		Result:   0,
		ErrorReg: arch.NoReg,
		Numbers: arch.Syscalls{
			Mmap: 222, Munmap: 215, Mprotect: 226, Madvise: 233,
			MemfdCreate: 279, Ftruncate: 46, Openat: 56, Close: 57,
			Getpid: 172, Gettid: 178, Futex: 98, SchedYield: 124,
		},
	},
}

// ResolverArgs returns the arguments of an IFUNC's resolver, given a way to ask
// for entries of the auxiliary vector, and the data that must be at addr for the
// call (SYSVABI64, "GNU C Library IFUNC interface").
func (Backend) ResolverArgs(auxv func(kind uint64) uint64, addr uint64) (args []uint64, data []byte) {
	const atHWCAP, atHWCAP2, hasSecondArg = 16, 26, 1 << 62
	caps := auxv(atHWCAP)
	for _, word := range []uint64{3 * 8, caps, auxv(atHWCAP2)} { // the first is the size
		data = le.AppendUint64(data, word)
	}
	return []uint64{caps | hasSecondArg, addr}, data
}

// redZone is there for Go, which keeps its caller's frame pointer just below
// the stack pointer. C keeps nothing there (AAPCS64, "Universal stack constraints").
const redZone = 16

// registers lists them in the order that GDB, ptrace and DWARF share
// (AADWARF64, "DWARF register names").
func registers() []arch.RegInfo {
	regs := make([]arch.RegInfo, regFlags+1)
	for i := range regs {
		regs[i] = arch.RegInfo{Names: []string{"x" + strconv.Itoa(i)}, GDB: i, GDBSize: 8, DWARF: i, Ptrace: i}
	}
	regs[fp].Names = []string{"x29", "fp"}
	regs[lr].Names = []string{"x30", "lr"}
	regs[sp].Names = []string{"sp"}
	regs[regPC].Names = []string{"pc"}
	// Emitted code sees and sets only NZCV, the top four of its 32 bits.
	flags := &regs[regFlags]
	flags.Names, flags.GDBSize, flags.DWARF = []string{"cpsr", "pstate", "nzcv"}, 4, -1
	return regs
}

// ABI implements [arch.Prober].
func (Backend) ABI() *arch.ABI { return &abi }
