package ppc64

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/ktext/ktext/arch"
)

const (
	globalEntry = "3c4c0002 addis r2,r12,2; 38427760 addi r2,r2,30560;"
	prologue    = "7c0802a6 mflr r0; f8010010 std r0,16(r1); f821ffe1 stdu r1,-32(r1);"
)

// withTOCSlot fills in the ABI's restore of r2.
func (b *Backend) withTOCSlot(listing string) string {
	return strings.ReplaceAll(listing, "LDTOC", map[*Backend]string{ELFv2: "e8410018", ELFv1: "e8410028"}[b])
}

// The profiler is 0x100 past each site, and the tracer 0x200 before it.
var siteForms = []struct {
	form              *arch.Form
	before, after     string
	entry             uint64 // the table's entry, from the start of the window
	compiled, off, on string
}{
	{pg, prologue, "60000000", 0, "48000101", "60000000", "4bfffe01"},
	{pg, prologue, "38210030 Power10 has no nop", 0, "48000101", "60000000", "4bfffe01"},
	{pgRestore, globalEntry + prologue, "", 0, "48000101; LDTOC", "48000008; LDTOC", "4bfffe01; LDTOC"},
	{pgModule, prologue, "60000000", 0, "48000101", "48000008", "4bfffe01"},
	{pgModule, prologue, "LDTOC", 0, "48000101", "48000008", "4bfffe01"},
	{mprofile, globalEntry, prologue, 4, "7c0802a6; 48000101", "7c0802a6; 60000000", "7c0802a6; 4bfffe01"},
	{mprofile, "", "60000000", 4, "7c0802a6; 48000101", "7c0802a6; 60000000", "7c0802a6; 4bfffe01"},
	{mprofileStore, globalEntry, prologue, 8,
		"7c0802a6; f8010010; 48000101", "7c0802a6; f8010010; 60000000", "7c0802a6; f8010010; 4bfffe01"},
	{patchable, globalEntry, prologue, 0, "60000000; 60000000", "7c0802a6; 60000000", "7c0802a6; 4bfffe01"},
	{patchable, "", "4e800020", 0, "60000000; 60000000", "7c0802a6; 60000000", "7c0802a6; 4bfffe01"},
	{outOfLine, globalEntry, prologue, 0, "60000000", "60000000", "4bfffe00"},
}

func TestSiteForms(t *testing.T) {
	eachABI(t, func(t *testing.T, b *Backend) {
		for _, c := range siteForms {
			start := origin + uint64(len(b.listing(c.before)))
			site := arch.Site{Addr: start + uint64(c.form.Before), Form: c.form}
			site.Profiler = site.Addr + 0x100
			for kind, window := range []string{arch.Compiled: c.compiled, arch.Off: c.off, arch.Calling: c.on} {
				state := arch.State{Kind: arch.StateKind(kind)}
				if state.Kind == arch.Calling {
					state.Target = site.Addr - 0x200
				}
				got := make([]byte, c.form.Size)
				b.check(t, got, b.Encode(got, site, state), b.withTOCSlot(window), nil)

				if window == c.off {
					state.Kind = arch.Off
				}
				text := b.text(b.withTOCSlot(c.before + window + ";" + c.after))
				whole := arch.Range{Start: origin, End: text.End()}
				queries := []arch.Query{{Entry: start + c.entry, Func: whole}, {Entry: start + c.entry}}
				if state.Kind == arch.Compiled && c.form != patchable {
					queries = append(queries, arch.Query{Func: whole})
				}
				for _, q := range queries {
					q.Module = c.form == pgModule
					q.IsProfiler = func(addr uint64) bool { return addr == site.Profiler }
					s, st, ok := b.Recognize(text, q)
					if !ok || s.Addr != site.Addr || s.Form != c.form || st != state || s.Func != origin && !c.form.Late {
						t.Errorf("%s, %v, %+v: found %v, %+v, %+v", c.form.Name, state.Kind, q, ok, s, st)
					}
				}
			}
		}
	})
}

