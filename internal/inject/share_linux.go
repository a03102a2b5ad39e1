package inject

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// mapMemfd sizes the memfd that process pid has open as fd, and maps it. The seals
// keep the program from cutting memory from under us.
func mapMemfd(pid int, fd, size uint64) ([]byte, error) {
	own, err := unix.Open(fmt.Sprintf("/proc/%d/fd/%d", pid, fd), unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
	if err != nil {
		return nil, fmt.Errorf("open the program's memfd: %w", err)
	}
	defer unix.Close(own)
	// Sealing comes first: it fails on any other file, should the program have
	// reused the descriptor.
	if _, err := unix.FcntlInt(uintptr(own), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK|unix.F_SEAL_SEAL); err != nil {
		return nil, fmt.Errorf("seal the program's memfd: %w", err)
	}
	if err := unix.Ftruncate(own, int64(size)); err != nil {
		return nil, fmt.Errorf("size the program's memfd: %w", err)
	}
	view, err := unix.Mmap(own, 0, int(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, fmt.Errorf("map the program's memfd: %w", err)
	}
	return view, nil
}

func unmap(view []byte) {
	_ = unix.Munmap(view) // fails only for memory that Mmap did not return
}
