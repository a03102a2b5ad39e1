//go:build linux && amd64

package main

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"

	"github.com/ktext/ktext/internal/testenv"
)

//go:embed programs
var programs embed.FS

// unpack writes the sources of the workloads, and builds the command.
func (b *bench) unpack() {
	check(os.CopyFS(b.dir, must(fs.Sub(programs, "programs"))))
	var list []byte
	for n := range b.functions() {
		list = fmt.Appendf(list, "FUNCTION(%d)\n", n)
	}
	check(os.WriteFile(b.path("list.h"), list, 0o600))
	output(exec.Command("go", "build", "-o", b.path("ktext"), "github.com/ktext/ktext/cmd/ktext"))
}

func (b *bench) path(name string) string { return filepath.Join(b.dir, name) }

// functions is how many many.c has.
func (b *bench) functions() int { return b.size(50_000) }

// build returns a program, which is cached since the large ones take a while.
func (b *bench) build(compiler string, args ...string) string {
	hash := sha256.New()
	fmt.Fprint(hash, compiler, args, b.functions())
	for _, name := range must(fs.Glob(programs, "programs/*")) {
		hash.Write(must(programs.ReadFile(name)))
	}
	dir := b.dir
	if cache, err := os.UserCacheDir(); err == nil && !b.quick {
		dir = filepath.Join(cache, "ktext-bench")
	}
	program := filepath.Join(dir, fmt.Sprintf("%x", hash.Sum(nil)[:6]))
	if _, err := os.Stat(program); err != nil {
		check(os.MkdirAll(dir, 0o700))
		output(b.tool(compiler, append([]string{"-O2", "-o", program + ".new"}, args...)...))
		check(os.Rename(program+".new", program))
	}
	return program
}

func (b *bench) buildXRay(source string) string {
	return b.build("clang++", "-fxray-instrument", "-fxray-instruction-threshold=1", "-x", "c", source, "-x", "c++", "xray.cc")
}

// withXRay returns a command for such a program, in which XRay is on.
func (b *bench) withXRay(program string, args ...string) *exec.Cmd {
	cmd := b.command(program, args...)
	cmd.Env = append(os.Environ(), "XRAY_ON=1")
	return cmd
}

func (b *bench) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir = b.dir
	return cmd
}

func (b *bench) ktext(args ...string) *exec.Cmd { return b.command(b.path("ktext"), args...) }

func (b *bench) tool(name string, args ...string) *exec.Cmd {
	pkg, ok := map[string]string{"clang++": "clang", "nm": "binutils"}[name]
	if !ok {
		pkg = name
	}
	return b.command(testenv.Tool(b, name, pkg), args...)
}

// output runs a command that must succeed, and returns all that it printed.
func output(cmd *exec.Cmd) []byte {
	out, err := cmd.CombinedOutput()
	if err != nil {
		check(fmt.Errorf("%s: %w: %s", filepath.Base(cmd.Path), err, out))
	}
	return out
}

// number returns the number that follows a pattern in a program's output.
func number(out []byte, pattern string) float64 {
	found := regexp.MustCompile(`(?m)` + pattern + `([0-9.]+)`).FindSubmatch(out)
	if found == nil {
		check(fmt.Errorf("no %s in: %s", pattern, out))
	}
	return must(strconv.ParseFloat(string(found[1]), 64))
}

// ownTime returns the time that a workload reports, which leaves out the start
// and end of its tracer.
func ownTime(cmd *exec.Cmd) float64 { return number(output(cmd), "ns=") }

// wallTime returns the time of a whole command, whose output is dropped.
func wallTime(cmd *exec.Cmd) float64 {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	return timed(func() {
		if err := cmd.Run(); err != nil {
			check(fmt.Errorf("%s: %w: %s", filepath.Base(cmd.Path), err, &stderr))
		}
	})
}

// peak returns the most memory that a command had resident, mapped files included.
func (b *bench) peak(cmd *exec.Cmd) float64 {
	return number(output(b.command(b.build("gcc", "peak.c"), cmd.Args...)), "bytes=")
}

func (b *bench) floor(name, what string) *figure {
	return measure(name, func() float64 { return ownTime(b.command(b.build("gcc", "-pthread", "floor.c"), what)) })
}

// hot returns the command line for some calls of leaf.
func (b *bench) hot(calls int, flags ...string) []string {
	return []string{b.build("gcc", append(flags, "hot.c")...), strconv.Itoa(calls)}
}

// hotFrom is hot for a leaf that starts with some assembly, such as pushFirst.
func (b *bench) hotFrom(calls int, first string) []string {
	return b.hot(calls, fmt.Sprintf("-DFIRST=%q", first), "-fcf-protection=none")
}

const pushFirst = "push %%rbx; pop %%rbx"

// untraced measures a workload by itself.
func (b *bench) untraced(workload []string) *figure {
	return measure("untraced", func() float64 { return ownTime(b.command(workload[0], workload[1:]...)) })
}
