package process

import (
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"
)

// Words of struct user_regs_struct.
const (
	rawRAX     = 10
	rawOrigRAX = 15
	rawFSBase  = 21
	rawWords   = 27
)

const (
	trapCode = 0x80 // int3 gives SI_KERNEL
)

var vectorSets = []uintptr{unix.NT_PRFPREG, unix.NT_X86_XSTATE}

func (t *thread) pointer() (uint64, error) { return t.raw[rawFSBase], nil }

// syscall returns the call that the thread is returning from, and its error.
func (r *rawRegs) syscall() (number uint64, errno unix.Errno, ok bool) {
	return r[rawOrigRAX], unix.Errno(-r[rawRAX]), int64(r[rawOrigRAX]) >= 0
}

func (r *rawRegs) setErrno(errno unix.Errno) { r[rawRAX] = -uint64(errno) }
func (r *rawRegs) forgetSyscall()            { r[rawOrigRAX] = ^uint64(0) }
func (t *thread) leaveSyscall()              {}

// checkThreadPointer fails unless programs may use rdfsbase.
func checkThreadPointer() error {
	const atHWCap2, fsgsbase = 26, 1 << 1
	auxv, _ := unix.Auxv()
	if slices.ContainsFunc(auxv, func(a [2]uintptr) bool { return a[0] == atHWCap2 && a[1]&fsgsbase != 0 }) {
		return nil
	}
	return fmt.Errorf("code that runs in the target needs FSGSBASE: Linux 5.9 or later, "+
		"on a CPU that has it, without nofsgsbase: %w", errors.ErrUnsupported)
}

var hostUnrestarted = []uint64{unix.SYS_EPOLL_WAIT, unix.SYS_SEMOP}
