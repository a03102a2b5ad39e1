package gdbremote

import (
	"debug/elf"
	"slices"

	"github.com/ktext/ktext/internal/rsp"
)

// moreSyscalls holds the numbers of the calls that only a stub's program makes.
type moreSyscalls struct{ read, sigaction, clockGettime uint64 }

var syscallsOf = map[elf.Machine]moreSyscalls{
	elf.EM_X86_64:  {0, 13, 228},
	elf.EM_AARCH64: {63, 134, 113},
	elf.EM_RISCV:   {63, 134, 113},
	elf.EM_PPC64:   {3, 173, 246},
}

// The signal that stops a running emulator is SIGPWR, which few programs use.
const wakeSignal, gdbWakeSignal = 30, 32

// gdbProfileSignal is SIGPROF.
const gdbProfileSignal = 27

// gdbSignals has, for each of Linux's standard signals, GDB's number.
var gdbSignals = []int{0, 1, 2, 3, 4, 5, 6, 10, 8, 9, 30, 11, 31, 13, 14, 15, 143, 20, 19, 17, 18, 21, 22, 16, 24, 25, 26, 27, 28, 23, 32, 12}

// linuxSignal returns Linux's number for one of GDB's.
func linuxSignal(gdb int) int {
	const gdb32, gdb33, gdb64 = 77, 45, 78
	switch i := slices.Index(gdbSignals, gdb); {
	case i >= 0:
		return i
	case gdb == gdb32:
		return 32
	case gdb == gdb64:
		return 64
	}
	return gdb - gdb33 + 33
}

// isFault reports whether a signal is one that instructions raise: SIGILL,
// SIGTRAP, SIGFPE, SIGBUS or SIGSEGV. The stub does not say who sent it.
func isFault(gdb int) bool { return slices.Contains([]int{4, rsp.SigTrap, 8, 10, 11}, gdb) }
