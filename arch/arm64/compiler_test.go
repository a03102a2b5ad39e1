package arm64_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/arch/arm64"
	"github.com/ktext/ktext/internal/testenv"
	"github.com/ktext/ktext/target/image"
)

// TestCompilers finds the sites that gcc and clang leave, makes them call a C
// function through the wrapper, and runs the program.
func TestCompilers(t *testing.T) {
	const protect = " -mbranch-protection=standard"
	for _, compiler := range []string{"gcc", "clang"} {
		for flags, form := range map[string]string{
			"-fpatchable-function-entry=2":             "patchable",
			"-fpatchable-function-entry=2" + protect:   "patchable",
			"-fpatchable-function-entry=4,2":           "patchable-ops",
			"-fpatchable-function-entry=4,2" + protect: "patchable-ops-bti",
			"-pg":           "mcount",
			"-pg" + protect: "mcount",
		} {
			t.Run(compiler+" "+flags, func(t *testing.T) {
				program := build(t, compiler, strings.Fields(flags))
				traceAll(t, program, form)
				if got := testenv.Output(t, testenv.ARM64.Command(t, program)); got != "3\n" {
					t.Errorf("the tracer saw %q good calls, want 3", got)
				}
			})
		}
	}
}

func build(t *testing.T, compiler string, flags []string) string {
	object := filepath.Join(t.TempDir(), "sites.o")
	flags = append(flags, "-O2", "-c", "-o", object, "testdata/sites.c")
	if compiler == "clang" {
		compiler, flags = testenv.Tool(t, "clang", "clang"), append(flags, "--target="+testenv.ARM64.Triple)
	} else {
		compiler = testenv.ARM64.Tool(t, "gcc")
	}
	testenv.Output(t, exec.CommandContext(t.Context(), compiler, flags...))
	return testenv.ARM64.Build(t, "sites", object)
}

// traceAll rewrites the program in place, using nothing but the backend.
func traceAll(t *testing.T, program, form string) {
	var b arm64.Backend
	data, err := os.ReadFile(program)
	if err != nil {
		t.Fatal(err)
	}
	f, err := image.FromBytes(append([]byte(nil), data...), "sites", b)
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	section := f.Section(".text")
	text := arch.Code{Addr: section.Addr, Bytes: data[section.Offset:][:section.Size]}
	room, tracer := f.Lookup("room")[0].Addr, f.Lookup("tracer")[0].Addr

	sites, err := f.Sites()
	if err != nil || len(sites) != 4 {
		t.Fatalf("found %d sites, want 4: %v", len(sites), err)
	}
	for _, s := range sites {
		name, state := f.FuncAt(s.Addr).Name, arch.State{Kind: arch.Off, Ops: 0x1234}
		if s.State.Kind != arch.Compiled {
			t.Errorf("%s is %v", name, s.State.Kind)
		}
		if !strings.HasPrefix(name, "traced_static") {
			if s.Form.Name != form {
				t.Errorf("%s has the form %s, want %s", name, s.Form.Name, form)
			}
			wrapper, err := b.AppendWrapper(nil, room, s.Form, 0, arch.Callee{Addr: tracer})
			if err != nil {
				t.Fatal(err)
			}
			copy(text.From(room), wrapper)
			state.Kind, state.Target = arch.Calling, room
		}
		if err := b.Encode(text.At(s.Window().Start, s.Form.Size), s.Site, state); err != nil {
			t.Fatal(err)
		}
	}
	if err := os.WriteFile(program, data, 0o700); err != nil {
		t.Fatal(err)
	}
}
