package image_test

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/internal/testenv"
	"github.com/ktext/ktext/target"
	"github.com/ktext/ktext/target/image"
)

// build is one way to compile testdata/work.c with sites.
type build struct {
	chain testenv.Toolchain
	flags string
	// rare builds are left to the long tests.
	rare bool
}

var builds = []build{
	{testenv.AMD64, "-pg", false},
	{testenv.AMD64, "-pg -mfentry", false},
	{testenv.AMD64, "-pg -fno-pie -no-pie", true},
	{testenv.AMD64, "-pg -mfentry -mrecord-mcount -fno-pie -no-pie -fcf-protection", false},
	{testenv.AMD64, "-pg -mfentry -mnop-mcount -fno-pie -no-pie", false},
	{testenv.AMD64, "-pg -mnop-mcount -mrecord-mcount -fno-pie -no-pie", true},
	{testenv.AMD64, "-pg -static", false},
	{testenv.AMD64, "-fpatchable-function-entry=5", false},
	{testenv.AMD64, "-fpatchable-function-entry=7,2 -fcf-protection -Wl,-z,pack-relative-relocs", false},
	{testenv.AMD64, "clang -fpatchable-function-entry=5 -fuse-ld=lld", false},
	{testenv.AMD64, "clang -pg", true},
	{testenv.ARM64, "-pg", false},
	{testenv.ARM64, "-fpatchable-function-entry=2", false},
	{testenv.ARM64, "-fpatchable-function-entry=4,2 -mbranch-protection=standard", false},
	{testenv.ARM64, "-fpatchable-function-entry=2 -mbranch-protection=standard -static", true},
	{testenv.PPC64LE, "-pg", false},
	{testenv.PPC64LE, "-pg -static", false},
	{testenv.PPC64LE, "-pg -mprofile-kernel -static", false},
	{testenv.PPC64, "-pg", false},
	{testenv.PPC64, "-pg -static", true},
	{testenv.PPC64, "-pg -fpie -pie", true},
	{testenv.RISCV64, "-fpatchable-function-entry=4 -funwind-tables", false},
	{testenv.RISCV64, "-fpatchable-function-entry=2 -march=rv64g -static", false},
	{testenv.RISCV64, "-fpatchable-function-entry=7,3 -fno-pie -no-pie", true},
}

// compile builds work.c with the hook linked in, or in a library.
func (b build) compile(t *testing.T, library bool) string {
	flags := strings.Fields(b.flags)
	dir := t.TempDir()
	compiler := b.chain.Tool(t, "gcc")
	if flags[0] == "clang" {
		compiler, flags = testenv.Tool(t, "clang", "clang"), append(flags[1:], "--target="+b.chain.Triple, "-Qunused-arguments")
		testenv.Tool(t, "ld.lld", "lld")
	}
	cc := func(args ...string) {
		testenv.Output(t, exec.CommandContext(t.Context(), compiler, slices.Concat([]string{"-O1"}, flags, args)...))
	}
	work, hook, program := filepath.Join(dir, "work.o"), filepath.Join(dir, "hook.o"), filepath.Join(dir, "work")
	cc("-c", "-o", work, "testdata/work.c")
	if library {
		hook = b.chain.Build(t, "libhook.so", "-O1", "-shared", "-fPIC", "testdata/hook.c")
	} else {
		cc("-c", "-o", hook, "testdata/hook.c")
	}
	// Linked without -pg, a program writes no gmon.out.
	flags = slices.DeleteFunc(flags, func(f string) bool { return f == "-pg" || strings.HasPrefix(f, "-m") })
	cc("-o", program, work, hook)
	return program
}

func sitesNamed(f *image.File, prefixes ...string) []target.Site {
	return slices.DeleteFunc(slices.Clone(must(f.Sites())), func(s target.Site) bool {
		return !slices.ContainsFunc(prefixes, func(p string) bool { return strings.HasPrefix(f.Owner(s).Name, p) })
	})
}

func save(t *testing.T, f *image.File, name string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	// A child that another test forks would keep the file open, and so unfit to run.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	_, err := f.Save(path)
	check(t, err)
	return path
}

func (b build) expect(t *testing.T, program string, hits, sawReturn int) {
	t.Helper()
	got := testenv.Output(t, b.chain.Command(t, program))
	if want := fmt.Sprintf("286 4 5 hits %d return %d\n", hits, sawReturn); got != want {
		t.Errorf("it printed %q, want %q", got, want)
	}
}

func expectStates(t *testing.T, sites []target.Site, want arch.StateKind) {
	t.Helper()
	if len(sites) != 4 || slices.ContainsFunc(sites, func(s target.Site) bool { return s.State.Kind != want }) {
		t.Fatalf("sites %v, want four that are %v", sites, want)
	}
}

// calls is how often work.c's functions run: three once, and fib(5)'s fifteen.
const calls = 18

