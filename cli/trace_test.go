//go:build linux && (amd64 || arm64 || ppc64le)

package cli_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/ktext/ktext/internal/testenv"
)

var native = map[string]testenv.Toolchain{"amd64": testenv.AMD64, "arm64": testenv.ARM64, "ppc64le": testenv.PPC64LE}[runtime.GOARCH]

func traceInput(t *testing.T, name string) string {
	t.Helper()
	path, err := filepath.Abs("testdata/trace/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return path
}

func buildTraced(t *testing.T, source string, flags ...string) string {
	t.Helper()
	return native.Build(t, "prog", append(flags, "-O2", "-pthread", traceInput(t, source))...)
}

// record runs ktext trace, and returns the trace's path.
func record(t *testing.T, args ...string) (string, outcome) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "t.ktext")
	return path, outcomeOf(t, command(t, append([]string{"trace", "-o", path}, args...)...))
}

type row struct {
	Function  string
	Calls     uint64
	Total     int `json:"total_ns"`
	Self      int `json:"self_ns"`
	Estimated int `json:"estimated_calls"`
}

// summary returns the rows of a trace by name, and what report had to say.
func summary(t *testing.T, path string) (map[string]row, string) {
	t.Helper()
	got := outcomeOf(t, command(t, "report", path, "--format", "json"))
	if got.status != 0 {
		t.Fatalf("report: %+v", got)
	}
	rows := map[string]row{}
	for line := range strings.Lines(got.stdout) {
		var r row
		if err := json.Unmarshal([]byte(line), &r); err != nil {
			t.Fatal(err)
		}
		rows[r.Function] = r
	}
	return rows, got.stderr
}

// graph returns the calls of a trace on one line, with ~ for an estimate.
func graph(t *testing.T, path string) string {
	t.Helper()
	var calls strings.Builder
	for line := range strings.Lines(outcomeOf(t, command(t, "report", path, "--format", "text")).stdout) {
		times, call, _ := strings.Cut(line, "|")
		call, _, _ = strings.Cut(call, "//")
		if strings.Contains(times, "~") {
			call += "~"
		}
		calls.WriteString(strings.Join(strings.Fields(call), ""))
	}
	return strings.TrimPrefix(calls.String(), "function")
}

func TestTraceCountsExactly(t *testing.T) {
	forms := []string{"gcc", "gcc -static", "gcc -pg", "gcc -fpatchable-function-entry=5"}
	if runtime.GOARCH == "amd64" {
		forms = append(forms, "gcc -pg -fno-pie -no-pie", "gcc -pg -mfentry", "gcc -pg -mfentry -fno-pie -no-pie",
			"gcc -pg -mfentry -mnop-mcount -mrecord-mcount -fno-pie -no-pie", "gcc -pg -mfentry -fcf-protection",
			"gcc -fpatchable-function-entry=5 -fcf-protection", "clang -pg", "clang -pg -mfentry", "clang -fpatchable-function-entry=5")
	}
	for _, form := range forms {
		t.Run(form, func(t *testing.T) {
			words, program := strings.Fields(form), filepath.Join(t.TempDir(), "leaf")
			testenv.Output(t, exec.Command(testenv.Tool(t, words[0], words[0]), append(words[1:], "-O2", "-pthread", "-o", program, traceInput(t, "leaf.c"))...))
			for _, c := range []struct {
				mode    string
				threads int
			}{{"entry", 1}, {"entry", 8}, {"count", 8}, {"graph", 8}} {
				const calls = 100_000
				path, got := record(t, "--mode", c.mode, "-f", "leaf", "--", program, fmt.Sprint(calls), fmt.Sprint(c.threads))
				rows, said := summary(t, path)
				if leaf := rows["leaf"]; got.stdout != "right\n" || got.status != 0 || said != "" || len(rows) != 1 || int(leaf.Calls) != calls*c.threads || leaf.Estimated != 0 {
					t.Errorf("%v: %+v, %v, %s", c, got, rows, said)
				}
				if info, err := os.Stat(path); err != nil || info.Mode().Perm() != 0o600 || info.Size() > int64(4*calls*c.threads*(1+strings.Count(c.mode, "graph"))) {
					t.Errorf("%v: the file is %+v, %v", c, info, err)
				}
			}
		})
	}
}

