package cli_test

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/ktext/ktext/cli"
)

// asCommand makes the test binary act as ktext, for tests that signal it or that
// have a program share its streams.
const asCommand = "KTEXT_TEST_AS_COMMAND"

func TestMain(m *testing.M) {
	if os.Getenv(asCommand) != "" {
		os.Exit(cli.Main())
	}
	m.Run()
}

func command(t *testing.T, args ...string) *exec.Cmd {
	t.Helper()
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	cmd := exec.CommandContext(t.Context(), self, args...)
	cmd.Env = append(os.Environ(), asCommand+"=1")
	return cmd
}

type outcome struct {
	stdout, stderr string
	status         int
}

// outcomeOf runs a command in a folder of its own.
func outcomeOf(t *testing.T, cmd *exec.Cmd) outcome {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr, cmd.Dir = &stdout, &stderr, t.TempDir()
	if err := cmd.Run(); err != nil && !errors.As(err, new(*exec.ExitError)) {
		t.Fatal(err)
	}
	return outcome{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

func TestHelpVersionAndCompletion(t *testing.T) {
	for args, want := range map[string]string{
		"": "Examples:", "--help": "Examples:", "help trace": "Examples:", "--version": "ktext version",
		"completion bash": "complete ", "completion zsh": "compdef", "completion fish": "complete ",
		"__complete tr": "trace\t", "__complete trace --mode c": "count\n",
	} {
		if got := outcomeOf(t, command(t, strings.Fields(args)...)); got.status != 0 || !strings.Contains(got.stdout, want) {
			t.Errorf("%s: %+v", args, got)
		}
	}
}

func TestMistakesGetOneLine(t *testing.T) {
	for args, want := range map[string]string{
		"trcae":           "did you mean trace",
		"trace -- true":   "with -o FILE; see",
		"trace true -o t": "before true, which gets all",
		"probe true -e x": "before true, which gets all",
		"trace -o - true": "a file or a named pipe",
		"trace -o t --filter-file " + os.DevNull + " true": "the list is empty",
		"report -":                         "record one with",
		"trace -o t":                       "name one target",
		"trace -o t -p 1 -- true":          "name one target",
		"trace -o t -p 0":                  "positive",
		"trace -o t --gdb stub":            "go together",
		"trace -o t --mode fast -- true":   "choose from graph, entry, count, stack",
		"trace -o t --filter-file no true": "--filter-file",
		"report":                           "one FILE",
		"report missing":                   "missing",
		"report " + os.DevNull:             "record one with",
	} {
		got := outcomeOf(t, command(t, strings.Fields(args)...))
		if got.status == 0 || got.stdout != "" || strings.Count(got.stderr, "\n") != 1 || !strings.Contains(got.stderr, want) {
			t.Errorf("%s: %+v", args, got)
		}
	}
}
