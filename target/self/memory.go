package self

import (
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"sort"
	"sync"
	"unsafe"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/patch"
	"github.com/ktext/ktext/target"
)

// memory is what the target has mapped, and so can reach with no system call.
type memory struct {
	mu     sync.RWMutex
	areas  []area // in order of address
	closed bool
}

// area is code in seg, or data in bytes.
type area struct {
	arch.Range
	seg   *patch.Segment
	bytes []byte
	// unmap is nil if that is for somebody else to do.
	unmap func() error
}

// find returns the index of the first area that ends after addr.
func (m *memory) find(addr uint64) int {
	return sort.Search(len(m.areas), func(i int) bool { return m.areas[i].End > addr })
}

// add takes charge of a.
func (m *memory) add(a area) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closed {
		return errors.Join(target.ErrGone, a.close())
	}
	m.areas = slices.Insert(m.areas, m.find(a.Start), a)
	return nil
}

func (a area) close() error {
	if a.unmap == nil {
		return nil
	}
	return a.unmap()
}

// access reads or writes any address of this process.
func (m *memory) access(addr uint64, p []byte, write bool) error {
	m.mu.RLock()
	defer m.mu.RUnlock()
	i := m.find(addr)
	if i == len(m.areas) || addr < m.areas[i].Start || uint64(len(p)) > m.areas[i].End-addr {
		return accessThroughKernel(addr, p, write)
	}
	switch a := &m.areas[i]; {
	case a.seg != nil && write:
		return a.seg.Write(addr, p)
	case a.seg != nil:
		return a.seg.Read(addr, p)
	case write:
		copy(a.bytes[addr-a.Start:], p)
	default:
		copy(p, a.bytes[addr-a.Start:])
	}
	return nil
}

func addressOf(b []byte) uint64 { return uint64(uintptr(unsafe.Pointer(unsafe.SliceData(b)))) }

func dataArea(b []byte) area {
	return area{Range: arch.Range{Start: addressOf(b), End: addressOf(b) + uint64(len(b))}, bytes: b}
}

func (m *memory) newStack() (arch.Code, error) {
	// Twice the size has an aligned block in it. The rest stays inaccessible.
	mapping, unmap, err := reserve(2 * stackSize)
	if err != nil {
		return arch.Code{}, fmt.Errorf("mapping a stack: %w", err)
	}
	a := dataArea(mapping[-addressOf(mapping)%stackSize:][guardSize:stackSize])
	a.unmap = unmap
	if err := makeWritable(a.bytes); err != nil {
		return arch.Code{}, errors.Join(fmt.Errorf("mapping a stack: %w", err), unmap())
	}
	return arch.Code{Addr: a.Start, Bytes: a.bytes}, m.add(a)
}

func (m *memory) alloc(r target.Request) (target.Region, error) {
	size := int(min(r.Size, math.MaxInt>>1))
	if r.Use == target.Executable {
		seg, err := patch.NewSegmentWithin(size, r.Within)
		if err != nil {
			return target.Region{}, err
		}
		return target.Region{Range: seg.Range()}, m.add(area{Range: seg.Range(), seg: seg, unmap: seg.Close})
	}

	page := os.Getpagesize()
	b, unmap, err := reserve((size + page - 1) / page * page)
	if err != nil {
		return target.Region{}, err
	}
	a := dataArea(b)
	if err = makeWritable(b); r.Within.Len() != 0 && (a.Start < r.Within.Start || a.End > r.Within.End) {
		err = fmt.Errorf("only code can be placed from %#x to %#x: %w", r.Within.Start, r.Within.End, arch.ErrReach)
	}
	if err != nil {
		return target.Region{}, errors.Join(err, unmap())
	}
	region := target.Region{Range: a.Range}
	if r.Use == target.Private {
		a.unmap = unmap
	} else {
		region.Local = b
		region.Unmap = sync.OnceFunc(func() {
			_ = m.free(a.Range) // which has usually been done
			_ = unmap()
		})
	}
	return region, m.add(a)
}

func errNotBorrowed(r arch.Range) error {
	return fmt.Errorf("the memory from %#x to %#x was not borrowed", r.Start, r.End)
}

func (m *memory) free(r arch.Range) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	i := m.find(r.Start)
	if i == len(m.areas) || m.areas[i].Range != r {
		return errNotBorrowed(r)
	}
	a := m.areas[i]
	m.areas = slices.Delete(m.areas, i, i+1)
	return a.close()
}

// abandonCode leaves the borrowed code mapped for good.
func (m *memory) abandonCode() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for i, a := range m.areas {
		if a.seg != nil {
			m.areas[i].unmap = nil
		}
	}
}

// close unmaps all that is the target's own.
func (m *memory) close() (err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, a := range m.areas {
		err = errors.Join(err, a.close())
	}
	m.areas, m.closed = nil, true
	return err
}
