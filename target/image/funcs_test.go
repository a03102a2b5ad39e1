package image_test

import (
	"bytes"
	"debug/elf"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/ulikunitz/xz"

	"github.com/ktext/ktext/internal/testelf"
	"github.com/ktext/ktext/internal/testenv"
	"github.com/ktext/ktext/target"
	"github.com/ktext/ktext/target/image"
)

var toolchains = []testenv.Toolchain{testenv.AMD64, testenv.ARM64, testenv.PPC64LE, testenv.PPC64}

func funcNamed(t *testing.T, f *image.File, name string) *target.Func {
	t.Helper()
	found := f.Lookup(name)
	if len(found) != 1 || f.FuncAt(found[0].Addr) == nil {
		t.Fatalf("%s is %v", name, found)
	}
	return f.FuncAt(found[0].Addr)
}

// checkFuncs checks what [target.Object] promises of any file.
func checkFuncs(t *testing.T, f *image.File) {
	t.Helper()
	var end uint64
	for _, fn := range f.Funcs() {
		if fn.Name == "" || fn.Start < end || fn.End <= fn.Start || uint64(len(target.BytesAt(f.Text(), fn.Start))) < fn.Len() {
			t.Fatalf("function %v follows one that ends at %#x", fn, end)
		}
		end = fn.End
	}
}

// withoutSections returns a copy of a program that has only program headers.
func withoutSections(t *testing.T, path string) string {
	data := must(os.ReadFile(path))
	clear(data[40:48])
	clear(data[60:64])
	return write(t, "bare", data)
}

func TestFuncsAndEntries(t *testing.T) {
	for _, b := range []build{
		{chain: testenv.AMD64, flags: "-pie"},
		{chain: testenv.AMD64, flags: "-Wl,-z,pack-relative-relocs"},
		{chain: testenv.AMD64, flags: "-fno-pie -no-pie"},
		{chain: testenv.ARM64, flags: "-freorder-blocks-and-partition"},
		{chain: testenv.PPC64LE, flags: "-freorder-blocks-and-partition"},
		{chain: testenv.PPC64, flags: "-freorder-blocks-and-partition"},
	} {
		t.Run(b.chain.Arch+" "+b.flags, func(t *testing.T) {
			t.Parallel()
			// Keeping the assembler's labels shows where the ways in really are.
			args := append(strings.Fields(b.flags), "-O2", "testdata/kinds.cc")
			assembly := string(must(os.ReadFile(b.chain.Build(t, "kinds.s", append(args, "-S")...))))
			path := b.chain.Build(t, "kinds", append(args, "-Wa,-L", "-Wl,--discard-none")...)
			f := open(t, path)
			checkFuncs(t, f)
			if fn := funcNamed(t, f, "__original"); fn.Name != "second_name" || !slices.Equal(fn.Aliases, []string{"__original"}) {
				t.Errorf("aliases: %v", fn)
			}
			if s := f.Lookup("chosen"); len(s) != 1 || s[0].Kind != target.ResolverSymbol {
				t.Errorf("chosen is %v", s)
			}
			if s := f.Lookup("sink"); len(s) != 1 || s[0].Kind != target.DataSymbol || s[0].Size != 4 {
				t.Errorf("sink is %v", s)
			}
			if start := funcNamed(t, f, "_start"); start.Traits != target.Fragment || start.Start != f.Entry() {
				t.Errorf("_start is %v, and the entry point %#x", start, f.Entry())
			}
			if fn := funcNamed(t, f, "main"); fn.Traits != 0 || (fn.Local == 8) != (b.chain == testenv.PPC64LE) {
				t.Errorf("main is %v", fn)
			}
			if !strings.HasPrefix(f.Interpreter(), "/lib") || len(f.BuildID()) != 20 || f.IsGo() {
				t.Errorf("interpreter %q, build ID %x", f.Interpreter(), f.BuildID())
			}
			for _, fn := range f.Funcs() {
				if strings.HasPrefix(fn.Name, "sub_") {
					t.Errorf("a stub is taken for the function %v", fn)
				}
			}

			// Labels whose address is taken, and landing pads.
			labels := regexp.MustCompile(`(?m)^\s*\.(?:quad|xword)\s+(\.L\d+)$|\.uleb128 (\.L\d+)-`).FindAllStringSubmatch(assembly, -1)
			if len(labels) < 3 {
				t.Fatalf("the compiler made only the labels %q", labels)
			}
			stripped := strip(t, b.chain, path)
			copies := []string{stripped, withoutSections(t, stripped)}
			for _, path := range copies {
				g := open(t, path)
				checkFuncs(t, g)
				for _, label := range labels {
					if name := label[1] + label[2]; !slices.Contains(g.Entries(), f.Lookup(name)[0].Addr) {
						t.Errorf("%s: %s is not an entry", g.Name(), name)
					}
				}
				for _, name := range []string{"main", "catcher", "split", "threaded", "split.cold"} {
					if name == "split.cold" && f.Lookup(name) == nil && b.chain != testenv.AMD64 {
						continue
					}
					want := funcNamed(t, f, name)
					got := g.FuncAt(want.Start)
					if got == nil || got.Start != want.Start || got.End != want.End || got.Traits != want.Traits || got.Local != want.Local ||
						(want.Traits == target.Fragment) != (name == "split.cold") || g.Lookup(got.Name)[0].Addr != got.Start {
						t.Errorf("%s: function %v, want %v", g.Name(), got, want)
					}
				}
			}
			bare := open(t, copies[1])
			if bare.Entry() != f.Entry() || bare.TOC() != f.TOC() || open(t, stripped).TOC() != f.TOC() {
				t.Errorf("without sections, the entry is %#x and the TOC %#x, want %#x and %#x", bare.Entry(), bare.TOC(), f.Entry(), f.TOC())
			}
			for _, fn := range bare.Funcs() {
				if f.FuncAt(fn.Start) == nil {
					t.Errorf("without sections, a stub is taken for the function %v", fn)
				}
			}
		})
	}
}

