//go:build linux && (amd64 || arm64 || ppc64le)

package process_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/ktext/ktext/internal/testenv"
	"github.com/ktext/ktext/internal/testkernel"
)

// TestOnOtherKernels runs this package's tests on the other architectures.
func TestOnOtherKernels(t *testing.T) {
	if os.Getenv(builtEnv) != "" {
		t.Skip("this is the other kernel")
	}
	testkernel.Each(t, func(t *testing.T, k testkernel.Kernel) {
		c := k.Toolchain()
		if c.Arch == runtime.GOARCH {
			t.Skip("this machine runs them itself")
		}
		k.Image(t) // skips before anything is built, if there is no kernel
		files := map[string]string{"/t/tests": filepath.Join(t.TempDir(), "tests")}
		for name := range subjectFlags {
			files["/t/"+name] = buildSubject(t, c, name)
		}
		for _, pattern := range []string{"ld*.so.?", "libc.so.6", "libm.so.6"} {
			for _, path := range get(filepath.Glob(filepath.Join(c.Root(), "lib", pattern))) {
				files["/lib/"+filepath.Base(path)], files["/lib64/"+filepath.Base(path)] = path, path
			}
		}
		build := exec.Command(testenv.Tool(t, "go", "golang"), "test", "-c", "-o", files["/t/tests"])
		build.Env = append(os.Environ(), "GOARCH="+c.Arch, "CGO_ENABLED=0")
		testenv.Output(t, build)
		g := k.Boot(t, testkernel.Options{Files: files})
		out := g.Run("mkdir -p /tmp; " + builtEnv + "=/t /t/tests -test.v -test.failfast -test.skip ExampleRuns -test.timeout 150s")
		if t.Log(out); !strings.Contains(out, "--- PASS: TestEventsAreExact") {
			t.Error("the tests did not run")
		}
	})
}
