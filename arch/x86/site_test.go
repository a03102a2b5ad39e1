package x86_test

import (
	"bytes"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/internal/testenv"
	"github.com/ktext/ktext/target/image"
)

func TestRecognizeAndEncode(t *testing.T) {
	const base, profiler, tracer = 0x1000, 0x2000, 0x3000
	for _, c := range []struct {
		// The function starts at base+start. A table lists base+entry, unless that is -1.
		code               string
		start, entry, site int
		form, off, calling string
	}{
		{"e8fb0f0000 c3", 0, -1, 0, "fentry", "0f1f440000", "e8fb1f0000"},
		{"f30f1efa e8f70f0000 c3", 0, 4, 4, "fentry", "0f1f440000", "e8f71f0000"},
		{"660f1f00 0f1f440000 c3", 0, 4, 4, "fentry", "0f1f440000", "e8f71f0000"},
		{"ff15fa0f0000 c3", 0, -1, 0, "fentry-got", "660f1f440000", "2ee8fa1f0000"},
		{"67e8fa0f0000 c3", 0, -1, 0, "fentry-relaxed", "660f1f440000", "67e8fa1f0000"},
		{"55 4889e5 53 e8f60f0000 c3", 0, -1, 5, "mcount", "0f1f440000", "e8f61f0000"},
		{"55 4889e5 0f1f440000 c3", 0, 4, 4, "mcount", "0f1f440000", "e8f71f0000"},
		{"4152 e8f90f0000 415a c3", 0, -1, 2, "fentry-nested", "0f1f440000", "e8f91f0000"},
		{"9090 f30f1efa 909090909090 c3", 2, 0, 6, "patchable", "0f1f440000", "e8f51f0000"},
		{"0f1f440008 c3", 0, 0, 0, "patchable-nop5", "0f1f440000", "e8fb1f0000"},
		{"0f1f8000020000 c3", 0, 0, 0, "patchable-nop7", "0f1f8000020000", "2e2ee8f91f0000"},

		{code: "90909090 c3 c3"},                          // too few nops
		{code: "e8fb3f0000 c3", entry: -1},                // an ordinary call
		{code: "c3 e8fa0f0000", entry: -1},                // past the prologue
		{code: "e8fb0f0000 c3 e8f50f0000 c3", start: 6},   // the entry of an overridden weak function
		{code: "55 4889e5 0f1f440000 ebf9 c3", entry: -1}, // the alignment of a loop
		{code: "f30f1efa e8f70f00", entry: 4},             // cut short
	} {
		text := arch.Code{Addr: base, Bytes: unhex(c.code)}
		q := arch.Query{
			Func:       arch.Range{Start: base + uint64(c.start), End: text.End()},
			IsProfiler: func(addr uint64) bool { return addr == profiler },
		}
		if c.entry >= 0 {
			q.Entry = base + uint64(c.entry)
		}
		s, st, ok := backend.Recognize(text, q)
		if ok != (c.form != "") || ok && (s.Form.Name != c.form || s.Addr != base+uint64(c.site) || s.Func != q.Func.Start) {
			t.Errorf("%s: got %+v in form %+v", c.code, s, s.Form)
			continue
		}
		if !ok {
			continue
		}
		if q.Func = (arch.Range{}); q.Entry != 0 {
			if alone, _, _ := backend.Recognize(text, q); alone != s {
				t.Errorf("%s: from its entry alone, got %+v", c.code, alone)
			}
		}
		for state, want := range map[arch.State][]byte{
			{Kind: arch.Compiled}:                text.At(s.Addr, s.Form.Size),
			st:                                   text.At(s.Addr, s.Form.Size),
			{Kind: arch.Off}:                     unhex(c.off),
			{Kind: arch.Calling, Target: tracer}: unhex(c.calling),
		} {
			got := make([]byte, s.Form.Size)
			if err := backend.Encode(got, s, state); err != nil || !bytes.Equal(got, want) {
				t.Errorf("%s as %v: got %x, %v; want %x", c.code, state.Kind, got, err, want)
			}
		}
	}
}

// compile builds a C file with gcc or clang, whichever args starts with.
func compile(t *testing.T, out string, args ...string) string {
	t.Helper()
	if args[0] == "gcc" {
		return testenv.AMD64.Build(t, out, args[1:]...)
	}
	testenv.AMD64.Tool(t, "gcc") // for its libraries
	out = filepath.Join(t.TempDir(), out)
	args = append([]string{"--target=" + testenv.AMD64.Triple, "-o", out}, args[1:]...)
	testenv.Output(t, exec.CommandContext(t.Context(), testenv.Tool(t, "clang", "clang"), args...))
	return out
}

func open(tb testing.TB, path string) *image.File {
	tb.Helper()
	f := must(image.Open(path, backend))
	tb.Cleanup(func() { f.Close() })
	return f
}

