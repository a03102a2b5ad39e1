//go:build linux && (amd64 || ppc64le)

package process

import (
	"slices"

	"golang.org/x/sys/unix"
)

// restarter needs no state where the kernel decides on a restart after the stop.
type restarter struct{}

func (*restarter) beforeInterrupt() {}

// undoInterruption makes an unrestarted call restart, and reports whether it
// changed the fetched registers. If a signal's handler runs first, the call
// still fails, as it would untraced.
func (t *thread) undoInterruption() bool {
	number, errno, ok := t.raw.syscall()
	if !ok || errno != unix.EINTR || !slices.Contains(unrestarted, number) {
		return false
	}
	t.raw.setErrno(restartNoHand)
	return true
}
