// Package procfs reads what Linux's /proc says of processes.
package procfs

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"syscall"

	"github.com/ktext/ktext/target"
)

// Path returns the name of a file of a thread or process.
func Path(tid int, name string) string { return fmt.Sprintf("/proc/%d/%s", tid, name) }

// Status is the text of /proc/TID/status, or empty if there is none.
type Status []byte

// ReadStatus reads the status of a thread or process.
func ReadStatus(tid int) Status {
	text, _ := os.ReadFile(Path(tid, "status"))
	return text
}

// Field returns the words of one line.
func (s Status) Field(name string) []string {
	_, rest, _ := bytes.Cut(s, []byte("\n"+name+":"))
	line, _, _ := bytes.Cut(rest, []byte("\n"))
	return strings.Fields(string(line))
}

// Number returns the last word of a line, or zero.
func (s Status) Number(name string) (n int) {
	if words := s.Field(name); len(words) > 0 {
		_, _ = fmt.Sscan(words[len(words)-1], &n)
	}
	return n
}

// Signals returns a line that is a set of signals, with the first in bit 0.
func (s Status) Signals(name string) (set uint64) {
	if words := s.Field(name); len(words) > 0 {
		set, _ = strconv.ParseUint(words[0], 16, 64)
	}
	return set
}

// IsZombie reports whether the thread has ended.
func (s Status) IsZombie() bool {
	state := s.Field("State")
	return len(state) == 0 || state[0] == "Z" || state[0] == "X"
}

// HasEnded reports whether the whole process has.
func (s Status) HasEnded() bool { return s.IsZombie() && s.Number("Threads") <= 1 }

// Tasks returns the threads of a process, of which an ended one has none.
func Tasks(pid int) []int {
	entries, _ := os.ReadDir(Path(pid, "task"))
	tids := make([]int, len(entries))
	for i, entry := range entries {
		tids[i], _ = strconv.Atoi(entry.Name())
	}
	return tids
}

// Call is a system call that a thread is in.
type Call struct {
	Number uint64
	Args   [6]uint64
	SP, PC uint64
}

// ReadCall returns the call in which a thread is blocked or stopped, if any.
func ReadCall(tid int) (c Call, ok bool) {
	text, _ := os.ReadFile(Path(tid, "syscall"))
	a := &c.Args
	_, err := fmt.Sscan(string(text), &c.Number, &a[0], &a[1], &a[2], &a[3], &a[4], &a[5], &c.SP, &c.PC)
	return c, err == nil
}

// Children returns the processes of which a thread is the parent.
func Children(tid int) (pids []int) {
	text, _ := os.ReadFile(Path(tid, fmt.Sprintf("task/%d/children", tid))) // it may have ended
	for word := range strings.FieldsSeq(string(text)) {
		pid, _ := strconv.Atoi(word) // the kernel wrote it
		pids = append(pids, pid)
	}
	return pids
}

// MemoryError explains the outcome of reading or writing p in /proc/PID/mem.
func MemoryError(verb string, addr uint64, p []byte, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, os.ErrClosed), errors.Is(err, os.ErrInvalid):
		err = target.ErrGone
	default:
		err = syscall.EFAULT
	}
	return fmt.Errorf("%s %d bytes at %#x: %w", verb, len(p), addr, err)
}

// Stat returns a number from /proc/PID/stat. Fields are counted as in
// proc_pid_stat(5), and this is one after the name, which is the second.
func Stat(pid, field int) (uint64, bool) {
	text, _ := os.ReadFile(Path(pid, "stat"))
	fields := bytes.Fields(text[bytes.LastIndexByte(text, ')')+1:])
	if len(fields) <= field-3 {
		return 0, false
	}
	n, err := strconv.ParseUint(string(fields[field-3]), 10, 64)
	return n, err == nil
}
