package gdbremote

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/internal/procfs"
)

// hasMemfd reports whether process pid has a memfd of that name as fd.
func hasMemfd(pid int, fd uint64, name string) bool {
	link, _ := os.Readlink(procfs.Path(pid, fmt.Sprintf("fd/%d", fd)))
	return link == "/memfd:"+name+" (deleted)"
}

// awaitOneThread gives threads that have been joined a moment to end, and
// reports whether only one is left.
func (e *emulator) awaitOneThread() bool {
	for range 100 {
		if len(procfs.Tasks(e.pid)) <= e.tasks {
			return true
		}
		time.Sleep(time.Millisecond)
	}
	return false
}

// wake signals a thread that will not notice, and reports whether there was
// one. ours is the memory in which our own code waits.
func (e *emulator) wake(ours []arch.Range) bool {
	for _, tid := range procfs.Tasks(e.pid) {
		status := procfs.ReadStatus(tid)
		has := func(set string) bool {
			bits, _ := strconv.ParseUint(strings.Join(status.Field(set), ""), 16, 64)
			return bits&(1<<(wakeSignal-1)) != 0
		}
		if !status.IsZombie() && !has("SigBlk") && has("SigCgt") && wouldRestart(tid, status, ours) {
			return unix.Tgkill(e.pid, tid, wakeSignal) == nil
		}
	}
	return false
}

// wouldRestart reports whether a thread is running, or waits in a call that
// SA_RESTART covers (signal(7)).
func wouldRestart(tid int, status procfs.Status, ours []arch.Range) bool {
	text, err := os.ReadFile(procfs.Path(tid, "syscall"))
	if err != nil {
		return slices.Contains(status.Field("State"), "R")
	}
	var number int64
	var args [4]uint64
	if _, err := fmt.Sscan(string(text), &number, &args[0], &args[1], &args[2], &args[3]); err != nil {
		return true // "running", or blocked outside any call
	}
	switch number {
	case unix.SYS_READ, unix.SYS_READV, unix.SYS_WAIT4, unix.SYS_WAITID, unix.SYS_ACCEPT4:
		return true
	case unix.SYS_FUTEX:
		return args[3] == 0 || slices.ContainsFunc(ours, func(r arch.Range) bool { return r.Contains(args[0]) })
	}
	return false
}
