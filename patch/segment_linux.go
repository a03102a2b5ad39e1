//go:build amd64 || arm64 || ppc64le || ppc64 || riscv64

package patch

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/ktext/ktext/arch"
)

// mapTwice returns the address of an executable mapping, and a writable one of
// the same memory.
func mapTwice(size int, within arch.Range) (uint64, []byte, error) {
	if err := prepareSync(); err != nil {
		return 0, nil, err
	}
	fd, err := unix.MemfdCreate("ktext", unix.MFD_CLOEXEC)
	if err != nil {
		return 0, nil, os.NewSyscallError("memfd_create", err)
	}
	defer unix.Close(fd)
	if err := unix.Ftruncate(fd, int64(size)); err != nil {
		return 0, nil, os.NewSyscallError("ftruncate", err)
	}
	var addr uint64
	if within.Len() == 0 {
		addr, err = mapExecutable(fd, 0, size)
	} else {
		addr, err = mapWithin(fd, size, within)
	}
	if err != nil {
		return 0, nil, err
	}
	mem, err := unix.Mmap(fd, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return 0, nil, errors.Join(os.NewSyscallError("mmap", err), unmap(addr, size))
	}
	return addr, mem, nil
}

// mapExecutable takes hint as no more than that, so it never replaces a mapping.
func mapExecutable(fd int, hint uint64, size int) (uint64, error) {
	addr, _, errno := unix.Syscall6(unix.SYS_MMAP, uintptr(hint), uintptr(size), unix.PROT_READ|unix.PROT_EXEC, unix.MAP_SHARED, uintptr(fd), 0)
	if errno != 0 {
		return 0, os.NewSyscallError("mmap", errno)
	}
	return uint64(addr), nil
}

func mapWithin(fd, size int, within arch.Range) (uint64, error) {
	// Another thread may take a gap between our looking and our asking.
	for range 4 {
		hints, err := freePlaces(uint64(size), within)
		if err != nil {
			return 0, err
		}
		for _, hint := range hints {
			addr, err := mapExecutable(fd, hint, size)
			if err != nil || within.Contains(addr) && uint64(size) <= within.End-addr {
				return addr, err
			}
			if err := unmap(addr, size); err != nil {
				return 0, err
			}
		}
	}
	return 0, fmt.Errorf("no %d bytes are free from %#x to %#x: %w", size, within.Start, within.End, arch.ErrReach)
}

// freePlaces returns an address in each gap of within that has size bytes, the
// nearest to its middle first.
func freePlaces(size uint64, within arch.Range) ([]uint64, error) {
	maps, err := os.ReadFile("/proc/self/maps")
	if err != nil {
		return nil, err
	}
	const lowest, highest = 1 << 16, 1 << 56
	page, middle := uint64(os.Getpagesize()), within.Start+within.Len()/2
	var places []uint64
	gap := func(start, end uint64) {
		start = (min(max(start, within.Start, lowest), highest) + page - 1) &^ (page - 1)
		if end = min(end, within.End, highest) &^ (page - 1); start+size <= end {
			places = append(places, min(max(middle&^(page-1), start), end-size))
		}
	}
	var last uint64
	for line := range strings.Lines(string(maps)) {
		var start, end uint64
		if _, err := fmt.Sscanf(line, "%x-%x", &start, &end); err != nil {
			return nil, fmt.Errorf("/proc/self/maps: %w", err)
		}
		gap(last, start)
		last = end
	}
	gap(last, highest)
	distance := func(a uint64) uint64 { return max(a, middle) - min(a, middle) }
	slices.SortFunc(places, func(a, b uint64) int { return cmp.Compare(distance(a), distance(b)) })
	return places, nil
}

func unmap(addr uint64, size int) error {
	if _, _, errno := unix.Syscall(unix.SYS_MUNMAP, uintptr(addr), uintptr(size), 0); errno != 0 {
		return os.NewSyscallError("munmap", errno)
	}
	return nil
}

func unmapBoth(addr uint64, mem []byte) error {
	return errors.Join(unmap(addr, len(mem)), unix.Munmap(mem))
}
