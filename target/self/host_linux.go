//go:build amd64 || arm64 || ppc64le

package self

import (
	"fmt"
	"os"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/ktext/ktext/target"
)

const supported = true

var _ [machineSize - unsafe.Sizeof(machine{})]byte

// goroutine returns a number that no other living goroutine has.
func goroutine() uintptr

// ticks reads the counter of OpClock.
func ticks() uint64

// upcallEntry returns the address of the assembly that thunks jump to.
func upcallEntry() uint64

// reserve maps memory that cannot yet be read or written.
func reserve(size int) (b []byte, unmap func() error, err error) {
	b, err = unix.Mmap(-1, 0, size, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
	return b, func() error { return os.NewSyscallError("munmap", unix.Munmap(b)) }, os.NewSyscallError("mmap", err)
}

func makeWritable(b []byte) error {
	return os.NewSyscallError("mprotect", unix.Mprotect(b, unix.PROT_READ|unix.PROT_WRITE))
}

var ownMemory = sync.OnceValues(func() (*os.File, error) { return os.OpenFile("/proc/self/mem", os.O_RDWR, 0) })

// accessThroughKernel turns a bad address into an error, and not a fault.
func accessThroughKernel(addr uint64, p []byte, write bool) error {
	f, err := ownMemory()
	if err != nil {
		return err
	}
	if write {
		_, err = f.WriteAt(p, int64(addr))
	} else {
		_, err = f.ReadAt(p, int64(addr))
	}
	if err != nil {
		return fmt.Errorf("%d bytes at %#x: %w", len(p), addr, unix.EFAULT)
	}
	return nil
}

var clock = sync.OnceValues(func() (target.Clock, error) {
	first := readClocks()
	time.Sleep(10 * time.Millisecond)
	c := readClocks()
	c.Hz = float64(c.Ticks-first.Ticks) * 1e9 / float64(c.Nanos-first.Nanos)
	return c, nil
})

// readClocks keeps the closest of a few pairs of readings.
func readClocks() (c target.Clock) {
	best := ^uint64(0)
	for range 16 {
		var now unix.Timespec
		before := ticks()
		_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // every Linux has this clock
		if gap := ticks() - before; gap < best {
			best, c = gap, target.Clock{Ticks: before + gap/2, Nanos: now.Nano()}
		}
	}
	return c
}