func TestPatchedProgramsRun(t *testing.T) {
	for _, b := range builds {
		if b.rare && !testenv.Full() {
			continue
		}
		t.Run(b.chain.Arch+" "+b.flags, func(t *testing.T) {
			t.Parallel()
			program := b.compile(t, false)
			f := open(t, program)
			check(t, f.Nop(must(f.Sites())))
			off := save(t, f, "off")
			b.expect(t, off, 0, 0)

			// Patching goes on from a patched copy, and twice over.
			f = open(t, off)
			expectStates(t, sitesNamed(f, "work_"), arch.Off)
			left := must(f.Call(sitesNamed(f, "work_deep", "hook"), "hook"))
			if len(left) != 2 {
				t.Errorf("%d sites were left, want those of hook and hook_helper", len(left))
			}
			f = open(t, save(t, f, "half"))
			must(f.Call(sitesNamed(f, "work_ints", "work_floats", "work_last"), "hook"))
			on := save(t, f, "on")
			b.expect(t, on, calls, 1)
			expectStates(t, sitesNamed(open(t, on), "work_"), arch.Calling)
			b.expect(t, strip(t, b.chain, on), calls, 1)

			if strings.Contains(b.flags, "-static") {
				return
			}
			program = b.compile(t, true)
			f = open(t, program)
			must(f.Call(sitesNamed(f, "work_"), "hook"))
			b.expect(t, save(t, f, "imported"), calls, 1)

			// Before the prologue, only x86's call leaves the return address alone.
			f = open(t, program)
			if last := sitesNamed(f, "work_last"); last[0].Form.Late || b.chain == testenv.AMD64 {
				must(f.CallRaw(last, "raw_hook"))
				b.expect(t, save(t, f, "raw"), 1, 0)
			}
		})
	}
}

func TestPatchedProgramRunsWithoutXSAVE(t *testing.T) {
	b := builds[0]
	f := open(t, b.compile(t, false))
	must(f.Call(sitesNamed(f, "work_"), "hook"))
	got := testenv.Output(t, testenv.AMD64.Emulate(t, "-cpu", "qemu64", save(t, f, "on")))
	if want := fmt.Sprintf("286 4 5 hits %d return 1\n", calls); got != want {
		t.Errorf("it printed %q, want %q", got, want)
	}
}

func TestPatchedLibraryRuns(t *testing.T) {
	for _, c := range toolchains {
		t.Run(c.Arch, func(t *testing.T) {
			t.Parallel()
			library := c.Build(t, "libwork.so", "-O1", "-pg", "-shared", "-fPIC", "testdata/work.c", "testdata/hook.c")
			program := c.Build(t, "work", library)
			f := open(t, library)
			if left := must(f.Call(sitesNamed(f, "work_", "hook"), "hook")); len(left) != 2 {
				t.Errorf("%d sites were left, want that of hook, and of hook_helper behind its PLT entry", len(left))
			}
			must(f.Save(library))
			build{chain: c}.expect(t, program, calls, 1)
		})
	}
}

func TestStrippedProgramHasTheSameSites(t *testing.T) {
	for _, b := range builds {
		if b.rare || strings.Contains(b.flags, "-static") { // nothing then says which function is mcount
			continue
		}
		t.Run(b.chain.Arch+" "+b.flags, func(t *testing.T) {
			t.Parallel()
			program := b.compile(t, false)
			stripped := open(t, strip(t, b.chain, program))
			got, want := must(stripped.Sites()), must(open(t, program).Sites())
			if len(want) < 8 || !slices.EqualFunc(got, want, func(a, b target.Site) bool { return a.Addr == b.Addr && a.State == b.State }) {
				t.Errorf("sites %v, want %v", got, want)
			}
			for i, s := range got {
				if fn := stripped.FuncAt(s.Addr); fn == nil || fn.Start != want[i].Func {
					t.Errorf("the site at %#x is in %v, want a function at %#x", s.Addr, fn, want[i].Func)
				}
			}
		})
	}
}

func TestSave(t *testing.T) {
	program := build{chain: testenv.AMD64, flags: "-pg"}.compile(t, false)
	check(t, os.Chmod(program, 0o750))
	original := must(os.ReadFile(program))
	f := open(t, program)
	if copied := save(t, f, "copy"); !bytes.Equal(must(os.ReadFile(copied)), original) {
		t.Error("a copy without changes differs")
	}

	check(t, f.Nop(must(f.Sites())))
	for _, name := range []string{"off", "off.gz", "off.xz", "off.zst"} {
		path := save(t, f, name)
		expectStates(t, sitesNamed(open(t, path), "work_"), arch.Off)
		if mode := must(os.Stat(path)).Mode(); mode != 0o750 {
			t.Errorf("%s has mode %v", name, mode)
		}
	}
	if !bytes.Equal(must(os.ReadFile(program)), original) {
		t.Error("the original has changed")
	}
	for _, path := range []string{t.TempDir(), filepath.Join(t.TempDir(), "missing", "out")} {
		if _, err := f.Save(path); err == nil || !strings.HasPrefix(err.Error(), "cannot write "+path) {
			t.Errorf("saving to %s: %v", path, err)
		}
	}

	// A failure half way leaves what was there, and nothing else.
	kept := write(t, "kept", []byte("precious"))
	check(t, os.Truncate(program, 0))
	if _, err := f.Save(kept); err == nil {
		t.Error("saved a file that had gone")
	}
	if string(must(os.ReadFile(kept))) != "precious" || len(must(os.ReadDir(filepath.Dir(kept)))) != 1 {
		t.Error("a failed save changed the folder")
	}
}

func TestCallRefusals(t *testing.T) {
	f := open(t, build{chain: testenv.AMD64, flags: "-pg"}.compile(t, false))
	for symbol, want := range map[string]string{
		"absent": "neither defines nor imports absent",
		"hits":   "not a function",
		"main":   "every chosen site is in main or in what it calls",
	} {
		if _, err := f.Call(must(f.Sites()), symbol); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("calling %s: %v, want %q", symbol, err, want)
		}
	}
}