func TestSitesOfRealCompilers(t *testing.T) {
	for flags, form := range map[string]string{
		"gcc -pg -mfentry -fno-pie -no-pie":        "fentry",
		"gcc -pg -mfentry -fcf-protection":         "fentry-got",
		"gcc -pg -mfentry -DOWN_PROFILER":          "fentry-relaxed",
		"gcc -pg -mrecord-mcount -fno-pie -no-pie": "mcount",
		"gcc -pg -O0":            "mcount-got",
		"gcc -pg -DOWN_PROFILER": "mcount-relaxed",
		"gcc -pg -mnop-mcount -mrecord-mcount -fno-pie -no-pie": "mcount",
		"gcc -pg -mfentry -mnop-mcount -fno-pie -no-pie":        "fentry",
		"gcc -fpatchable-function-entry=5":                      "patchable",
		"gcc -fpatchable-function-entry=11,3 -fcf-protection":   "patchable",
		"clang -pg":     "mcount",
		"clang -pg -O0": "mcount",
		"clang -pg -mfentry -fcf-protection -Wl,-z,ibtplt":          "fentry",
		"clang -fpatchable-function-entry=5":                        "patchable-nop5",
		"clang -fpatchable-function-entry=6":                        "patchable-nop6",
		"clang -fpatchable-function-entry=11,3 -fcf-protection":     "patchable-nop8",
		"clang -fpatchable-function-entry=10":                       "patchable-nop10",
		"clang -fpatchable-function-entry=16 -march=znver1 -static": "patchable-nop15",
	} {
		t.Run(flags, func(t *testing.T) {
			t.Parallel()
			cc, rest, _ := strings.Cut(flags, " ")
			f := open(t, compile(t, "sites", strings.Fields(cc+" -O2 testdata/sites.c "+rest)...))
			forms := map[uint64]string{}
			for _, s := range must(f.Sites()) {
				forms[s.Func] = s.Form.Name
			}
			for _, name := range []string{"leaf", "busy", "variadic", "main"} {
				if got := forms[f.Lookup(name)[0].Addr]; got != form {
					t.Errorf("%s has form %q, want %q", name, got, form)
				}
			}
		})
	}
}

func TestFollow(t *testing.T) {
	for code, want := range map[string]arch.Lead{
		"ff25fa0f0000 6800000000 e9e0ffffff":   {Addr: 0x2000, Slot: true, Size: 16}, // .plt
		"ff25fa0f0000 6690":                    {Addr: 0x2000, Slot: true, Size: 8},  // .plt.got
		"f30f1efa f2ff25f50f0000 0f1f440000":   {Addr: 0x2000, Slot: true, Size: 16}, // .plt.sec
		"f30f1efa 41bb01000000 ff25f00f0000":   {Addr: 0x2000, Slot: true, Size: 16}, // mold
		"ff2500000000 8877665544332211":        {Addr: 0x1122334455667788, Size: 14},
		"f30f1efa 6800000000 f2e9e1ffffff 90 ": {}, // the lazy half of .plt.sec
		"ff25fa0f":                             {},
	} {
		if got, ok := backend.Follow(arch.Code{Addr: 0x1000, Bytes: unhex(code)}, 0x1000, 0); got != want || ok != (want.Size != 0) {
			t.Errorf("%s: got %+v, %v", code, got, ok)
		}
	}
}

func TestSteps(t *testing.T) {
	const nop, call, other = "0f1f440000", "e811223344", "e855667788"
	for _, c := range []struct {
		addr     uint64
		from, to string
		traps    bool
		// want lists phase:address=bytes, and is empty if a stop is needed.
		want string
	}{
		{0, nop, call, true, "0:0=cc 1:1=11223344 2:0=e8"},
		{3, nop, call, false, "0:3=e811223344"},
		{4, nop, call, false, "0:4=eb03 1:6=223344 2:4=e811"},
		{4, call, other, false, "0:4=ebfe 1:6=667788 2:4=e855"},
		{7, call, other, false, "0:8=55667788"},
		{7, call, nop, false, "0:7=a9 1:8=1f440000 2:7=0f"},
		{4, "f30f1efa" + nop, "f30f1efa" + call, false, "0:8=e811223344"},
		{7, nop, "e911223344", false, ""}, // flags may be live at a jump
		{0, "9090909090", nop, false, ""},
		{0, "9090909090", call, true, ""},
		{0, call, "9090909090", true, ""},
	} {
		steps, err := backend.Steps(nil, c.addr, unhex(c.from), unhex(c.to), arch.Live{AtomicStore: 8, Traps: c.traps})
		var got []string
		for _, s := range steps {
			got = append(got, fmt.Sprintf("%d:%d=%x", s.Phase, s.Addr, s.Bytes[:s.Len]))
		}
		if strings.Join(got, " ") != c.want || errors.Is(err, arch.ErrNeedsStop) != (c.want == "") {
			t.Errorf("%+v: got %v, %v", c, got, err)
		}
	}
}

// BenchmarkSite is the backend's share of changing one site in a live batch.
func BenchmarkSite(b *testing.B) {
	s, off, _ := backend.Recognize(arch.Code{Addr: 0x1000, Bytes: unhex("0f1f440000")}, arch.Query{Entry: 0x1000})
	from, to, steps := make([]byte, 5), make([]byte, 5), make([]arch.Step, 4)
	for b.Loop() {
		_ = backend.Encode(from, s, off)
		_ = backend.Encode(to, s, arch.State{Kind: arch.Calling, Target: 0x12345678})
		steps, _ = backend.Steps(steps[:0], s.Addr, from, to, arch.Live{AtomicStore: 8})
	}
}
