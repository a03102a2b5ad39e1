//go:build linux && (amd64 || arm64 || ppc64le)

package process

import (
	"errors"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/ktext/ktext/target"
)

// options never has PTRACE_O_EXITKILL: the program outlives us.
const options = unix.PTRACE_O_TRACECLONE | unix.PTRACE_O_TRACEFORK | unix.PTRACE_O_TRACEVFORK |
	unix.PTRACE_O_TRACEEXEC | unix.PTRACE_O_TRACEEXIT | unix.PTRACE_O_TRACESYSGOOD

// onlyTracees makes a wait see what this thread traces, and no ordinary child
// (wait(2): since Linux 4.7 a tracee is seen whatever its type).
const onlyTracees = unix.WCLONE | unix.WNOTHREAD

// syscallStop is the signal of a stop at the entry or exit of a system call.
const syscallStop = unix.SIGTRAP | 0x80

// ptrace makes a request. None blocks, so the scheduler need not know.
func ptrace(request, tid int, addr, data uintptr) error {
	_, _, errno := unix.RawSyscall6(unix.SYS_PTRACE, uintptr(request), uintptr(tid), addr, data, 0, 0)
	return ptraceError(errno)
}

// ptraceAt makes a request whose data is a pointer.
func ptraceAt[T any](request, tid int, addr uintptr, data *T) error {
	_, _, errno := unix.RawSyscall6(unix.SYS_PTRACE, uintptr(request), uintptr(tid), addr, uintptr(unsafe.Pointer(data)), 0, 0)
	return ptraceError(errno)
}

func ptraceError(errno syscall.Errno) error {
	switch errno {
	case 0:
		return nil
	case unix.ESRCH:
		return target.ErrGone
	}
	return errno
}

// regset gets or sets a set of registers, and returns its size in bytes.
func regset[T any](request, tid int, kind uintptr, data []T) (int, error) {
	vec := unix.Iovec{Base: (*byte)(unsafe.Pointer(&data[0])), Len: uint64(len(data)) * uint64(unsafe.Sizeof(data[0]))}
	err := ptraceAt(request, tid, kind, &vec)
	return int(vec.Len), err
}

// siginfo is siginfo_t, with the fields that waitid fills.
type siginfo struct {
	signo, _, code, _ int32
	pid, _, status    int32
	_                 [25]int32
}

// isFault reports whether the thread's own instruction raised the signal.
func (i *siginfo) isFault() bool {
	const asyncMemoryError = 5 // BUS_MCEERR_AO
	sig := unix.Signal(i.signo)
	return i.code > 0 && faultSignals&signalBit(sig) != 0 && (sig != unix.SIGBUS || i.code != asyncMemoryError)
}

const faultSignals uint64 = 1<<(unix.SIGTRAP-1) | 1<<(unix.SIGSEGV-1) | 1<<(unix.SIGBUS-1) | 1<<(unix.SIGILL-1) | 1<<(unix.SIGFPE-1)

func signalBit(sig unix.Signal) uint64 { return 1 << (sig - 1) }

// status is one report of waitid.
type status struct {
	tid int
	// dead is set, with exit, if the thread has ended.
	dead bool
	exit syscall.WaitStatus
	// Otherwise it has stopped for signal, or for a PTRACE_EVENT.
	signal unix.Signal
	event  int
}

// waitid waits for a report of the thread tid, or with zero, of any.
func waitid(tid, flags int) (status, error) {
	const exited, killed, dumped = 1, 2, 3 // CLD_*
	kind := unix.P_PID
	if tid == 0 {
		kind = unix.P_ALL
	}
	var info siginfo
	_, _, errno := unix.Syscall6(unix.SYS_WAITID, uintptr(kind), uintptr(tid), uintptr(unsafe.Pointer(&info)), uintptr(flags|unix.WEXITED), 0, 0)
	if errno != 0 {
		return status{}, errno
	}
	st := status{tid: int(info.pid), dead: true, exit: syscall.WaitStatus(info.status)}
	switch info.code {
	case exited:
		st.exit <<= 8
	case killed:
	case dumped:
		st.exit |= 0x80
	default:
		st = status{tid: st.tid, signal: unix.Signal(info.status & 0xff), event: int(info.status >> 8)}
	}
	return st, nil
}

// waitSurely is waitid, tried again if a signal interrupts it.
func waitSurely(tid, flags int) (status, error) {
	for {
		if st, err := waitid(tid, flags); !errors.Is(err, unix.EINTR) {
			return st, err
		}
	}
}

// tracesAny reports whether this thread still has a tracee.
func tracesAny() bool {
	_, err := waitSurely(0, onlyTracees|unix.WNOHANG|unix.WNOWAIT)
	return err == nil
}

// peekSignals reads a thread's own queue of signals, and returns how many.
func peekSignals(tid int, from uint64, queue []siginfo) int {
	args := struct {
		off       uint64
		flags, nr int32
	}{off: from, nr: int32(len(queue))}
	n, _, errno := unix.RawSyscall6(unix.SYS_PTRACE, unix.PTRACE_PEEKSIGINFO, uintptr(tid), uintptr(unsafe.Pointer(&args)), uintptr(unsafe.Pointer(&queue[0])), 0, 0)
	if errno != 0 {
		return 0
	}
	return int(n)
}
