package cli_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/ktext/ktext/ftrace/filter"
	"github.com/ktext/ktext/internal/testenv"
	"github.com/ktext/ktext/kprobes/events"
)

// badInputs returns a folder, open to everyone, of files that users may name by mistake.
func badInputs(t *testing.T) string {
	t.Helper()
	if !testenv.AMD64.Native() {
		t.Skip("needs linux/amd64")
	}
	dir := t.TempDir()
	write := func(name, text string, mode os.FileMode) {
		path := filepath.Join(dir, name)
		if err := os.WriteFile(path, []byte(text), mode); err != nil {
			t.Fatal(err)
		}
		if err := os.Chmod(path, mode); err != nil {
			t.Fatal(err)
		}
	}
	write("prog.c", "int parse(void) { return 0; }\nint main(void) { return parse(); }\n", 0o644)
	built, err := os.ReadFile(testenv.AMD64.Build(t, "prog", filepath.Join(dir, "prog.c")))
	if err != nil {
		t.Fatal(err)
	}
	prog := string(built)
	write("prog", prog, 0o755)
	write("plain", prog, 0o644)
	write("setuid", prog, 0o755|os.ModeSetuid)
	write("narrow", prog[:4]+"\x01"+prog[5:], 0o755)
	write("cut", prog[:3000], 0o755)
	write("script", "#!/bin/sh\n", 0o755)
	write("long", strings.Repeat("x", 1<<20), 0o644)
	write("deep", "p parse x="+strings.Repeat("+0(", 100)+"$arg1"+strings.Repeat(")", 100), 0o644)
	write("globs", strings.Repeat("x*\n", filter.MaxGlobs+1), 0o644)
	write("patterns", strings.Repeat("x\n", filter.MaxPatterns+1), 0o644)
	write("wide", "p parse"+strings.Repeat(" $arg1", events.MaxArgs+1), 0o644)
	write("fields", `process.function("parse") $a`+strings.Repeat("->b", 100), 0o644)
	for _, folder := range []string{dir, filepath.Dir(dir)} {
		if err := os.Chmod(folder, 0o755); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func expectOneLine(t *testing.T, cmd *exec.Cmd, dir, want string) {
	t.Helper()
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	if err == nil || strings.Count(string(out), "\n") != 1 || !strings.Contains(string(out), want) {
		t.Errorf("%s: %v, and %q; want one line with %q", cmd.Args[1:], err, out, want)
	}
}

func TestBadInputSaysWhatToDo(t *testing.T) {
	dir := badInputs(t)
	for args, want := range map[string]string{
		"patch prog -o out --nop":                     "compile it with -pg",
		"sites narrow":                                "only 64-bit",
		"sites script":                                "name its interpreter",
		"sites missing":                               "check the path",
		"sites .":                                     "name a program",
		"report .":                                    "name a file, not a folder",
		"trace -o t -- ./narrow":                      "build it for 64 bits\n",
		"trace -o t -- ./script":                      "name its interpreter",
		"trace -o t -- ./cut":                         "see that it runs untraced",
		"trace -o t -- ./plain":                       "chmod +x",
		"trace -o t -- ./missing":                     "check the path",
		"trace -o t -- prog":                          "write ./prog",
		"trace -o t -f prase -- ./prog":               "did you mean parse",
		"probe --redirect prase=main -- ./prog":       "did you mean parse",
		"trace -o . -- ./prog":                        "name a file, not a folder",
		"trace -o missing/t -- ./prog":                "check the path",
		"trace -o plain -- ./prog":                    "name another file",
		"probe --redirect parse=main -o plain ./prog": "name another file",
		"trace -o t --filter-file long -- ./prog":     "one entry on each line",
		"probe --event-file deep -- ./prog":           "16",
		"probe --event-file fields -- ./prog":         "16",
		"probe --event-file wide -- ./prog":           "at most 128",
		"sites prog --filter-file globs":              "more than 4096 patterns",
		"sites prog --filter-file patterns":           "more than 1048576 entries",
		"sites prog --filter-file prog":               "save it as UTF-8",
	} {
		expectOneLine(t, command(t, strings.Fields(args)...), dir, want)
	}
}

func TestLackOfPrivilegeSaysWhatToDo(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("needs root, to run as another user")
	}
	dir, roots := badInputs(t), exec.CommandContext(t.Context(), testenv.Tool(t, "sleep", "coreutils"), "600")
	if err := roots.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = roots.Wait() }) // the context has killed it
	for args, want := range map[string]string{
		"trace -o t -- ./setuid":                        "trace it as root",
		"trace -o t -- ./prog":                          "name another file",
		fmt.Sprint("trace -o t -p ", roots.Process.Pid): "as root",
	} {
		const nobody = 65534
		cmd := command(t, strings.Fields(args)...)
		cmd.Path = "/proc/self/exe" // the folder of the test binary is closed to others
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
		expectOneLine(t, cmd, dir, want)
	}
}