func TestWhatIsNoSite(t *testing.T) {
	for name, c := range map[string]struct {
		code        string
		entry, skip uint64
	}{
		"GCC 12's nops before the global entry":  {"60000000; 60000000;" + globalEntry, origin, 0},
		"a linker's nops, with no table":         {"60000000; 60000000; 4e800020", 0, 0},
		"-Os saving registers":                   {"7c0802a6; 48000101; f821ffe1", 0, 0},
		"an entry of the function before":        {"60000000; 4e800020; 60000000; 60000000", origin, 8},
		"an entry that is no call":               {prologue + "38600000", origin + 12, 0},
		"an entry that is not at an instruction": {"60000000; 60000000", origin + 2, 0},
	} {
		text := ELFv2.text(c.code)
		q := arch.Query{Entry: c.entry, Func: arch.Range{Start: origin + c.skip, End: text.End()}}
		q.IsProfiler = func(uint64) bool { return false }
		if s, _, ok := ELFv2.Recognize(text, q); ok {
			t.Errorf("%s: found %s", name, s.Form.Name)
		}
	}
}

func TestReach(t *testing.T) {
	site := arch.Site{Addr: 0x4000000, Form: pg}
	for _, c := range []struct {
		to   uint64
		want string
		err  error
	}{
		{0x5fffffc, "49fffffd", nil},
		{0x2000000, "4a000001", nil},
		{0x6000000, "0", arch.ErrReach},
		{0x1fffffc, "0", arch.ErrReach},
		{0x4000002, "0", arch.ErrAlign},
	} {
		got := make([]byte, 4)
		ELFv2.check(t, got, ELFv2.Encode(got, site, arch.State{Kind: arch.Calling, Target: c.to}), c.want, c.err)
	}
}

func TestSteps(t *testing.T) {
	eachABI(t, func(t *testing.T, b *Backend) {
		live := arch.Live{AtomicStore: 8}
		off, on := b.listing("7c0802a6; 60000000"), b.listing("7c0802a6; 48000101")
		want := arch.Step{Addr: origin + 4, Len: 4}
		copy(want.Bytes[:], on[4:])
		if got, err := b.Steps(nil, origin, off, on, live); err != nil || !slices.Equal(got, []arch.Step{want}) {
			t.Errorf("turning on: %v, %v", got, err)
		}
		for _, to := range []string{"7c0802a6; 60000000", "7c0802a6; 48000101", "48000008; 48000008"} {
			got, err := b.Steps(nil, origin, b.listing("60000000; 60000000"), b.listing(to), live)
			if !errors.Is(err, arch.ErrNeedsStop) || len(got) > 0 {
				t.Errorf("nops to %s: %v, %v", to, got, err)
			}
		}
		if _, err := b.Steps(nil, origin, off, on, arch.Live{AtomicStore: 2}); !errors.Is(err, arch.ErrNeedsStop) {
			t.Errorf("with torn stores: %v", err)
		}
	})
}

func TestLocalEntry(t *testing.T) {
	for _, c := range []struct {
		other byte
		code  string
		want  int
	}{
		{0x60, "", 8}, {0x80, "", 16}, {0x20, globalEntry, 0}, {0, prologue, 0},
		{0, globalEntry, 8},
		{0, "3c401002 lis r2,4098; 38427f00 addi r2,r2,32512", 8},
		{0, "e84cfff8 ld r2,-8(r12); 7c426214 add r2,r2,r12", 8},
	} {
		if got := ELFv2.Info().LocalEntry(c.other, ELFv2.listing(c.code)); got != c.want {
			t.Errorf("%#x, %s: %d, want %d", c.other, c.code, got, c.want)
		}
	}
}

func BenchmarkEncodeAndSteps(b *testing.B) {
	site := arch.Site{Addr: origin, Form: mprofile}
	off, on, steps := ELFv2.listing("7c0802a6; 60000000"), make([]byte, 8), make([]arch.Step, 0, 1)
	b.ReportAllocs()
	for b.Loop() {
		if err := ELFv2.Encode(on, site, arch.State{Kind: arch.Calling, Target: 0x8000}); err != nil {
			b.Fatal(err)
		}
		if _, err := ELFv2.Steps(steps, origin-4, off, on, arch.Live{AtomicStore: 8}); err != nil {
			b.Fatal(err)
		}
	}
}
