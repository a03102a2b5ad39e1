// Package testenv finds the outside tools that tests need. A missing tool
// skips the test, or fails it where KTEXT_REQUIRE_TOOLS is set, as in CI.
package testenv

import (
	"os"
	"os/exec"
	"testing"
)

// Full reports whether the long tests are wanted too: KTEXT_FULL is set.
func Full() bool { return os.Getenv("KTEXT_FULL") != "" }

// Missing ends a test that lacks something, and says how to get it.
func Missing(t testing.TB, what, remedy string) {
	t.Helper()
	if os.Getenv("KTEXT_REQUIRE_TOOLS") != "" {
		t.Fatalf("needs %s: %s", what, remedy)
	}
	t.Skipf("needs %s: %s", what, remedy)
}

// Tool returns the path of a program, which the Debian package pkg provides.
func Tool(t testing.TB, name, pkg string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		Missing(t, name, "install "+pkg)
	}
	return path
}

// File returns path, a file that the Debian package pkg provides.
func File(t testing.TB, path, pkg string) string {
	t.Helper()
	if _, err := os.Stat(path); err != nil {
		Missing(t, path, "install "+pkg)
	}
	return path
}

// Output runs a command that must succeed, and returns its standard output.
func Output(t testing.TB, cmd *exec.Cmd) string {
	t.Helper()
	var stderr limitedBuffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", cmd, err, out, stderr)
	}
	return string(out)
}

// limitedBuffer keeps the start of what is written to it.
type limitedBuffer []byte

func (b *limitedBuffer) Write(p []byte) (int, error) {
	if len(*b) < 16<<10 {
		*b = append(*b, p...)
	}
	return len(p), nil
}
