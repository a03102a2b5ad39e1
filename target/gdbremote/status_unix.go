//go:build unix

package gdbremote

import (
	"syscall"

	"github.com/ktext/ktext/internal/rsp"
)

func waitStatus(end rsp.Stop) syscall.WaitStatus {
	if end.Kind == rsp.Killed {
		return syscall.WaitStatus(linuxSignal(end.Signal) & 0x7f)
	}
	return syscall.WaitStatus(end.Status << 8)
}
