package x86_test

import (
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/internal/testenv"
	"github.com/ktext/ktext/target"
	"github.com/ktext/ktext/target/image"
)

// jumps is what JumpTargets says of one function.
type jumps struct {
	target.Func
	insns   []arch.Insn
	targets []uint64
	failed  bool
}

// readJumps returns the functions of a file that have an indirect jump.
func readJumps(f *image.File) (all []jumps) {
	runs := slices.Concat(f.Text(), f.Data())
	read := func(addr uint64) []byte { return target.BytesAt(runs, addr) }
	for _, fn := range f.Funcs() {
		j := jumps{Func: fn, insns: decodeAll(arch.Code{Addr: fn.Start, Bytes: read(fn.Start)}, fn.Range)}
		found := false
		for i, in := range j.insns {
			if in.Flow == arch.Jump && in.Is(arch.Indirect) {
				var ok bool
				j.targets, ok = backend.JumpTargets(j.targets, j.insns, i, read)
				j.failed, found = j.failed || !ok, true
			}
		}
		if found {
			all = append(all, j)
		}
	}
	return all
}

// checkAgainstAssembly links an assembly file, and expects every label that its
// data names to be a target.
func checkAgainstAssembly(t *testing.T, source string, flags ...string) {
	path := testenv.AMD64.Build(t, "linked", append(flags, "-Wa,-L", "-Wl,--discard-none", source)...)
	var targets []uint64
	for _, j := range readJumps(open(t, path)) {
		table, pointer := strings.HasPrefix(j.Name, "table_"), strings.HasPrefix(j.Name, "pointer_")
		if table && (j.failed || len(j.targets) == 0) || pointer && (j.failed || len(j.targets) > 0) {
			t.Errorf("%s: targets %x, failed %v", j.Name, j.targets, j.failed)
		}
		targets = append(targets, j.targets...)
	}

	file := must(elf.Open(path))
	defer file.Close()
	labels := map[string]uint64{}
	for _, s := range must(file.Symbols()) {
		labels[s.Name] = s.Value
	}
	entries := regexp.MustCompile(`(?m)^\s*\.(?:long|quad)\s+(\.L(?:BB|tmp)?[0-9_]+)\b`).FindAllSubmatch(must(os.ReadFile(source)), -1)
	if len(entries) == 0 {
		t.Fatal("the compiler made no table")
	}
	for _, entry := range entries {
		if label := string(entry[1]); !slices.Contains(targets, labels[label]) {
			t.Errorf("missed %s at %#x", label, labels[label])
		}
	}
}

func TestTablesOfC(t *testing.T) {
	for _, cc := range []string{"gcc", "clang -fno-addrsig"} {
		for _, flags := range []string{"-O0", "-O2", "-Os -fcf-protection", "-O0 -fno-pie", "-O3 -fno-pie"} {
			t.Run(cc+" "+flags, func(t *testing.T) {
				t.Parallel()
				link := "-pie"
				if strings.Contains(flags, "-fno-pie") {
					link = "-no-pie"
				}
				checkAgainstAssembly(t, compile(t, "switch.s", strings.Fields(cc+" "+flags+" -S testdata/switch.c")...), link)
			})
		}
	}
}

func TestTablesOfRust(t *testing.T) {
	if !testenv.AMD64.Native() {
		t.Skip("needs rustc's library for x86-64")
	}
	source := filepath.Join(t.TempDir(), "match.s")
	testenv.Output(t, exec.CommandContext(t.Context(), testenv.Tool(t, "rustc", "rustc"),
		"-O", "--crate-type=lib", "--emit=asm", "-o", source, "testdata/match.rs"))
	checkAgainstAssembly(t, source, "-shared")
}

// TestTablesExplainAllCode uses the fact that compilers leave no dead code: in
// programs without exceptions, what no direct jump leads to is a table's target.
func TestTablesExplainAllCode(t *testing.T) {
	for name, path := range map[string]func(*testing.T) string{
		"sqlite": func(t *testing.T) string { return testenv.File(t, libDir+"libsqlite3.so.0", "libsqlite3-0:amd64") },
		"go": func(t *testing.T) string {
			if !testenv.AMD64.Native() {
				t.Skip("this test is not an x86-64 ELF file")
			}
			return must(os.Executable())
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := open(t, path(t))
			direct := map[uint64]bool{}
			for _, fn := range f.Funcs() {
				for _, in := range decodeAll(arch.Code{Addr: fn.Start, Bytes: target.BytesAt(f.Text(), fn.Start)}, fn.Range) {
					direct[in.Target] = true
				}
			}
			explained := 0
			for _, j := range readJumps(f) {
				if j.Traits&target.GoAsm != 0 || strings.Contains(j.Name, "plt") {
					continue
				}
				if j.failed {
					t.Errorf("%s: a jump cannot be followed", j.Name)
					continue
				}
				reached := true
				for _, in := range j.insns {
					if reached = reached || direct[in.Addr]; !reached && slices.Contains(j.targets, in.Addr) {
						reached = true
						explained++
					}
					if !reached && !in.Is(arch.Filler) {
						// Go resumes at a call of deferreturn after a recovered panic.
						if reached = true; j.Traits&target.Go == 0 || in.Flow != arch.Call {
							t.Errorf("%s: nothing leads to %#x", j.Name, in.Addr)
						}
					}
					reached = reached && in.FallsThrough()
				}
			}
			if t.Log(explained, "cases found"); explained < 100 {
				t.Error("that is too few")
			}
		})
	}
}
