//go:build linux

package main

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"os"
	"runtime"
	"strings"
	"time"

	"github.com/ktext/ktext/internal/inject"
	"github.com/ktext/ktext/internal/procfs"
)

// holdings is how much a process has of each thing that could leak.
type holdings map[string]uint64

// holdingsOf counts descriptors and mapped bytes. Go's runtime maps and frees
// anonymous data as it likes, so in a Go program that is left out.
func holdingsOf(pid int, isGo bool) (holdings, error) {
	fds, err1 := os.ReadDir(procfs.Path(pid, "fd"))
	text, err2 := os.ReadFile(procfs.Path(pid, "maps"))
	h := holdings{"descriptors": uint64(len(fds))}
	for _, m := range inject.ParseMaps(text) {
		if !strings.HasPrefix(m.Path, "[") && (!isGo || m.Exec || m.Shared || m.Inode != 0) {
			h[fmt.Sprintf("bytes of %q (code: %v)", m.Path, m.Exec)] += m.Len()
		}
	}
	return h, errors.Join(err1, err2)
}

func (h holdings) beyond(before holdings) error {
	h = maps.Clone(h)
	maps.DeleteFunc(h, func(what string, n uint64) bool { return n <= before[what] })
	var err error
	for what, n := range h {
		err = errors.Join(err, fmt.Errorf("leaked %d %s", n-before[what], what))
	}
	return err
}

func ourHoldings() (holdings, error) {
	h, err := holdingsOf(os.Getpid(), true)
	h["goroutines"] = uint64(runtime.NumGoroutine())
	return h, err
}

// awaitOurHoldings allows for goroutines that are on their way out, and for
// files that stay mapped until they are collected.
func awaitOurHoldings(before holdings) error {
	for nap := 100 * time.Microsecond; ; nap *= 2 {
		runtime.GC()
		time.Sleep(nap)
		now, err := ourHoldings()
		if err = errors.Join(err, now.beyond(before)); err == nil {
			return nil
		} else if nap > patience/10 {
			return fmt.Errorf("the tracer: %w", err)
		}
	}
}

// checkLetGo fails if a thread is still traced, or is stopped.
func checkLetGo(pid int) error {
	for _, tid := range procfs.Tasks(pid) {
		status, _ := os.ReadFile(procfs.Path(tid, "status")) // it may have ended
		if procfs.ReadStatus(tid).Number("TracerPid") != 0 || bytes.Contains(status, []byte("stop")) {
			return fmt.Errorf("thread %d has not been let go:\n%s", tid, describeThreads(pid))
		}
	}
	return nil
}

// files caches what checkText has read.
var files = map[string][]byte{}

// checkText compares all the code that is mapped from files with those files.
func checkText(pid int) error {
	text, err1 := os.ReadFile(procfs.Path(pid, "maps"))
	mem, err2 := os.Open(procfs.Path(pid, "mem"))
	if err := errors.Join(err1, err2); err != nil {
		return err
	}
	defer mem.Close()
	got := make([]byte, 64<<10)
	for _, m := range inject.ParseMaps(text) {
		if !m.Exec || m.Inode == 0 {
			continue
		}
		if files[m.Path] == nil {
			if files[m.Path], err1 = os.ReadFile(m.Path); err1 != nil {
				return err1
			}
		}
		file := files[m.Path][m.Offset:]
		for at, end := 0, min(len(file), int(m.Len())); at < end; at += len(got) {
			want := file[at:min(end, at+len(got))]
			if _, err := mem.ReadAt(got[:len(want)], int64(m.Start)+int64(at)); err != nil {
				return err
			}
			if !bytes.HasPrefix(got, want) {
				return fmt.Errorf("the text of %s is changed, in the 64 KiB from offset %#x", m.Path, int(m.Offset)+at)
			}
		}
	}
	return nil
}

// describeThreads says where the threads of a process and its children stand.
func describeThreads(pid int) string {
	var b strings.Builder
	for _, tid := range procfs.Tasks(pid) {
		read := func(name string) []byte {
			text, _ := os.ReadFile(procfs.Path(pid, fmt.Sprintf("task/%d/%s", tid, name))) // it may have ended
			return bytes.TrimSpace(text)
		}
		fmt.Fprintf(&b, "    %.30s in %s: %s\n", read("stat"), read("wchan"), read("syscall"))
		for _, child := range procfs.Children(tid) {
			b.WriteString(describeThreads(child))
		}
	}
	return b.String()
}
