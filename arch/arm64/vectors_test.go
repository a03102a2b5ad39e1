package arm64_test

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/ktext/ktext/internal/testenv"
	"github.com/ktext/ktext/target/image"
)

func TestWrapperKeepsVectorsOfAnyLength(t *testing.T) {
	f, err := image.Open(testenv.ARM64.Build(t, "scalable", "-O2", "testdata/scalable.c"))
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	sites, err := f.Sites()
	if err == nil {
		_, err = f.Call(sites, "hook")
	}
	hooked := filepath.Join(t.TempDir(), "hooked")
	if err == nil {
		_, err = f.Save(hooked)
	}
	if err != nil {
		t.Fatal(err)
	}
	for cpu, length := range map[string]int{
		"cortex-a57":                        16,
		"max,sve-default-vector-length=16":  16,
		"max,sve-default-vector-length=64":  64,
		"max,sve-default-vector-length=256": 256,
	} {
		got := testenv.Output(t, testenv.ARM64.Emulate(t, "-cpu", cpu, hooked))
		if want := fmt.Sprintf("length %d, 0 wrong, 2 calls\n", length); got != want {
			t.Errorf("on %s: %q, want %q", cpu, got, want)
		}
	}
}
