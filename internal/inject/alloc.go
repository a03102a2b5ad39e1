package inject

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"slices"
	"sync"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/patch"
	"github.com/ktext/ktext/target"
)

// Linux's constants, which are the same on every architecture with a backend.
const (
	ProtRead  = 1
	ProtWrite = 2
	ProtExec  = 4

	mapShared    = 0x1
	mapFixed     = 0x10
	mapAnonymous = 0x22 // and private

	madvDontDump   = 16
	madvWipeOnFork = 18

	memfdFlags = 0x3 // MFD_CLOEXEC | MFD_ALLOW_SEALING
)

// Layout is what is known of an address space.
type Layout struct {
	Maps []Mapping
	// Heap and Stack are where the brk heap and the first stack may grow.
	Heap, Stack arch.Range
}

// Lender borrows memory from a stopped program.
type Lender struct {
	Mem      patch.Text
	Numbers  arch.Syscalls
	PageSize uint64
	// Syscall makes a system call in the program.
	Syscall func(number uint64, args ...uint64) (uint64, error)
	Layout  func() (Layout, error)
	// Owner returns the process on this machine that holds the program's
	// descriptors, of which fd is a new memfd with the given name.
	Owner func(fd uint64, name string) (pid int, err error)
}

// Alloc is [target.Space.Alloc].
func (l *Lender) Alloc(r target.Request) (target.Region, error) {
	if r.Size == 0 || r.Size > 1<<40 {
		return target.Region{}, fmt.Errorf("cannot borrow %d bytes", r.Size)
	}
	size := (r.Size + l.PageSize - 1) &^ (l.PageSize - 1)
	prot := uint64(ProtRead | ProtWrite)
	if r.Use == target.Executable {
		prot = ProtRead | ProtExec
	}
	addr, err := l.reserve(size, prot, r.Within)
	if err != nil {
		return target.Region{}, fmt.Errorf("borrow %d bytes of the program's memory: %w", size, err)
	}
	region := target.Region{Range: arch.Range{Start: addr, End: addr + size}}
	switch r.Use {
	case target.Shared:
		if region.Local, err = l.share(addr, size); err == nil {
			region.Unmap = sync.OnceFunc(func() { unmap(region.Local) })
		}
	case target.Private:
		_, err = l.Syscall(l.Numbers.Madvise, addr, size, madvWipeOnFork)
	}
	if err != nil {
		_ = l.Free(region) // the first error says more
		return target.Region{}, fmt.Errorf("set up memory in the program: %w", err)
	}
	return region, nil
}

// Free is [target.Space.Free].
func (l *Lender) Free(r target.Region) error {
	_, err := l.Syscall(l.Numbers.Munmap, r.Start, r.Len())
	return err
}

// reserve maps anonymous memory. It only ever gives mmap a hint, so that it
// cannot replace what another thread has mapped in the meantime.
func (l *Lender) reserve(size, prot uint64, within arch.Range) (uint64, error) {
	mmap := func(hint uint64) (uint64, error) {
		return l.Syscall(l.Numbers.Mmap, hint, size, prot, mapAnonymous, ^uint64(0), 0)
	}
	if within.Start >= within.End {
		return mmap(0)
	}
	layout, err := l.Layout()
	if err != nil {
		return 0, err
	}
	const maxTries = 16
	spots := layout.spots(size, l.PageSize, within)
	for _, hint := range spots[:min(len(spots), maxTries)] {
		addr, err := mmap(hint)
		if err != nil || addr == hint {
			return addr, err
		}
		if _, err := l.Syscall(l.Numbers.Munmap, addr, size); err != nil {
			return 0, err
		}
	}
	return 0, fmt.Errorf("no room from %#x to %#x: %w", within.Start, within.End, arch.ErrReach)
}

// share replaces the memory at addr with a memfd's.
func (l *Lender) share(addr, size uint64) ([]byte, error) {
	name := "ktext-" + rand.Text()
	if err := l.Mem.Write(addr, []byte(name)); err != nil {
		return nil, err
	}
	fd, err := l.Syscall(l.Numbers.MemfdCreate, addr, memfdFlags)
	if err != nil {
		return nil, fmt.Errorf("memfd_create: %w", err)
	}
	var local []byte
	pid, err := l.Owner(fd, name)
	if err == nil {
		local, err = mapMemfd(pid, fd, size)
	}
	if err == nil {
		_, err = l.Syscall(l.Numbers.Mmap, addr, size, ProtRead|ProtWrite, mapShared|mapFixed, fd, 0)
	}
	if _, closeErr := l.Syscall(l.Numbers.Close, fd); err == nil {
		err = closeErr
	}
	if err != nil {
		unmap(local)
		return nil, err
	}
	_, _ = l.Syscall(l.Numbers.Madvise, addr, size, madvDontDump) // only the size of a core dump depends on it
	return local, nil
}

// spots returns free addresses for size bytes, nearest the middle of within
// first, since that is where the code that needs them is.
func (l Layout) spots(size, page uint64, within arch.Range) []uint64 {
	// Low addresses stay unmapped, so that null pointers fault as they did.
	const lowest = 1 << 20
	taken := []arch.Range{{End: lowest}, l.Heap, l.Stack, {Start: 1 << 63, End: ^uint64(0)}}
	for _, m := range l.Maps {
		taken = append(taken, m.Range)
	}
	slices.SortFunc(taken, func(a, b arch.Range) int { return cmp.Compare(a.Start, b.Start) })

	middle := within.Start + within.Len()/2
	var spots []uint64
	free := within.Start
	for _, r := range taken {
		if end := min(r.Start, within.End) &^ (page - 1); end > free && end-free >= size {
			first := (free + page - 1) &^ (page - 1)
			spots = append(spots, min(max(middle&^(page-1), first), end-size))
		}
		free = max(free, r.End)
	}
	distance := func(a uint64) uint64 { return max(a, middle) - min(a, middle) }
	slices.SortFunc(spots, func(a, b uint64) int { return cmp.Compare(distance(a), distance(b)) })
	return spots
}

// HeapRoom returns where a brk heap that starts at start may grow: up to the
// next mapping after it, or further than any branch reaches.
func HeapRoom(maps []Mapping, start uint64) arch.Range {
	room := arch.Range{Start: start, End: start + 1<<36}
	for _, m := range maps {
		if m.Start > start && m.Path != "[heap]" {
			room.End = min(room.End, m.Start)
			break
		}
	}
	return room
}
