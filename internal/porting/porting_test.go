//go:build linux

package porting

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/ktext/ktext/internal/testenv"
)

const (
	root    = "../.."
	example = root + "/arch/riscv64"
	ktext   = "github.com/ktext/ktext"
)

var (
	codeBlock = regexp.MustCompile("(?s)```go\n(.*?)```")
	wholeFile = regexp.MustCompile(`^// (\S+\.go)\n`)
	levelRow  = regexp.MustCompile("(?m)^\\| \\d \\| `(arch\\.\\w+)` .*\\| (`.*`) \\|$")
)

// guide is what the page says.
type guide struct {
	files  map[string]string
	quotes []string
	levels []level
}

type level struct {
	iface string
	files []string
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func readGuide(t *testing.T) guide {
	page, g := read(t, root+"/docs/porting.md"), guide{files: map[string]string{}}
	for _, block := range codeBlock.FindAllStringSubmatch(page, -1) {
		if name := wholeFile.FindStringSubmatch(block[1]); name != nil {
			g.files[name[1]] = block[1]
		} else {
			g.quotes = append(g.quotes, block[1])
		}
	}
	for _, row := range levelRow.FindAllStringSubmatch(page, -1) {
		g.levels = append(g.levels, level{row[1], strings.Split(strings.ReplaceAll(row[2], "`", ""), ", ")})
	}
	if len(g.levels) != 3 || len(g.quotes) == 0 {
		t.Fatalf("the page has %d levels and %d quotes", len(g.levels), len(g.quotes))
	}
	return g
}

func TestGuideQuotesTheExample(t *testing.T) {
	g := readGuide(t)
	var listed []string
	var source strings.Builder
	for _, l := range g.levels {
		for _, name := range l.files {
			listed = append(listed, filepath.Join(example, name))
			source.WriteString(read(t, filepath.Join(example, name)))
		}
	}
	for _, quote := range g.quotes {
		if !strings.Contains(source.String(), quote) {
			t.Errorf("the example no longer has:\n%s", quote)
		}
	}
	paths, _ := filepath.Glob(example + "/*.go")
	for _, path := range paths {
		if !strings.HasSuffix(path, "_test.go") && !slices.Contains(listed, path) {
			t.Errorf("%s belongs to no level", path)
		}
	}
}

// module is a porter's. Go lets it import none of our internal packages.
type module struct {
	t   *testing.T
	dir string
	env []string
}

func newModule(t *testing.T) *module {
	m := &module{t, t.TempDir(), append(os.Environ(), "GOPROXY=off", "GOWORK=off", "GOFLAGS=-mod=mod")}
	ours, err := filepath.Abs(root)
	if err != nil {
		t.Fatal(err)
	}
	// With our requirements and sums, the module cache is all that it needs.
	m.write("go.mod", strings.Replace(read(t, root+"/go.mod"), ktext, "example.com/port", 1)+
		fmt.Sprintf("\nrequire %s v0.0.0\nreplace %[1]s => %q\n", ktext, ours))
	m.write("go.sum", read(t, root+"/go.sum"))
	return m
}

func (m *module) write(name, text string) {
	path := filepath.Join(m.dir, name)
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		m.t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		m.t.Fatal(err)
	}
}

func (m *module) run(name string, args ...string) string {
	m.t.Helper()
	cmd := exec.CommandContext(m.t.Context(), name, args...)
	cmd.Dir, cmd.Env = m.dir, m.env
	return testenv.Output(m.t, cmd)
}

func TestPortInAnotherModule(t *testing.T) {
	goTool, qemu := testenv.Tool(t, "go", "golang"), testenv.Tool(t, "qemu-riscv64", "qemu-user")
	g, m := readGuide(t), newModule(t)
	program := testenv.RISCV64.Build(t, "work", "-O1", "-fpatchable-function-entry=4",
		root+"/target/image/testdata/work.c", root+"/target/image/testdata/hook.c")
	m.env = append(m.env, "PROGRAM="+program)
	for name, text := range g.files {
		m.write(name, text)
	}

	tests := []string{"TestRules", "FuzzSites", "FuzzBatches", "TestMainCallsATracer"}
	for i, l := range g.levels {
		for _, name := range l.files {
			m.write("riscv64/"+name, read(t, filepath.Join(example, name)))
		}
		m.write("level.go", fmt.Sprintf("package port\nimport (%q; %q)\nvar _ %s = riscv64.Backend{}\n", ktext+"/arch", "example.com/port/riscv64", l.iface))
		// At the last level, exectest takes long and has its own test of the example.
		run := tests
		if i == 1 || i == 2 && testenv.Full() {
			run = append(run, "TestRuns")
		}
		out := m.run(goTool, "test", "-v", "-vet=off", "-run", strings.Join(run, "|"), ".")
		for _, name := range run {
			if !strings.Contains(out, "--- PASS: "+name+" ") {
				t.Errorf("at level %d, %s has not passed:\n%s", i+1, name, out)
			}
		}
		if i > 0 {
			continue
		}
		m.run(goTool, "build", "-buildvcs=false", "-o", "own", "./ktext")
		m.run("./own", "patch", program, "--nop", "-o", "off")
		if sites := m.run("./own", "sites", "off", "-f", "main"); !strings.Contains(sites, "main") || !strings.Contains(sites, "off") {
			t.Errorf("the port's own command lists:\n%s", sites)
		}
		if got, want := m.run(qemu, "-L", testenv.RISCV64.Root(), "off"), m.run(qemu, "-L", testenv.RISCV64.Root(), program); got != want {
			t.Errorf("the patched program prints %q, want %q", got, want)
		}
	}
}
