package image_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/internal/testenv"
	"github.com/ktext/ktext/target"
	"github.com/ktext/ktext/target/image"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t testing.TB, path string) *image.File {
	t.Helper()
	f, err := image.Open(path)
	check(t, err)
	t.Cleanup(func() { check(t, f.Close()) })
	return f
}

func write(t testing.TB, name string, data []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	check(t, os.WriteFile(path, data, 0o755))
	return path
}

// run runs one of a toolchain's tools.
func run(t testing.TB, c testenv.Toolchain, tool string, args ...string) string {
	t.Helper()
	return testenv.Output(t, exec.CommandContext(t.Context(), c.Tool(t, tool), args...))
}

func strip(t testing.TB, c testenv.Toolchain, path string) string {
	t.Helper()
	out := filepath.Join(t.TempDir(), filepath.Base(path))
	run(t, c, "strip", "-o", out, path)
	return out
}

func between(f *image.File, start, end string) arch.Range {
	return arch.Range{Start: f.Lookup(start)[0].Addr, End: f.Lookup(end)[0].Addr}
}

func requireCompiled(t testing.TB, sites []target.Site) {
	t.Helper()
	for _, s := range sites {
		if s.State.Kind != arch.Compiled {
			t.Fatalf("the site at %#x is %v", s.Addr, s.State.Kind)
		}
	}
}

func benchmarkSites(b *testing.B, path string) {
	b.ReportAllocs()
	for b.Loop() {
		f := must(image.Open(path))
		if len(must(f.Sites())) == 0 {
			b.Fatal("no sites")
		}
		check(b, f.Close())
	}
}
