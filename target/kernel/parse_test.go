package kernel

import (
	"debug/elf"
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/arch/ppc64"
)

func words(code ...uint32) []byte {
	p, _ := binary.Append(nil, binary.LittleEndian, code)
	return p
}

func TestARM64Addresses(t *testing.T) {
	got := arm64Addresses(arch.Code{Addr: 0x10000, Bytes: words(
		0xb0000014, // adrp x20, 0x11000
		0x91004294, // add  x20, x20, #0x10
		0xaa1403e1, // mov  x1, x20
		0xf85f8c33, // ldr  x19, [x1, #-8]!
		0xf0ffffe0, // adrp x0, 0xf000
		0xf9401000, // ldr  x0, [x0, #32]
		0xf9401000, // ldr  x0, [x0, #32], through a pointer
	)})
	if want := []uint64{0x11010, 0x11008, 0xf020}; !slices.Equal(got, want) {
		t.Errorf("got %x, want %x", got, want)
	}
}

func TestPoolRegionsAreDisjoint(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	p := &pool{Range: arch.Range{Start: 1 << 20, End: 2 << 20}}
	for range 2000 {
		start := random.Uint64N(3 << 20)
		within, size := arch.Range{Start: start, End: start + random.Uint64N(1<<20)}, granule*(1+random.Uint64N(8))
		if r, ok := p.take(size, within); ok && (r.Len() != size || r.Start < max(within.Start, p.Start) || r.End > min(within.End, p.End)) {
			t.Fatalf("%x for %#x bytes within %x", r, size, within)
		}
		if len(merged(slices.Clone(p.used))) != len(p.used) {
			t.Fatalf("regions overlap: %x", p.used)
		}
		if i := random.IntN(100); i < len(p.used) {
			p.used = slices.Delete(p.used, i, i+1)
		}
	}
	if len(p.used) == 0 {
		t.Error("nothing was given out")
	}
}

func FuzzModuleSymbols(f *testing.F) {
	function := elf.ST_INFO(elf.STB_GLOBAL, elf.STT_FUNC)
	seed, _ := binary.Append(nil, binary.LittleEndian, []elf.Sym64{
		{Name: 1, Info: function, Value: 0x1010, Size: 64}, {Name: 3, Info: function, Other: 3 << 5, Value: 0x1000, Size: 32},
	})
	f.Add(seed, []byte("\x00f\x00g\x00"))
	f.Fuzz(func(t *testing.T, symtab, strtab []byte) {
		o := &Object{bounds: arch.Range{Start: 0x1000, End: 0x2000}}
		o.addSymbols(symtab, strtab, ppc64.ELFv2.Info())
		end := o.bounds.Start
		for _, fn := range o.funcs {
			if fn.Name == "" || fn.Start < end || fn.End <= fn.Start+uint64(fn.Local) || fn.End > o.bounds.End {
				t.Fatalf("%+v among %+v", fn, o.funcs)
			}
			end = fn.End
		}
		arm64Addresses(arch.Code{Bytes: symtab})
	})
}

// FuzzJournal takes its input for a journal, and for text before and after a change.
func FuzzJournal(f *testing.F) {
	f.Add([]byte("\x10\x01ab, and then the same"), []byte("\x10\x02cd, and than the Same"))
	f.Fuzz(func(t *testing.T, old, text []byte) {
		parseJournal(old)
		n := min(len(old), len(text))
		code := arch.Code{Addr: 1 << 63, Bytes: slices.Clone(text[:n])}
		var j journal
		j.add(appendChanges(nil, old, arch.Code{Addr: code.Addr, Bytes: text[:n]}))
		for _, c := range parseJournal(j.log) {
			if !slices.Equal(code.At(c.addr, len(c.to)), c.to) || c.from[0] == c.to[0] {
				t.Fatalf("%+v is no change of %x", c, code.Bytes)
			}
			copy(code.From(c.addr), c.from)
		}
		if !slices.Equal(code.Bytes, old[:n]) {
			t.Errorf("undoing gives %x", code.Bytes)
		}
	})
}
