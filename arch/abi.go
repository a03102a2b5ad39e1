package arch

import "slices"

// Reg is an index into [ABI.Regs] and [Regs].
type Reg uint8

// NoReg stands for a register that the architecture does not have.
const NoReg Reg = 0xff

// MaxRegs is the most registers that a backend may list.
const MaxRegs = 40

// Regs holds a thread's general registers, program counter and flags.
type Regs [MaxRegs]uint64

// RegInfo describes a register. A number that it lacks is -1.
type RegInfo struct {
	// Names starts with its name in GDB's target descriptions, and goes on
	// with any other that people or Linux's kprobe_events use.
	Names []string
	// GDB is its number for a stub that sends no description, and GDBSize is
	// its size there in bytes.
	GDB, GDBSize int
	DWARF        int
	// Ptrace is its index among the 64-bit words of NT_PRSTATUS.
	Ptrace int
}

// ABI is the registers and conventions of Linux on one architecture.
type ABI struct {
	// Regs lists the state that handlers see. It has PC, and no register that
	// a thread cannot both read and write by itself.
	Regs   []RegInfo
	PC, SP Reg
	// Link holds the return address on entry. If it is NoReg, a call pushes
	// that address and the return pops it.
	Link Reg
	// TOC holds the TOC pointer, and Callee the address of a global entry
	// when it is called. Either may be NoReg.
	TOC, Callee Reg

	// Args hold the first integer arguments. On entry, the next is StackArgs
	// bytes above the stack pointer.
	Args      []Reg
	StackArgs int
	Result    Reg
	// RedZone is how many bytes below the stack pointer may be live.
	RedZone int

	// GoArgs and GoG are the argument (and result) registers and the current
	// goroutine in Go's internal ABI.
	GoArgs []Reg
	GoG    Reg

	// Trap is the breakpoint instruction, no longer than any other. With
	// TrapAdvances, a thread that met it stops after it.
	Trap         []byte
	TrapAdvances bool
	// In the register Flags, BranchBits say what kind of branch has just been
	// taken, and CallBits must be clear when a function is called. Both may be zero.
	Flags                Reg
	BranchBits, CallBits uint64
	// Jump describes [Prober.AppendJump].
	Jump Branch

	System SystemABI
}

// Reg returns the register that has the given name.
func (a *ABI) Reg(name string) (Reg, bool) {
	i := slices.IndexFunc(a.Regs, func(r RegInfo) bool { return slices.Contains(r.Names, name) })
	return Reg(i), i >= 0
}

// Moved readies the registers of a thread that was stopped at from, and that may
// go on elsewhere, where it did not branch to.
func (a *ABI) Moved(r *Regs, from uint64) {
	if r[a.PC] != from && a.BranchBits != 0 {
		r[a.Flags] &^= a.BranchBits
	}
}

// SystemABI is how a program calls Linux.
type SystemABI struct {
	Insn   []byte
	Number Reg
	Args   [6]Reg
	Result Reg
	// If ErrorMask is not zero, a call failed when those bits are set in
	// ErrorReg, and Result is the errno. Otherwise Result is then -errno.
	ErrorReg  Reg
	ErrorMask uint64
	Numbers   Syscalls
}

// Syscalls holds the numbers of the system calls that ktext makes in targets.
type Syscalls struct {
	Mmap, Munmap, Mprotect, Madvise       uint64
	MemfdCreate, Ftruncate, Openat, Close uint64
	Getpid, Gettid, Futex, SchedYield     uint64
}
