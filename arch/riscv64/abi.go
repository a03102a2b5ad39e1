package riscv64

import (
	"strconv"
	"strings"

	"github.com/ktext/ktext/arch"
)

// regPC takes the place of x0, as it does for ptrace.
const regPC = 0

var abi = arch.ABI{
	Regs:   registers(),
	PC:     regPC,
	SP:     sp,
	Link:   ra,
	TOC:    arch.NoReg,
	Callee: arch.NoReg,

	Args:   []arch.Reg{10, 11, 12, 13, 14, 15, 16, 17},
	Result: a0,

	GoArgs: []arch.Reg{10, 11, 12, 13, 14, 15, 16, 17, 8, 9, 18, 19, 20, 21, 22, 23},
	GoG:    27,

	Trap: le.AppendUint16(nil, shortEBREAK),
	Jump: arch.Branch{Len: 4, Reach: 1<<20 - 2},

	System: arch.SystemABI{
		Insn:     le.AppendUint32(nil, ecall),
		Number:   a7,
		Args:     [6]arch.Reg{10, 11, 12, 13, 14, 15},
		Result:   a0,
		ErrorReg: arch.NoReg,
		Numbers: arch.Syscalls{
			Openat: 56, Close: 57, Ftruncate: 46, MemfdCreate: 279,
			Futex: 98, SchedYield: 124, Getpid: 172, Gettid: 178,
			Munmap: 215, Mmap: 222, Mprotect: 226, Madvise: 233,
		},
	},
}

func registers() []arch.RegInfo {
	regs := []arch.RegInfo{regPC: {Names: []string{"pc", "epc"}, GDB: 32, GDBSize: 8, DWARF: -1}}
	for _, name := range strings.Fields("ra sp gp tp t0 t1 t2 fp s1 a0 a1 a2 a3 a4 a5 a6 a7 s2 s3 s4 s5 s6 s7 s8 s9 s10 s11 t3 t4 t5 t6") {
		n := len(regs)
		regs = append(regs, arch.RegInfo{Names: []string{name, "x" + strconv.Itoa(n)}, GDB: n, GDBSize: 8, DWARF: n, Ptrace: n})
	}
	regs[8].Names = append(regs[8].Names, "s0")
	return regs
}

// ABI implements [arch.Prober].
func (Backend) ABI() *arch.ABI { return &abi }
