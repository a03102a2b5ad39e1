package process

import (
	"cmp"

	"golang.org/x/sys/unix"
)

const (
	rawWords = 34 // struct user_pt_regs
	trapCode = 1  // TRAP_BRKPT
)

// Setting NT_PRFPREG clears the upper bits of SVE's registers, so those follow.
var vectorSets = []uintptr{unix.NT_PRFPREG, unix.NT_ARM_SVE}

func (t *thread) pointer() (uint64, error) {
	var tpidr [1]uint64
	_, err := regset(unix.PTRACE_GETREGSET, t.tid, unix.NT_ARM_TLS, tpidr[:])
	return tpidr[0], err
}

// The kernel has put a thread back on an interrupted call before it stops.
func (*rawRegs) syscall() (number uint64, errno unix.Errno, ok bool) { return 0, 0, false }
func (*rawRegs) forgetSyscall()                                      {}

// leaveSyscall keeps the kernel from taking a restored x0 for our call's result.
func (t *thread) leaveSyscall() {
	_, _ = regset(unix.PTRACE_SETREGSET, t.tid, unix.NT_ARM_SYSTEM_CALL, []int32{-1}) // fails only if it has died
}

func checkCPU() error { return nil }

// swapContext is a call that sets the signal mask, on ppc64 only.
const swapContext = 1 << 63

var hostUnrestarted []uint64

// announcer is a function that only calls getpid: mov x8,#172; svc #0; ret.
var announcer = []byte{0x88, 0x15, 0x80, 0xd2, 1, 0, 0, 0xd4, 0xc0, 0x03, 0x5f, 0xd6}

// keepRestart lets the kernel choose how an interrupted call goes on. It turns
// a timed wait into restart_syscall only as the thread resumes on that very
// instruction, and the wait would otherwise start afresh.
func (t *thread) keepRestart(mask uint64) error {
	if err := t.fetch(); err != nil || !t.restarts() {
		return err
	}
	saved := t.raw
	return t.masked(mask, 0, func() error {
		if err := cmp.Or(t.toSyscallStop(), t.fetch()); err != nil {
			return err
		}
		saved[rawX8] = t.raw[rawX8]
		t.leaveSyscall()
		return cmp.Or(t.toSyscallStop(), t.store(saved))
	})
}

// No jump reaches everywhere without the use of a register.
func (t *thread) lifeline(uint64, bool) []byte { return nil }
