package inject

import (
	"encoding/binary"
	"testing"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/arch/x86"
	"github.com/ktext/ktext/patch"
)

// In Go's heap, a thread's signal stack may follow its scheduler stack.
func TestFrameOnNeighbouringSignalStack(t *testing.T) {
	const heap, size, signalStack, frame, pc = 0x100000, 128 << 10, 16 << 10, 44 << 10, 0xc0de
	mem := make([]byte, size)
	for at, word := range map[int]uint64{frame: heap + signalStack, frame + 16: 32 << 10, frame + 144: heap + 1024, frame + 152: pc} {
		binary.LittleEndian.PutUint64(mem[at:], word)
	}
	for sp, want := range map[uint64]bool{signalStack - 512: false, frame - 8<<10: true} {
		found := false
		s := &scan{
			backend: x86.Backend{}, mem: patch.Bytes{Addr: heap, Bytes: mem}, buf: make([]byte, 4096), budget: maxScan, whole: true,
			maps:   []Mapping{{Range: arch.Range{Start: heap, End: heap + size}}},
			stacks: []goStack{{Range: arch.Range{Start: heap + size - 2048, End: heap + size}}},
			visit:  func(addr uint64) { found = found || addr == pc },
		}
		if s.stack(heap+sp, true); found != want || !s.whole {
			t.Errorf("from %#x, found the frame: %v; whole: %v", sp, found, s.whole)
		}
	}
}
