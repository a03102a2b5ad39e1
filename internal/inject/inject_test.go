package inject

import (
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/arch/x86"
	"github.com/ktext/ktext/patch"
	"github.com/ktext/ktext/target"
)

const someMaps = "00400000-00402000 r-xp 00001000 fe:01 77       /opt/my app (deleted)\n" +
	"00a00000-00a21000 rw-p 00000000 00:00 0        [heap]\n" +
	"7f0000000000-7f0000001000 rw-s 00000000 00:00 0 \n"

func TestParseMaps(t *testing.T) {
	want := []Mapping{
		{Range: arch.Range{Start: 0x400000, End: 0x402000}, Read: true, Exec: true, Offset: 0x1000, Device: "fe:01", Inode: 77, Path: "/opt/my app (deleted)"},
		{Range: arch.Range{Start: 0xa00000, End: 0xa21000}, Read: true, Write: true, Device: "00:00", Path: "[heap]"},
		{Range: arch.Range{Start: 0x7f0000000000, End: 0x7f0000001000}, Read: true, Write: true, Shared: true, Device: "00:00"},
	}
	got := ParseMaps([]byte(someMaps + "nonsense\n"))
	if !slices.Equal(got, want) {
		t.Errorf("got %+v", got)
	}
	if room := HeapRoom(got, 0xa00000); !room.Contains(0xa00000 + 4<<30) {
		t.Errorf("the heap may only grow in %x", room)
	}
}

func FuzzParseMaps(f *testing.F) {
	f.Add([]byte(someMaps))
	f.Fuzz(func(t *testing.T, text []byte) {
		maps := ParseMaps(text)
		for _, m := range maps {
			if found, _ := MappingAt(maps, m.End-1); found != m {
				t.Errorf("%+v cannot be found", m)
			}
		}
	})
}

func FuzzParseAuxv(f *testing.F) {
	f.Add([]byte("\x06\x00\x00\x00\x00\x00\x00\x00\x00\x10\x00\x00\x00\x00\x00\x00\x07"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if auxv := ParseAuxv(x86.Backend{}, data); len(auxv) > len(data)/16 {
			t.Errorf("%d entries from %d bytes", len(auxv), len(data))
		}
	})
}

// A stack is the program's to fill, with frames that are false too.
func FuzzParked(f *testing.F) {
	const base = 0x10000
	var frame []byte
	for _, word := range []uint64{base, 0, 64, 7} {
		frame = binary.LittleEndian.AppendUint64(frame, word)
	}
	f.Add(frame)
	f.Fuzz(func(t *testing.T, data []byte) {
		stack := arch.Code{Addr: base, Bytes: binary.LittleEndian.AppendUint64(slices.Clone(data[:len(data)&^7]), 0x1234)}
		maps, found := []Mapping{{Range: arch.Range{Start: base, End: stack.End()}}}, false
		whole := Parked(x86.Backend{}, patch.Bytes(stack), maps, target.Module{}, []uint64{base}, func(v uint64) { found = found || v == 0x1234 })
		if whole && !found {
			t.Error("the last word was missed")
		}
	})
}

func TestSpotsAgreeWithASearchOfEveryPage(t *testing.T) {
	const page, base, pages = 4096, 1 << 30, 64
	random := rand.New(rand.NewPCG(1, 1))
	span := func(most uint64) arch.Range {
		start := base + page*random.Uint64N(pages)
		return arch.Range{Start: start, End: start + page*(1+random.Uint64N(most))}
	}
	for range 2000 {
		l := Layout{Heap: span(8), Stack: span(8)}
		taken := []arch.Range{l.Heap, l.Stack}
		for range random.IntN(8) {
			m := Mapping{Range: span(8)}
			l.Maps, taken = append(l.Maps, m), append(taken, m.Range)
		}
		within, size := span(40), page*(1+random.Uint64N(6))
		within.Start, within.End = within.Start-random.Uint64N(page), within.End+random.Uint64N(page)
		fits := func(addr uint64) bool {
			return addr%page == 0 && addr >= within.Start && addr+size <= within.End &&
				!slices.ContainsFunc(taken, func(r arch.Range) bool { return r.Start < addr+size && addr < r.End })
		}
		possible := false
		for addr := uint64(base); addr < within.End; addr += page {
			possible = possible || fits(addr)
		}
		spots := l.spots(size, page, within)
		if possible != (len(spots) > 0) || slices.ContainsFunc(spots, func(addr uint64) bool { return !fits(addr) }) {
			t.Fatalf("%x for %x bytes within %x, around %x", spots, size, within, taken)
		}
	}
}
