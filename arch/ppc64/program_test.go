package ppc64_test

import (
	"debug/elf"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/arch/ppc64"
	"github.com/ktext/ktext/internal/testenv"
	"github.com/ktext/ktext/patch"
	"github.com/ktext/ktext/target"
	"github.com/ktext/ktext/target/image"
)

// report is what testdata/main.c prints.
type report struct {
	raw, wrapped, toc   uint64
	total               int
	calls, site, parent uint64
}

// program is a build of testdata/main.c. The emulator loads its library at the
// same address every time, so a patched copy can call there.
type program struct {
	*image.File
	backend   *ppc64.Backend
	toolchain testenv.Toolchain
	sites     []target.Site
	plain     report
}

func (p *program) run(t *testing.T, path string, args ...string) (r report) {
	t.Helper()
	out := testenv.Output(t, p.toolchain.Emulate(t, append([]string{"-cpu", "power10", path}, args...)...))
	if _, err := fmt.Sscanf(out, "raw %d wrapped %d toc %d\ntotal %d\ncalls %d site %d parent %d\n",
		&r.raw, &r.wrapped, &r.toc, &r.total, &r.calls, &r.site, &r.parent); err != nil {
		t.Fatalf("%v in %q", err, out)
	}
	return r
}

// patched writes a copy in which each site calls to, or is off if that is zero.
// With wrap, the call goes through a wrapper.
func (p *program) patched(t *testing.T, to uint64, wrap bool) string {
	t.Helper()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	data, err := os.ReadFile(p.Path())
	must(err)
	var text patch.Bytes
	for _, s := range p.Segments() {
		if s.Type == elf.PT_LOAD && s.Flags&elf.PF_X != 0 {
			text = patch.Bytes{Addr: s.Vaddr, Bytes: data[s.Off : s.Off+s.Filesz]}
		}
	}
	room := p.Lookup("room")[0].Addr
	patcher := patch.New(text, p.backend)
	must(patcher.AddModule(&patch.Module{
		Name: "program", TOC: p.TOC(), Range: arch.Range{Start: text.Addr, End: arch.Code(text).End()},
		Room: []arch.Range{{Start: room + 1024, End: room + 4096}},
	}))
	must(patcher.AddModule(&patch.Module{Name: "library", TOC: p.plain.toc, Range: arch.Range{Start: to, End: to + 4}}))
	if wrap {
		code, err := p.backend.AppendWrapper(nil, room, p.sites[0].Form, p.TOC(), arch.Callee{Addr: to, TOC: p.plain.toc})
		must(err)
		must(text.Write(room, code))
		to = room
	}
	for _, s := range p.sites {
		must(patcher.InitNop(nil, s.Site))
		if to != 0 {
			must(patcher.MakeCall(s.Site, to))
		}
	}
	path := filepath.Join(t.TempDir(), filepath.Base(p.Path()))
	must(os.WriteFile(path, data, 0o700))
	return path
}

// TestCallsIntoAnotherTOC patches what real compilers emit, and runs it.
func TestCallsIntoAnotherTOC(t *testing.T) {
	eachToolchain(t, func(t *testing.T, b *ppc64.Backend, c testenv.Toolchain) {
		library := c.Build(t, "libtracer.so", "-O2", "-maltivec", "-fPIC", "-shared", "testdata/tracer.c")
		power10 := map[*ppc64.Backend]string{ppc64.ELFv2: "pg", ppc64.ELFv1: "pg-toc"}[b]
		for _, build := range []struct{ compiler, mcount, form string }{
			{"gcc -pg", "LIBC", "pg-toc"},
			{"clang -pg", "LIBC", "pg-toc"},
			{"gcc -pg -Os", "LOCAL", "pg"},
			{"gcc -pg -mcpu=power10", "LIBC", power10},
			{"gcc -pg -mprofile-kernel", "KERNEL", "mprofile"},
			{"gcc -fpatchable-function-entry=2", "LIBC", "patchable"},
			{"gcc -fpatchable-function-entry=4,2", "LIBC", "patchable"},
			{"gcc -fpatchable-function-entry=1 -DONE_NOP", "LIBC", "out-of-line"},
		} {
			t.Run(strings.NewReplacer(",", "_", "=", "").Replace(build.compiler), func(t *testing.T) {
				object := compile(t, c, build.compiler)
				path := c.Build(t, "main", "-O2", "-mcpu=power8", "-no-pie", "-D"+build.mcount+"_MCOUNT", "testdata/main.c", object, library)
				f, err := image.Open(path)
				if err != nil {
					t.Fatal(err)
				}
				defer f.Close()
				p := &program{File: f, backend: b, toolchain: c}
				if p.sites, err = f.Sites(); err != nil || len(p.sites) == 0 {
					t.Fatalf("%d sites: %v", len(p.sites), err)
				}
				for _, s := range p.sites {
					if s.Form.Name != build.form {
						t.Fatalf("%#x has the form %s", s.Addr, s.Form.Name)
					}
				}
				p.plain = p.run(t, path)
				p.checkCalls(t)
			})
		}
	})
}

func compile(t *testing.T, c testenv.Toolchain, command string) string {
	compiler, flags, _ := strings.Cut(command, " ")
	args := append([]string{"-c", "-O2", "-mcpu=power8", "testdata/traced.c"}, strings.Fields(flags)...)
	if compiler == "gcc" {
		return c.Build(t, "traced.o", args...)
	}
	object := filepath.Join(t.TempDir(), "traced.o")
	args = append(args, "--target="+c.Triple, "-o", object)
	testenv.Output(t, exec.CommandContext(t.Context(), testenv.Tool(t, "clang", "clang"), args...))
	return object
}

func (p *program) checkCalls(t *testing.T) {
	if p.plain.toc == p.TOC() {
		t.Fatal("the library shares the program's TOC")
	}
	// GCC 12 gives no usable site to an ELFv2 function that sets up its TOC.
	leaf := p.sites[0]
	if p.FuncAt(leaf.Addr).Name != "leaf" || len(p.sites) != 2 && (p.backend == ppc64.ELFv1 || leaf.Profiler != 0) {
		t.Fatalf("the sites are %+v", p.sites)
	}
	expect := func(what string, got report, calls int) {
		t.Helper()
		if got.total != p.plain.total || got.calls != uint64(calls) {
			t.Errorf("%s: %+v, want a total of %d and %d calls", what, got, p.plain.total, calls)
		}
	}
	all := 10 * len(p.sites)
	expect("off", p.run(t, p.patched(t, 0, false)), 0)
	expect("raw", p.run(t, p.patched(t, p.plain.raw, false)), all)

	wrapped := p.patched(t, p.plain.wrapped, true)
	got := p.run(t, wrapped)
	expect("wrapped", got, all)
	if parent := p.FuncAt(got.parent); got.site != leaf.Addr || parent == nil || parent.Name != "main" {
		t.Errorf("the tracer was told of a call of %#x from %#x", got.site, got.parent)
	}

	first := p.sites[len(p.sites)-1]
	off := make([]byte, first.Form.Size)
	if err := p.backend.Encode(off, first.Site, arch.State{Kind: arch.Off}); err != nil {
		t.Fatal(err)
	}
	word := p.backend.Info().ByteOrder.Uint32(off[first.Form.Before:])
	expect("turned off from within", p.run(t, wrapped, fmt.Sprint(first.Addr), fmt.Sprint(word)), all-9)
}
