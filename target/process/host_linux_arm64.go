package process

import "golang.org/x/sys/unix"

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
func (*rawRegs) setErrno(unix.Errno)                                 {}
func (*rawRegs) forgetSyscall()                                      {}

// leaveSyscall keeps the kernel from taking a restored x0 for our call's result.
func (t *thread) leaveSyscall() {
	_, _ = regset(unix.PTRACE_SETREGSET, t.tid, unix.NT_ARM_SYSTEM_CALL, []int32{-1}) // fails only if it has died
}

func checkThreadPointer() error { return nil }

var hostUnrestarted []uint64
