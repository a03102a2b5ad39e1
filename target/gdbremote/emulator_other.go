//go:build !linux

package gdbremote

import "github.com/ktext/ktext/arch"

// No emulator is local here: qemu-user runs Linux programs only on Linux.

func hasMemfd(int, uint64, string) bool { return false }

func (*emulator) awaitOneThread() bool   { return false }
func (*emulator) wake([]arch.Range) bool { return false }
