package gdbremote

import (
	"syscall"

	"github.com/ktext/ktext/internal/rsp"
)

// waitStatus shows a signal as a shell does, since Windows has none.
func waitStatus(end rsp.Stop) syscall.WaitStatus {
	if end.Kind == rsp.Killed {
		return syscall.WaitStatus{ExitCode: uint32(128 + linuxSignal(end.Signal))}
	}
	return syscall.WaitStatus{ExitCode: uint32(end.Status)}
}
