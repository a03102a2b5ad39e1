//go:build linux && (amd64 || arm64 || ppc64le)

package process

import (
	"bytes"

	"golang.org/x/sys/unix"
)

// The results with which a system call asks the kernel to restart it.
const (
	restartSys    unix.Errno = 512
	restartNoIntr unix.Errno = 513
	restartNoHand unix.Errno = 514 // unless a handler runs
	restartBlock  unix.Errno = 516
)

// unrestarted lists the calls that fail with EINTR when their thread is merely
// stopped (signal(7)), and that have then done nothing.
var unrestarted = append([]uint64{
	unix.SYS_EPOLL_PWAIT, unix.SYS_EPOLL_PWAIT2, unix.SYS_RT_SIGTIMEDWAIT, unix.SYS_SEMTIMEDOP,
	unix.SYS_IO_GETEVENTS, unix.SYS_IO_URING_ENTER,
	// These, on a socket with a timeout:
	unix.SYS_ACCEPT, unix.SYS_ACCEPT4, unix.SYS_CONNECT, unix.SYS_READ, unix.SYS_READV, unix.SYS_WRITE, unix.SYS_WRITEV,
	unix.SYS_RECVFROM, unix.SYS_RECVMSG, unix.SYS_RECVMMSG, unix.SYS_SENDTO, unix.SYS_SENDMSG, unix.SYS_SENDMMSG,
}, hostUnrestarted...)

// rewindsOnResume reports whether the kernel will put the thread back on the
// system call instruction before its program counter.
func (r *rawRegs) rewindsOnResume() bool {
	_, errno, ok := r.syscall()
	return ok && (errno == restartSys || errno == restartNoIntr || errno == restartNoHand || errno == restartBlock)
}

// restarts reports whether t, whose registers are fetched, goes on with a
// system call.
func (t *thread) restarts() bool {
	insn := t.p.abi.System.Insn
	found := make([]byte, len(insn))
	return t.raw.rewindsOnResume() || t.space.Read(*t.reg(t.p.abi.PC), found) == nil && bytes.Equal(found, insn)
}
