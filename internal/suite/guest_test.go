//go:build linux && (amd64 || arm64 || ppc64le)

package suite

import (
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ktext/ktext/internal/testenv"
	"github.com/ktext/ktext/internal/testkernel"
)

// carried lists the packages whose tests run in the guests: this one, and those
// that run machine code in their own process. long names tests for KTEXT_FULL.
var carried = []struct{ dir, args, long string }{
	{"internal/suite", "", ""},
	{"target/self", "", "UnderStress"},
	{"patch", "-test.run Segment", ""},
	{"examples/livepatch", "", ""},
}

// TestInGuests runs the suite inside the kernels of the other architectures.
func TestInGuests(t *testing.T) {
	if inGuest() {
		t.Skip("this is a guest")
	}
	testkernel.Each(t, func(t *testing.T, k testkernel.Kernel) {
		c := k.Toolchain()
		if c.Native() {
			t.Skip("this machine runs the suite itself")
		}
		k.Image(t) // skips before anything is built, if there is no kernel
		files := map[string]string{}
		for _, name := range slices.AppendSeq(slices.Clone(others), maps.Keys(recipes)) {
			files[path.Join("/built", c.Arch, name)] = build(t, c, name)
		}
		for _, pattern := range []string{"ld*.so.?", "libc.so.6", "libm.so.6", "libgcc_s.so.1", "libstdc++.so.6"} {
			for _, library := range get(filepath.Glob(filepath.Join(c.Root(), "lib", pattern))) {
				files["/lib/"+filepath.Base(library)] = library
			}
		}
		for _, p := range carried {
			out := filepath.Join(t.TempDir(), "test")
			testenv.Output(t, goTool(t, c, "test", "-c", "-vet=off", "-o", out, "../../"+p.dir))
			files["/tests/"+path.Base(p.dir)] = out
		}
		env := builtEnv + "=/built"
		if testenv.Full() {
			env += " KTEXT_FULL=1"
		}
		g := k.Boot(t, testkernel.Options{Files: files, Script: "ln -s /lib /lib64", Timeout: 20 * time.Minute})
		for _, p := range carried {
			t.Run(path.Base(p.dir), func(t *testing.T) {
				if p.long != "" && !testenv.Full() {
					p.args += " -test.skip " + p.long
				}
				g.For(t).Send(env + " /tests/" + path.Base(p.dir) + " -test.v -test.timeout 15m " + p.args + " 2>&1 | grep -v '^==='")
				out, _ := g.Wait()
				if t.Log(out); !strings.Contains(out, "--- PASS") || !strings.HasSuffix(out, "\nPASS\n") {
					t.Fail()
				}
			})
		}
	})
}
