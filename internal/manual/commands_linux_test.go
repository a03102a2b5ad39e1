package manual

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/ktext/ktext/cli"
	"github.com/ktext/ktext/internal/testenv"
)

// TestMain makes the test binary act as the command when it has that name.
func TestMain(m *testing.M) {
	if filepath.Base(os.Args[0]) == "ktext" {
		os.Exit(cli.Main())
	}
	m.Run()
}

var (
	// commandLine leaves out what a command's output is handed on to.
	commandLine = regexp.MustCompile(`(?m)^(?: *|\$ )(ktext .*?)(?: (?:\||&&) (?:less|go tool).*)?$`)
	// elsewhere matches a process, stub or kernel that only the reader has.
	elsewhere  = regexp.MustCompile(` -p \d+| --gdb \S+`)
	kernelFile = regexp.MustCompile(` (--image \S+|vmlinu[xz]|\S+\.ko\S*)`)
)

// commandsOf returns the commands in the code blocks of a page.
func commandsOf(p page) (commands []string) {
	code := regexp.MustCompile(`(?m)^    .*\n`).FindAllString(p.prose(), -1)
	for _, block := range fenced.FindAllStringSubmatch(p.text, -1) {
		if block[1] != "text" {
			code = append(code, block[2])
		}
	}
	for _, line := range commandLine.FindAllStringSubmatch(strings.Join(code, ""), -1) {
		commands = append(commands, line[1])
	}
	return commands
}

// helpPages returns the examples of each command's help.
func helpPages(t *testing.T) (all []page) {
	for _, name := range []string{"", "trace", "report", "probe", "sites", "patch"} {
		var help strings.Builder
		status := cli.Run(t.Context(), strings.Fields(name+" --help"), &help, &help)
		_, examples, found := strings.Cut(help.String(), "\nExamples:\n")
		if status != 0 || !found {
			t.Fatalf("ktext %s --help has no examples:\n%s", name, &help)
		}
		all = append(all, page{"help " + name, "```sh\n" + examples + "```\n"})
	}
	return all
}

// The commands of each page run in order. One that needs a kernel or another's
// process is given a missing file, so it must get as far as opening that.
func TestCommandsRun(t *testing.T) {
	if !testenv.AMD64.Native() {
		t.Skip("needs linux/amd64")
	}
	shell := testenv.Tool(t, "sh", "dash")
	for _, tool := range [][2]string{{"ls", "coreutils"}, {"cat", "coreutils"}, {"sqlite3", "sqlite3"}} {
		testenv.Tool(t, tool[0], tool[1])
	}
	dir := filepath.Dir(testenv.AMD64.Build(t, "prog", "-g", "-fpatchable-function-entry=5", "testdata/prog.c"))
	self, err := os.Executable()
	if err == nil {
		err = os.Symlink(self, filepath.Join(dir, "ktext"))
	}
	if err != nil {
		t.Fatal(err)
	}
	ran := 0
	for _, p := range append(pages(t), helpPages(t)...) {
		for _, command := range commandsOf(p) {
			line := kernelFile.ReplaceAllString(command, " absent")
			if elsewhere.MatchString(command) {
				line = elsewhere.ReplaceAllString(kernelFile.ReplaceAllString(command, ""), " --gdb ./absent --image absent")
			}
			cmd := exec.CommandContext(t.Context(), shell, "-c", line)
			cmd.Dir, cmd.Env = dir, append(os.Environ(), "PATH="+dir+":"+os.Getenv("PATH"))
			out, err := cmd.CombinedOutput()
			if line == command && err != nil || line != command && !strings.Contains(string(out), "open absent: no such file") {
				t.Errorf("%s: %s: %v\n%.1000s", p.name(), command, err, out)
			}
			ran++
		}
	}
	if ran < 30 {
		t.Errorf("only %d commands were found", ran)
	}
}
