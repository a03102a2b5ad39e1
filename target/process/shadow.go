//go:build linux && (amd64 || arm64 || ppc64le)

package process

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/ktext/ktext/internal/procfs"
)

// A shadow stack (x86's CET, arm64's GCS) kills a thread that returns to where
// no call instruction came from. Moved calls, changed paths and the functions
// that we have a thread run all do that, so such a process is left alone.

// checkShadowStack refuses a stopped thread that has a shadow stack or, if it
// is starting, will have: glibc turns one on after its loader has finished.
func (t *thread) checkShadowStack(starting bool) error {
	const ntARMGCS = 0x410
	var gcs [3]uint64 // struct user_gcs, which starts with the features that are on
	_, err := regset(unix.PTRACE_GETREGSET, t.tid, ntARMGCS, gcs[:])
	has := err == nil && gcs[0]&1 != 0 || slices.Contains(procfs.ReadStatus(t.tid).Field("x86_Thread_features"), "shstk")
	if has || starting && t.space.willHaveShadowStack() {
		return fmt.Errorf("process %d runs with a shadow stack, which probes would trip; "+
			"start it without that setting in GLIBC_TUNABLES: %w", t.tgid, errors.ErrUnsupported)
	}
	return nil
}

func (s *space) willHaveShadowStack() bool {
	if environ, _ := s.readFile("environ"); !asksForShadowStack(string(environ)) {
		return false
	}
	cpus, _ := os.ReadFile(cpuInfo)
	return slices.ContainsFunc(strings.Fields(string(cpus)), func(flag string) bool { return flag == "user_shstk" || flag == "gcs" })
}

var cpuInfo = "/proc/cpuinfo"

// asksForShadowStack takes an environment in which a zero ends each variable.
var asksForShadowStack = regexp.MustCompile(`(^|\x00)GLIBC_TUNABLES=([^\x00]*:)?glibc\.cpu\.` +
	`(hwcaps=([^:\x00]*,)?SHSTK|x86_shstk=on|aarch64_gcs=(0x)?0*[1-9])`).MatchString
