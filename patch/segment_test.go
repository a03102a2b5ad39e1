package patch_test

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"testing"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/patch"
)

func newSegment(t testing.TB, size int) *patch.Segment {
	t.Helper()
	seg, err := patch.NewSegment(size)
	if errors.Is(err, errors.ErrUnsupported) {
		t.Skip(err)
	}
	check(t, err)
	t.Cleanup(func() { check(t, seg.Close()) })
	return seg
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestSegmentStoresEveryLengthAtEveryOffset(t *testing.T) {
	seg := newSegment(t, 1)
	base := seg.Range().Start
	want, got := make([]byte, 32), make([]byte, 32)
	next := byte(0)
	for off := range 16 {
		for n := range 12 {
			for i := range n {
				next++
				want[off+i] = next
			}
			check(t, seg.Write(base+uint64(off), want[off:off+n]))
			check(t, seg.Sync())
			check(t, seg.Read(base, got))
			if !bytes.Equal(got, want) {
				t.Fatalf("%d bytes at +%d: got % x, want % x", n, off, got, want)
			}
		}
	}
}

func TestSegmentIsNeverWritableAndExecutable(t *testing.T) {
	seg := newSegment(t, 1)
	maps, err := os.ReadFile("/proc/self/maps")
	check(t, err)
	var modes []string
	for line := range strings.Lines(string(maps)) {
		if strings.Contains(line, "memfd:ktext") {
			mode := strings.Fields(line)[1]
			runs := strings.HasPrefix(line, fmt.Sprintf("%08x-", seg.Range().Start))
			if runs && mode != "r-xs" || !runs && mode != "rw-s" {
				t.Errorf("mapped as %s", line)
			}
			modes = append(modes, mode)
		}
	}
	if len(modes) != 2 {
		t.Errorf("mappings: %v", modes)
	}
}

func TestSegmentWithin(t *testing.T) {
	first := newSegment(t, 1<<20).Range()
	near := arch.Range{Start: first.Start - 1<<30, End: first.Start + 1<<30}
	for range 20 {
		seg, err := patch.NewSegmentWithin(100_000, near)
		check(t, err)
		defer seg.Close()
		if r := seg.Range(); r.Start < near.Start || r.End > near.End || r.Len() < 100_000 {
			t.Fatalf("%#x is not in %#x", r, near)
		}
	}
	for _, full := range []arch.Range{first, {Start: 1 << 63, End: 1<<64 - 1}, {Start: 9, End: 3}} {
		if _, err := patch.NewSegmentWithin(1, full); !errors.Is(err, arch.ErrReach) {
			t.Errorf("within %#x: %v", full, err)
		}
	}
}

func TestSegmentRefusals(t *testing.T) {
	for _, size := range []int{0, -1} {
		if _, err := patch.NewSegment(size); err == nil {
			t.Errorf("made a segment of %d bytes", size)
		}
	}
	seg := newSegment(t, 1)
	r, two := seg.Range(), make([]byte, 2)
	for _, addr := range []uint64{0, r.Start - 1, r.End - 1, r.End} {
		if seg.Read(addr, two) == nil || seg.Write(addr, two) == nil {
			t.Errorf("reached %#x, outside %#x", addr, r)
		}
	}
	check(t, seg.Close())
	if err := seg.Write(r.Start, two); !errors.Is(err, fs.ErrClosed) {
		t.Errorf("write after Close: %v", err)
	}
}
