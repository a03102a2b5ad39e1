package main

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ktext/ktext/internal/testenv"
)

const (
	module  = "github.com/ktext/ktext"
	version = "v0.99.1"
)

const importer = `package main

import (
	"fmt"

	"` + module + `/arch/x86"
	"` + module + `/ftrace"
	"` + module + `/kprobes"
	"` + module + `/patch"
)

var _, _, _ = ftrace.Trace, kprobes.New, patch.New

func main() { fmt.Println(x86.Backend{}.Info().Name) }
`

// newcomer has never seen the checkout. Our module comes to them from a git
// repository, and every other from this machine's module cache.
type newcomer struct {
	*testing.T
	env []string
}

func (n newcomer) run(dir, program string, args ...string) string {
	n.Helper()
	cmd := exec.CommandContext(n.Context(), program, args...)
	cmd.Dir, cmd.Env = dir, n.env
	return testenv.Output(n, cmd)
}

func (n newcomer) write(path, text string) {
	n.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		n.Fatal(err)
	}
}

func newNewcomer(t *testing.T) newcomer {
	t.Helper()
	git, home := testenv.Tool(t, "git", "git"), t.TempDir()
	n := newcomer{t, os.Environ()}
	cache := strings.TrimSpace(n.run(".", testenv.Tool(t, "go", "golang"), "env", "GOMODCACHE"))
	repo, config := filepath.Join(home, "ktext.git"), filepath.Join(home, "gitconfig")
	n.write(config, "[user]\nname = test\nemail = test@example.invalid\n"+
		"[url \"file://"+repo+"\"]\ninsteadOf = https://"+module+"\n")
	n.env = append(n.env,
		"GIT_CONFIG_GLOBAL="+config, "GIT_CONFIG_NOSYSTEM=1", "GIT_ALLOW_PROTOCOL=file",
		"GOPROXY=file://"+cache+"/cache/download", "GONOPROXY="+module, "GOSUMDB=off", "GOWORK=off",
		"GOMODCACHE="+filepath.Join(home, "mod"), "GOFLAGS=-modcacherw -buildvcs=false")
	n.run(home, git, "init", "-q", "--bare", repo)
	for _, args := range [][]string{{"add", "-A"}, {"commit", "-qm", "Release"}, {"tag", version}} {
		n.run("../..", git, append([]string{"--git-dir", repo, "--work-tree", "."}, args...)...)
	}
	return n
}

func TestInstallAndImportFromGit(t *testing.T) {
	if !testenv.AMD64.Native() {
		t.Skip("needs linux/amd64")
	}
	n, bin, work := newNewcomer(t), t.TempDir(), t.TempDir()
	n.env = append(n.env, "GOBIN="+bin)

	n.write(filepath.Join(work, "main.go"), importer)
	n.run(work, "go", "mod", "init", "example.invalid/importer")
	n.run(work, "go", "get", module+"/...@latest")
	n.run(work, "go", "build", "-o", "importer")
	if got := n.run(work, "./importer"); got != "amd64\n" {
		t.Errorf("the importer printed %q", got)
	}

	n.run(t.TempDir(), "go", "install", module+"/cmd/ktext@latest")
	if files, err := fs.Glob(os.DirFS(bin), "*"); err != nil || len(files) != 1 {
		t.Fatalf("installed %v: %v", files, err)
	}
	n.env = []string{} // not even a PATH
	ktext := filepath.Join(bin, "ktext")
	if got := n.run(work, ktext, "--version"); got != "ktext version "+version+"\n" {
		t.Errorf("--version printed %q", got)
	}
	if got := n.run(work, ktext, "trace", "-o", "t.ktext", "-f", "main.main", "-f", "fmt.Fprintln", "--", "./importer"); got != "amd64\n" {
		t.Errorf("the traced importer printed %q", got)
	}
	if got := n.run(work, ktext, "report", "t.ktext", "--format", "text"); !strings.Contains(got, "main.main") || !strings.Contains(got, "fmt.Fprintln") {
		t.Errorf("the report lacks a call:\n%s", got)
	}
	if got := n.run(work, ktext, "probe", "--count", "-e", "p main.main", "--", "./importer"); !strings.Contains(got, " 1 hits") {
		t.Errorf("the probe printed %q", got)
	}
}