func TestTraceOfCallsThatEndOddly(t *testing.T) {
	program := buildTraced(t, "ends.c")
	plugin := native.Build(t, "libplugin.so", "-O2", "-shared", "-fPIC", "../ftrace/testdata/plugin.c")
	path, got := record(t, "-f", "!_*:mod:prog", "-f", "plugged:mod:libplugin", "--", program, plugin)
	if got.status != 0 {
		t.Fatalf("%+v", got)
	}
	calls := graph(t, path)
	for _, want := range []string{
		"tail_calls{first{second{leaf;}}}",
		"long_jump{middle{jumper;~}~leaf;}",
		"swap_stacks{resume{coroutine{leaf;}~}resume{leaf;}}",
		"other_stack{handler{leaf;}}",
		"thread{quit;~}~", "forked;", "execed;", "plugged;",
	} {
		if !strings.Contains(calls, want) {
			t.Errorf("no %s in %s", want, calls)
		}
	}
	// The program's own reading bounds ours, however late the sleep ends.
	rows, _ := summary(t, path)
	own, _ := strconv.Atoi(strings.TrimSpace(got.stdout))
	if nap := rows["nap"]; nap.Estimated != 0 || nap.Total < 10e6*0.99 || nap.Total > own*101/100 {
		t.Errorf("nap is %+v, and took %d ns by the program's clock", nap, own)
	}

	for options, want := range map[string]string{
		"--under tail_calls --depth 2":                   "tail_calls{first;}",
		"--under long_jump --under nap -f leaf":          "long_jump{leaf;}nap;",
		"--under nap --under frame --min-duration 9.9ms": "nap;",
	} {
		path, _ := record(t, append(strings.Fields(options), "--", program, plugin)...)
		// On a loaded machine any call may last long.
		if got := graph(t, path); got != want && (!strings.HasSuffix(got, want) || strings.Count(got, "frame") > 20) {
			t.Errorf("%s: got %s, want %s", options, got, want)
		}
	}

	path, _ = record(t, "--mode", "stack", "-f", "frame", "-f", "main", "--", program, plugin)
	stack := outcomeOf(t, command(t, "report", path)).stdout
	if len(regexp.MustCompile(` 10[0-9]{2}  frame\n`).FindAllString(stack, -1)) != 20 || !strings.HasSuffix(stack, "main\n") {
		t.Error(stack)
	}
}

func TestTraceRealPrograms(t *testing.T) {
	python := func(t *testing.T) []string {
		return []string{testenv.File(t, "/usr/bin/python3", "python3"), traceInput(t, "work.py")}
	}
	for _, c := range []struct {
		name    string
		flags   []string
		called  string // one function that the workload is sure to call
		command func(t *testing.T) []string
	}{
		{"sqlite", []string{"-f", "*:mod:libsqlite3"}, "sqlite3_step", func(t *testing.T) []string {
			return []string{testenv.Tool(t, "sqlite3", "sqlite3"), ":memory:", ".read " + traceInput(t, "work.sql")}
		}},
		{"python", nil, "PyDict_New", python},
		{"python with traps", []string{"--allow-traps"}, "PyDict_New", python},
		{"c++", nil, "app::descend(int, int)", func(t *testing.T) []string { return []string{buildTraced(t, "throw.cc")} }},
		{"rust", nil, "work::check", func(t *testing.T) []string {
			program := filepath.Join(t.TempDir(), "work")
			testenv.Output(t, exec.Command(testenv.Tool(t, "rustc", "rustc"), "-O", "-o", program, traceInput(t, "work.rs")))
			return []string{program}
		}},
		{"gofmt", nil, "go/parser.(*parser).parseFile", func(t *testing.T) []string {
			return []string{testenv.Tool(t, "gofmt", "golang-go"), traceInput(t, "../../../ftrace")}
		}},
	} {
		t.Run(c.name, func(t *testing.T) {
			args := c.command(t)
			want := outcomeOf(t, exec.Command(args[0], args[1:]...))
			path, got := record(t, slices.Concat(c.flags, []string{"--"}, args)...)
			if got.stdout != want.stdout || got.status != want.status || want.stdout == "" {
				t.Fatalf("traced: %.500v\nuntraced: %.500v", got, want)
			}
			var traced, untraced, unhooked int
			if n, _ := fmt.Sscanf(got.stderr, "ktext: functions: %d traced, %d could not be, %d", &traced, &untraced, &unhooked); n < 2 || strings.Count(got.stderr, "\n") != 1 {
				t.Fatal(got.stderr)
			}
			t.Log(got.stderr)
			if untraced > traced/50 || slices.Contains(c.flags, "--allow-traps") && untraced > traced/1000 || 100*(untraced+unhooked) > 3*traced {
				t.Error(got.stderr)
			}
			if rows, said := summary(t, path); said != "" || rows[c.called].Calls == 0 || c.name == "gofmt" && rows[c.called].Estimated > 0 {
				t.Errorf("%s is %+v: %s", c.called, rows[c.called], said)
			}
		})
	}
}

func TestTraceThatCannotStartCostsNothing(t *testing.T) {
	program, path := buildTraced(t, "leaf.c"), filepath.Join(t.TempDir(), "t.ktext")
	if err := os.WriteFile(path, []byte("an earlier trace"), 0o600); err != nil {
		t.Fatal(err)
	}
	for options, want := range map[string]string{
		"-f leef":                "did you mean leaf",
		"-f leaf -f !leaf":       "widen the filter",
		"--mode count --depth 2": "need mode graph",
		"-o " + program:          "is a program",
		"-o /no/such/t.ktext":    "/no/such/t.ktext",
	} {
		got := outcomeOf(t, command(t, slices.Concat([]string{"trace", "-o", path}, strings.Fields(options), []string{program, "1", "1"})...))
		if got.status != 1 || got.stdout != "" || strings.Count(got.stderr, "\n") != 1 || !strings.Contains(got.stderr, want) {
			t.Errorf("%s: %+v", options, got)
		}
	}
	kept, _ := os.ReadFile(path)
	if files, _ := os.ReadDir(filepath.Dir(path)); string(kept) != "an earlier trace" || len(files) != 1 {
		t.Errorf("left %q among %v", kept, files)
	}
}
