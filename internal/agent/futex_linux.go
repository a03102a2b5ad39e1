package agent

import (
	"fmt"
	"runtime"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// wait sleeps while *word is value, for at most d.
func wait(word *uint32, value uint32, d time.Duration) {
	timeout := unix.NsecToTimespec(int64(d))
	sleepOn(word, value, &timeout)
}

// sleepOn gives up its share of GOMAXPROCS at once. An ordinary system call keeps
// that for up to 10 ms, and with the tracer's thread doing the same, nothing else
// would run on a small machine.
//
//go:nosplit
//go:norace
func sleepOn(word *uint32, value uint32, timeout *unix.Timespec) {
	entersyscallblock()
	_, _, _ = syscall.RawSyscall6(unix.SYS_FUTEX, uintptr(unsafe.Pointer(word)), futexWait, uintptr(value), uintptr(unsafe.Pointer(timeout)), 0, 0)
	exitsyscall()
}

// The runtime keeps both for outside use: go.dev/issue/67401.

//go:linkname entersyscallblock runtime.entersyscallblock
func entersyscallblock()

//go:linkname exitsyscall runtime.exitsyscall
func exitsyscall()

func wake(word *uint32) {
	_, _, _ = unix.RawSyscall(unix.SYS_FUTEX, uintptr(unsafe.Pointer(word)), futexWake, 1)
}

func yield() { _, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0) }

// robustList is the kernel's robust_list_head, and one entry.
type robustList struct{ first, futexOffset, pending, entry uintptr }

// own makes the kernel set futexOwnerDied in word if this thread dies, however
// it does. See set_robust_list(2).
func own(word *uint32) (disown func(), err error) {
	list := new(robustList)
	var pin runtime.Pinner
	pin.Pin(list)
	list.first, list.entry = uintptr(unsafe.Pointer(&list.entry)), uintptr(unsafe.Pointer(list))
	list.futexOffset = uintptr(unsafe.Pointer(word)) - list.first
	atomic.StoreUint32(word, uint32(unix.Gettid()))
	const headSize = unsafe.Offsetof(list.entry)
	if _, _, errno := unix.RawSyscall(unix.SYS_SET_ROBUST_LIST, uintptr(unsafe.Pointer(list)), headSize, 0); errno != 0 {
		err = fmt.Errorf("set_robust_list: %w", errno)
	}
	return func() {
		_, _, _ = unix.RawSyscall(unix.SYS_SET_ROBUST_LIST, 0, headSize, 0)
		pin.Unpin()
	}, err
}
