package gdbremote

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/internal/procfs"
	"github.com/ktext/ktext/internal/rsp"
	"github.com/ktext/ktext/target"
)

// hasMemfd reports whether process pid has a memfd of that name as fd.
func hasMemfd(pid int, fd uint64, name string) bool {
	link, _ := os.Readlink(procfs.Path(pid, fmt.Sprintf("fd/%d", fd)))
	return link == "/memfd:"+name+" (deleted)"
}

// watch returns a function that waits for the emulator to end, or for done. It
// fails with [target.ErrGone] if it cannot tell how the emulator ended.
func (e *emulator) watch(done <-chan struct{}) func() (rsp.Stop, error) {
	fd, err := unix.PidfdOpen(e.pid, 0)
	if err != nil {
		return nil
	}
	return func() (rsp.Stop, error) {
		defer unix.Close(fd)
		for {
			if n, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 50); n > 0 {
				return e.end(fd)
			}
			select {
			case <-done:
				return rsp.Stop{}, target.ErrGone
			default:
			}
		}
	}
}

// end says how the emulator ended. /proc knows until its parent has reaped it,
// and from Linux 6.15 on, a pidfd knows after that.
func (e *emulator) end(pidfd int) (rsp.Stop, error) {
	const exitCodeField = 52
	code, known := procfs.Stat(e.pid, exitCodeField)
	if info := (unix.PidfdInfo{Mask: unix.PIDFD_INFO_EXIT}); unix.IoctlPidfdInfo(pidfd, &info) == nil && info.Mask&unix.PIDFD_INFO_EXIT != 0 {
		code, known = uint64(info.Exit_code), true
	}
	switch status := unix.WaitStatus(code); {
	case known && status.Exited():
		return rsp.Stop{Kind: rsp.Exited, Status: status.ExitStatus()}, nil
	case known && status.Signaled() && int(status.Signal()) < len(gdbSignals):
		return rsp.Stop{Kind: rsp.Killed, Signal: gdbSignals[status.Signal()]}, nil
	}
	return rsp.Stop{}, target.ErrGone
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
