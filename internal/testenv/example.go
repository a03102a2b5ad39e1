package testenv

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// Example runs an example that go test cannot, since it traces a program of
// coreutils. It must print want among the rest.
func Example(t *testing.T, example func(), program, want string) {
	t.Helper()
	if !AMD64.Native() && !ARM64.Native() && !PPC64LE.Native() {
		t.Skip("needs a machine on which processes can be traced")
	}
	Tool(t, program, "coreutils")
	file, err := os.Create(filepath.Join(t.TempDir(), "stdout"))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	defer func(stdout *os.File) { os.Stdout = stdout }(os.Stdout)
	os.Stdout = file
	example()
	if got, err := os.ReadFile(file.Name()); err != nil || !strings.Contains(string(got), want) {
		t.Errorf("the example printed %.2000q, without %q: %v", got, want, err)
	}
}
