package gdbremote

import (
	"os"
	"time"

	"github.com/ktext/ktext/internal/procfs"
)

// emulator is a qemu-user that has been shown to run on this machine.
type emulator struct {
	pid   int
	tasks int // how many it has while the program has one thread
	// mem, unless nil, has the program's memory at its own addresses.
	mem *os.File
}

// openEmulator opens process pid, whose program has nonce at addr.
func openEmulator(pid int, addr uint64, nonce string) *emulator {
	e := &emulator{pid: pid, tasks: len(procfs.Tasks(pid))}
	e.mem, _ = os.OpenFile(procfs.Path(pid, "mem"), os.O_RDWR, 0) // without it, the stub is asked
	found := make([]byte, len(nonce))
	if _, err := e.mem.ReadAt(found, int64(addr)); err != nil || string(found) != nonce {
		e.close()
		e.mem = nil
	}
	return e
}

// direct reports whether the program's memory can be reached while it runs.
func (e *emulator) direct() bool { return e != nil && e.mem != nil }

func (e *emulator) close() {
	if e.direct() {
		_ = e.mem.Close() // nothing is buffered
	}
}

func (e *emulator) hasOneThread() bool { return len(procfs.Tasks(e.pid)) <= e.tasks }

// awaitOneThread gives threads that have been joined a moment to end, and
// reports whether only one is left.
func (e *emulator) awaitOneThread() bool {
	for range 100 {
		if e.hasOneThread() {
			return true
		}
		time.Sleep(time.Millisecond)
	}
	return false
}
