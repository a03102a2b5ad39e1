package x86

import "github.com/ktext/ktext/arch"

// In [arch.Regs] the general registers have their numbers in instructions, and
// these two follow.
const (
	regPC arch.Reg = 16 + iota
	regFlags
)

func describe(gdb, dwarf, ptrace int, names ...string) arch.RegInfo {
	return arch.RegInfo{Names: names, GDB: gdb, GDBSize: 8, DWARF: dwarf, Ptrace: ptrace}
}

func abiRegs(regs ...reg) (list []arch.Reg) {
	for _, r := range regs {
		list = append(list, arch.Reg(r))
	}
	return list
}

// abi follows the psABI, "Function Calling Sequence" and "DWARF Register Number Mapping".
var abi = arch.ABI{
	Regs: []arch.RegInfo{
		rax:      describe(0, 0, 10, "rax", "ax"),
		rcx:      describe(2, 2, 11, "rcx", "cx"),
		rdx:      describe(3, 1, 12, "rdx", "dx"),
		rbx:      describe(1, 3, 5, "rbx", "bx"),
		rsp:      describe(7, 7, 19, "rsp", "sp"),
		rbp:      describe(6, 6, 4, "rbp", "bp"),
		rsi:      describe(4, 4, 13, "rsi", "si"),
		rdi:      describe(5, 5, 14, "rdi", "di"),
		r8:       describe(8, 8, 9, "r8"),
		r9:       describe(9, 9, 8, "r9"),
		r10:      describe(10, 10, 7, "r10"),
		r11:      describe(11, 11, 6, "r11"),
		r12:      describe(12, 12, 3, "r12"),
		r13:      describe(13, 13, 2, "r13"),
		r14:      describe(14, 14, 1, "r14"),
		r15:      describe(15, 15, 0, "r15"),
		regPC:    describe(16, 16, 16, "rip", "ip", "pc"),
		regFlags: {Names: []string{"eflags", "flags", "rflags"}, GDB: 17, GDBSize: 4, DWARF: 49, Ptrace: 18},
	},
	PC: regPC, SP: arch.Reg(rsp),
	Link: arch.NoReg, TOC: arch.NoReg, Callee: arch.NoReg,

	Args:      abiRegs(rdi, rsi, rdx, rcx, r8, r9),
	StackArgs: 8,
	Result:    arch.Reg(rax),
	RedZone:   redZone,

	Flags: regFlags, CallBits: 1 << 10, // the direction flag

	GoArgs: abiRegs(rax, rbx, rcx, rdi, rsi, r8, r9, r10, r11),
	GoG:    arch.Reg(r14),

	Trap:         []byte{opTrap},
	TrapAdvances: true,
	Jump:         arch.Branch{Len: 5, Reach: 1<<31 - 5},

	System: arch.SystemABI{
		Insn:     []byte(syscall),
		Number:   arch.Reg(rax),
		Args:     [6]arch.Reg(abiRegs(rdi, rsi, rdx, r10, r8, r9)),
		Result:   arch.Reg(rax),
		ErrorReg: arch.NoReg,
		Numbers: arch.Syscalls{
			Mmap: 9, Munmap: 11, Mprotect: 10, Madvise: 28,
			MemfdCreate: 319, Ftruncate: 77, Openat: 257, Close: 3,
			Getpid: 39, Gettid: 186, Futex: 202, SchedYield: 24,
		},
	},
}

const (
	redZone = 128
	syscall = "\x0f\x05"
)

// ABI implements [arch.Prober].
func (Backend) ABI() *arch.ABI { return &abi }
