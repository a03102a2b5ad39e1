//go:build amd64 || arm64 || ppc64le

package self

import (
	"fmt"
	"os"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/ktext/ktext/internal/hostclock"
	"github.com/ktext/ktext/target"
)

const supported = true

var _ [machineSize - unsafe.Sizeof(machine{})]byte

// goroutine returns a number that no other living goroutine has.
func goroutine() uintptr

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

func clock() (target.Clock, error) { return hostclock.Read() }