func TestLibcAgreesWithDebugELF(t *testing.T) {
	for _, c := range toolchains {
		t.Run(c.Arch, func(t *testing.T) {
			path := strings.TrimSpace(run(t, c, "gcc", "-print-file-name=libc.so.6"))
			f, e := open(t, path), must(elf.Open(path))
			defer e.Close()
			checkFuncs(t, f)
			versions := 0
			for _, s := range must(e.DynamicSymbols()) {
				if elf.ST_TYPE(s.Info) != elf.STT_FUNC || s.Section == elf.SHN_UNDEF {
					continue
				}
				addr := s.Value
				if opd := e.Section(".opd"); opd != nil {
					var word [8]byte
					must(opd.ReadAt(word[:], int64(addr-opd.Addr)))
					addr = e.ByteOrder.Uint64(word[:])
				}
				found, fn := f.Lookup(s.Name), f.FuncAt(addr)
				i := slices.IndexFunc(found, func(s target.Symbol) bool { return s.Addr == addr })
				if i < 0 || i > 0 && !s.VersionIndex.IsHidden() {
					t.Fatalf("%s@%s at %#x is number %d of %v", s.Name, s.Version, addr, i, found)
				}
				if versions += i; fn == nil || fn.Start != addr || fn.Name != s.Name && !slices.Contains(fn.Aliases, s.Name) {
					t.Fatalf("%s at %#x is in %v", s.Name, addr, fn)
				}
			}
			if versions == 0 || funcNamed(t, f, "__libc_malloc").Name != "malloc" {
				t.Errorf("%d old versions; malloc is %v", versions, funcNamed(t, f, "malloc"))
			}
		})
	}
}

