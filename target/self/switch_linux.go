//go:build arm64 || ppc64le

package self

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// pushedByCall is the size of what a call instruction puts on the stack.
	pushedByCall = 0
	// savedInMachine is how much of a machine may hold addresses.
	savedInMachine = int(unsafe.Offsetof(machine{}.state))
)

// deferredSignals is blocked while native code runs. Go's signal handlers take
// the goroutine from a register (x28, r30) that C code is free to use.
const deferredSignals = ^uint64(1<<(unix.SIGSEGV-1) | 1<<(unix.SIGBUS-1) | 1<<(unix.SIGILL-1) | 1<<(unix.SIGFPE-1) | 1<<(unix.SIGTRAP-1))

// run calls the function that m was prepared for, and serves its upcalls.
func run(c *call, m *machine) {
	m.blocked = deferredSignals
	for enter(m); m.upcall != 0; enter(m) {
		serve(c)
	}
}

// enter loads the registers of m, and returns at the next upcall or at the end
// of the call. The runtime takes the time between for a system call.
func enter(m *machine)

// startEntry returns the address of the assembly that makes the call.
func startEntry() uint64
