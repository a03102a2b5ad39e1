package cli_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/ktext/ktext/internal/testkernel"
)

func TestPatchSaysThatABzImageComesOutBare(t *testing.T) {
	stock := testkernel.Kernel{Arch: "amd64", Series: "6.12"}.Image(t)
	got := outcomeOf(t, command(t, "patch", stock, "-o", filepath.Join(t.TempDir(), "out"), "--nop", "-f", "vfs_read"))
	if got.status != 0 || !strings.Contains(got.stderr, "the kernel alone, without the decompressor") {
		t.Errorf("%+v", got)
	}
}
