//go:build amd64 || arm64 || ppc64le || ppc64

package patch

import (
	"errors"
	"fmt"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// The commands of membarrier(2) by which each running thread of this process
// executes a core-serialising instruction, as all three manuals demand of a
// core that runs what another has changed. Other threads do so on waking.
const (
	membarrierSyncCore         = 1 << 5
	membarrierRegisterSyncCore = 1 << 6
)

var prepareSync = sync.OnceValue(func() error {
	if err := membarrier(membarrierRegisterSyncCore); err != nil {
		return fmt.Errorf("%w: this kernel or sandbox cannot serialise cores (%w)", errors.ErrUnsupported, err)
	}
	return nil
})

func syncCores() error { return membarrier(membarrierSyncCore) }

func membarrier(command uintptr) error {
	if _, _, errno := unix.Syscall(unix.SYS_MEMBARRIER, command, 0, 0); errno != 0 {
		return os.NewSyscallError("membarrier", errno)
	}
	return nil
}
