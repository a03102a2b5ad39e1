package patch

import (
	"fmt"
	"io/fs"
	"os"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/ktext/ktext/arch"
)

// Segment is executable memory of this process, and a [LiveText]. It is mapped
// twice, once to run and once to write, so that no address is both writable
// and executable. All its addresses are those of the mapping that runs.
//
// It exists on Linux for amd64, arm64, ppc64le, ppc64 and riscv64. Elsewhere
// making one fails with [errors.ErrUnsupported].
type Segment struct {
	span    arch.Range
	stopped atomic.Bool

	mu  sync.Mutex
	mem []byte // the writable mapping, or nil once closed
}

// maxSegment is more than any branch can cross.
const maxSegment = 1 << 36

var errClosed = fmt.Errorf("the segment is closed: %w", fs.ErrClosed)

// NewSegment maps at least size bytes of zeros. Threads are taken to be running
// in them until [Segment.SetRunning] says otherwise.
func NewSegment(size int) (*Segment, error) { return NewSegmentWithin(size, arch.Range{}) }

// NewSegmentWithin is NewSegment for memory that must lie in a range, as near
// to its middle as can be. If there is no room there the error matches
// [arch.ErrReach]. An empty range means anywhere.
func NewSegmentWithin(size int, within arch.Range) (*Segment, error) {
	if size <= 0 || uint64(size) > maxSegment {
		return nil, fmt.Errorf("a segment cannot have %d bytes: ask for between 1 byte and 64 GiB", size)
	}
	page := os.Getpagesize()
	size = (size + page - 1) / page * page
	addr, mem, err := mapTwice(size, within)
	if err != nil {
		return nil, fmt.Errorf("mapping a segment: %w", err)
	}
	return &Segment{span: arch.Range{Start: addr, End: addr + uint64(size)}, mem: mem}, nil
}

// Range returns the addresses at which the segment runs.
func (s *Segment) Range() arch.Range { return s.span }

// SetRunning says whether threads may be in the segment. While none is, not
// even parked in the middle of a site, a patcher also makes the changes that
// would fail with [arch.ErrNeedsStop].
func (s *Segment) SetRunning(running bool) { s.stopped.Store(!running) }

// Live implements [LiveText]. A segment catches no traps, since SIGTRAP is
// fatal to a Go program.
func (s *Segment) Live() (live arch.Live, running bool) {
	return arch.Live{AtomicStore: 8}, !s.stopped.Load()
}

// at returns the writable view of n bytes. The caller holds s.mu.
func (s *Segment) at(addr uint64, n int) ([]byte, error) {
	if s.mem == nil {
		return nil, errClosed
	}
	return slice(arch.Code{Addr: s.span.Start, Bytes: s.mem}, addr, n)
}

// Read implements [Text].
func (s *Segment) Read(addr uint64, p []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	mem, err := s.at(addr, len(p))
	copy(p, mem)
	return err
}

// Write implements [Text]. A write within one aligned block of 8 bytes is
// atomic. Call Sync before running what was written.
func (s *Segment) Write(addr uint64, p []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	mem, err := s.at(addr, len(p))
	if err != nil || len(p) == 0 {
		return err
	}
	if addr%8+uint64(len(p)) <= 8 {
		var word [8]byte
		copy(word[:], p)
		storeInBlock(unsafe.Pointer(&mem[0]), &word, uint(len(p)))
	} else {
		copy(mem, p)
	}
	flushCaches(addr, addr+uint64(len(p)))
	return nil
}

// Sync implements [LiveText].
func (s *Segment) Sync() error { return syncCores() }

// Close unmaps the segment, in which no thread may be any longer.
func (s *Segment) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	mem := s.mem
	if s.mem = nil; mem == nil {
		return nil
	}
	return unmapBoth(s.span.Start, mem)
}