func TestSeparateDebugFile(t *testing.T) {
	c := testenv.AMD64
	for _, way := range []string{"build ID", "link", "checksum", "stale link", "stale checksum"} {
		t.Run(way, func(t *testing.T) {
			args := []string{"testdata/work.c", "testdata/hook.c"}
			if strings.HasSuffix(way, "checksum") {
				args = append(args, "-Wl,--build-id=none")
			}
			path, dir := c.Build(t, "work", args...), t.TempDir()
			debug := path + ".debug"
			if id := fmt.Sprintf("%x", open(t, path).BuildID()); way == "build ID" {
				debug = filepath.Join(dir, ".build-id", id[:2], id[2:]+".debug")
				check(t, os.MkdirAll(filepath.Dir(debug), 0o755))
			}
			run(t, c, "objcopy", "--only-keep-debug", path, debug)
			run(t, c, "objcopy", "--strip-all", "--add-gnu-debuglink", debug, path)
			stale := strings.HasPrefix(way, "stale")
			if stale {
				run(t, c, "objcopy", "--only-keep-debug", c.Build(t, "other", append(args, "-O2")...), debug)
			}
			f := open(t, path)
			f.DebugDirs = []string{dir}
			if found := f.Lookup("work_deep"); (found == nil) != stale || !stale && f.FuncAt(found[0].Addr).Name != "work_deep" {
				t.Errorf("work_deep is %v", found)
			}
			if _, err := open(t, debug).Sites(); err == nil || !strings.Contains(err.Error(), "only debug information") {
				t.Errorf("the sites of a debug file: %v", err)
			}
		})
	}
}

func TestEmbeddedDebugFile(t *testing.T) {
	var packed bytes.Buffer
	z := must(xz.NewWriter(&packed))
	must(z.Write(testelf.Program().Bytes()))
	check(t, z.Close())
	stripped := testelf.Program()
	stripped.Section(".symtab").Type = elf.SHT_NULL
	stripped.Add(".gnu_debugdata", packed.Bytes())
	if fn := funcNamed(t, open(t, write(t, "stripped", stripped.Bytes())), "second"); fn.Start != testelf.Text+16 {
		t.Errorf("second is %v", fn)
	}
}

func TestGoProgram(t *testing.T) {
	source := write(t, "main.go", []byte("package main\n\nfunc main() {\n\tfor range 2 {\n\t\tdefer println()\n\t}\n}\n"))
	compile := func(flags ...string) *image.File {
		out := filepath.Join(t.TempDir(), "program")
		cmd := exec.CommandContext(t.Context(), testenv.Tool(t, "go", "golang"), slices.Concat([]string{"build", "-o", out}, flags, []string{source})...)
		cmd.Env = append(os.Environ(), "GOOS=linux", "GOARCH=amd64", "CGO_ENABLED=0")
		testenv.Output(t, cmd)
		return open(t, out)
	}
	f, stripped := compile("-ldflags=-w"), compile("-ldflags=-s")
	for _, g := range []*image.File{f, stripped} {
		checkFuncs(t, g)
		for name, want := range map[string]target.FuncTraits{"main.main": target.Go, "runtime.memmove": target.GoAsm} {
			if fn := funcNamed(t, g, name); fn.Traits != want || !g.IsGo() {
				t.Errorf("%v, want the traits %b", fn, want)
			}
		}
		main := funcNamed(t, g, "main.main")
		if !slices.ContainsFunc(g.Entries(), func(addr uint64) bool { return addr > main.Start && addr < main.End }) {
			t.Error("the place where a recovered panic resumes is not an entry")
		}
		if sites := must(g.Sites()); len(sites) != 0 {
			t.Errorf("%d sites", len(sites))
		}
	}
	for _, want := range f.Funcs() {
		if got := stripped.FuncAt(want.Start); got == nil || got.Start != want.Start || got.End > want.End || want.Traits == target.Go && got.End != want.End ||
			want.Traits&target.GoAsm != 0 && got.Traits&target.GoAsm == 0 {
			t.Errorf("stripped, %v is %v", want, got)
		}
	}
}

// BenchmarkManySites opens a program of 50,000 functions and lists its sites.
func BenchmarkManySites(b *testing.B) {
	var source strings.Builder
	for i := range 50000 {
		source.WriteString(strings.ReplaceAll(`.globl f#; .type f#,@function; .p2align 4; f#: .cfi_startproc
			.byte 0x90, 0x90, 0x90, 0x90, 0x90; lea #(%rdi),%eax; ret; .cfi_endproc; .size f#,.-f#
			.pushsection __patchable_function_entries,"aw"; .quad f#; .popsection
			`, "#", strconv.Itoa(i)))
	}
	benchmarkSites(b, testenv.AMD64.Build(b, "many", "-nostdlib", "-Wl,-e,f0", write(b, "many.s", []byte(source.String()))))
}
