//go:build !linux

package gdbremote

import (
	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/internal/rsp"
)

// No emulator is local here: qemu-user runs Linux programs only on Linux.

func hasMemfd(int, uint64, string) bool { return false }

func (*emulator) watch(<-chan struct{}) func() (rsp.Stop, error) { return nil }
func (*emulator) wake([]arch.Range) bool                         { return false }
