//go:build linux && (amd64 || arm64 || ppc64le)

package suite

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ktext/ktext/internal/testenv"
)

// builtEnv names a folder that has all the programs, where there is no compiler.
const builtEnv = "KTEXT_SUITE_BUILT"

func inGuest() bool { return os.Getenv(builtEnv) != "" }

// builtDir has a folder of programs for each architecture.
var builtDir string

func TestMain(m *testing.M) {
	if path := os.Getenv(tracerEnv); path != "" {
		traceUntilKilled(path)
	}
	if builtDir = os.Getenv(builtEnv); !inGuest() {
		builtDir = get(os.MkdirTemp("", "suite"))
		defer os.RemoveAll(builtDir)
	}
	m.Run()
}

const (
	sources = "main.c place.c hook.c sigtrap.c returns.c process.c $ISA.S -pthread"
	dynamic = " load.c work.c -Wl,-rpath,$ORIGIN"
)

// recipes has the compiler's arguments for each C or C++ file that tests run.
var recipes = map[string]string{
	"hard":   sources + dynamic,
	"static": sources + " -static $HARDEN",
	"sited":  sources + " $SITES",
	"throws": "-fnon-call-exceptions -pthread -x c main.c -x none throws.cc -lstdc++",
	// With no start files all its code is marked for BTI, which is then enforced.
	"libplug.so": "plug.c -shared -fPIC -nostartfiles -Wl,--version-script=plug.map $HARDEN",
}

// dialects has what the recipes leave to each architecture.
var dialects = map[string]*strings.Replacer{
	"amd64":   strings.NewReplacer("$ISA", "amd64", "$HARDEN", "-fcf-protection=full", "$SITES", "-fpatchable-function-entry=5"),
	"arm64":   strings.NewReplacer("$ISA", "arm64", "$HARDEN", "-mbranch-protection=standard", "$SITES", "-fpatchable-function-entry=2"),
	"ppc64le": strings.NewReplacer("$ISA", "ppc64", "$HARDEN", "", "$SITES", "-pg"),
	"ppc64":   strings.NewReplacer("$ISA", "ppc64", "$HARDEN", "", "$SITES", "-pg"),
}

// others are the files that are not made by a recipe.
var others = []string{"gopher", "stripped", "stripped.debug"}

// build returns the path of a program or library, which is built once.
func build(t *testing.T, c testenv.Toolchain, name string) string {
	t.Helper()
	path := filepath.Join(builtDir, c.Arch, name)
	if _, err := os.Stat(path); err == nil {
		return path
	}
	sure(os.MkdirAll(filepath.Dir(path), 0o755))
	var cmd *exec.Cmd
	switch name {
	case "gopher":
		cmd = goTool(t, c, "build", "-o", path, "./gopher")
	case "stripped.debug":
		cmd = exec.Command(c.Tool(t, "objcopy"), "--only-keep-debug", build(t, c, "hard"), path)
	case "stripped":
		cmd = exec.Command(c.Tool(t, "objcopy"), "--strip-all", "--add-gnu-debuglink", build(t, c, "stripped.debug"), build(t, c, "hard"), path)
	default:
		compiler := "gcc"
		if strings.Contains(recipes[name], ".cc") {
			compiler = "g++"
		}
		cmd = exec.Command(c.Tool(t, compiler), append(strings.Fields(dialects[c.Arch].Replace(recipes[name])), "-O2", "-fno-builtin-strcmp", "-o", path)...)
	}
	cmd.Dir = "testdata"
	testenv.Output(t, cmd)
	return path
}

func goTool(t *testing.T, c testenv.Toolchain, args ...string) *exec.Cmd {
	cmd := exec.Command(testenv.Tool(t, "go", "golang"), args...)
	cmd.Env = append(os.Environ(), "GOARCH="+c.Arch, "CGO_ENABLED=0")
	return cmd
}

func get[T any](v T, err error) T {
	sure(err)
	return v
}

func sure(err error) {
	if err != nil {
		panic(err)
	}
}
