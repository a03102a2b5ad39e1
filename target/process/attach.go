//go:build linux && (amd64 || arm64 || ppc64le)

package process

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/internal/procfs"
	"github.com/ktext/ktext/target"
)

// errOvertaken means that a thread execed before we had it, which leaves no
// report of what became of the others.
var errOvertaken = errors.New("it execs faster than it can be attached; launch it instead")

func attach(pid int, backends []arch.Backend) (*Process, error) {
	const tries = 100
	var former []int
	for try := 1; ; try++ {
		p, err := newTracer(nil, backends, func(p *tracer) error {
			p.former, former = former, append(former, unix.Gettid())
			return p.attach(pid)
		})
		if !errors.Is(err, errOvertaken) || try == tries {
			return p, err
		}
		time.Sleep(time.Millisecond)
	}
}

func (p *tracer) attach(pid int) error {
	p.door.unblock()
	switch p.pid = procfs.ReadStatus(pid).Number("Tgid"); p.pid {
	case 0:
		return fmt.Errorf("there is no process %d: %w", pid, unix.ESRCH)
	case os.Getpid():
		return errors.New("a process cannot trace itself: use target/self, or attach from another process")
	}
	s, err := p.seizeAll()
	if errors.Is(err, errOvertaken) {
		for _, t := range p.stopped {
			t.detach()
		}
		// The end of our thread lets go of the rest.
		clear(p.threads)
		p.running, p.stopped, p.news = 0, nil, nil
		s.close()
		return fmt.Errorf("process %d: %w", p.pid, err)
	}
	if err != nil {
		return err
	}
	if len(s.threads) == 0 {
		return fmt.Errorf("process %d has ended: %w", p.pid, target.ErrGone)
	}
	p.leaderless = p.threads[p.pid] == nil
	if err = p.checkProgram(s.path("exe"), fmt.Sprintf("process %d", p.pid)); err == nil {
		// Only now is it certain which space the threads are in.
		_ = s.mem.Close()
		s.mem, s.memErr = os.OpenFile(s.path("mem"), os.O_RDWR, 0)
		err = errors.Join(s.memErr, s.threads[0].checkShadowStack(false))
	}
	if err != nil && s.killed() {
		return fmt.Errorf("process %d has ended: %w", p.pid, target.ErrGone)
	}
	return err
}

// seizeAll seizes and stops every thread. Until all are stopped, one that we
// have not seen may start another, so it goes round until it finds no more.
//
// Seizing waits for an exec to finish, and an exec waits for us to reap the
// threads that it kills. So none may stop at its exit while we seize, and a
// watchdog reaps them. The leader comes last, and does report its exit until
// it has stopped, since nothing else would say that it had ended.
func (p *tracer) seizeAll() (*space, error) {
	s := p.newSpace(p.pid)
	p.spaces = append(p.spaces, s)
	setOptions := func(options uintptr) (killed bool) {
		for _, t := range p.threads {
			killed = ptrace(unix.PTRACE_SETOPTIONS, t.tid, 0, options) != nil && !t.gone || killed
		}
		return killed
	}
	for {
		tids := slices.DeleteFunc(procfs.Tasks(p.pid), func(tid int) bool { return tid == p.pid })
		tids = append(tids, p.pid)
		found, err := p.seizeNew(s, tids)
		if errors.Is(err, errOvertaken) {
			return s, err
		}
		p.halt()
		switch {
		case err != nil:
			return s, err
		case p.err != nil, len(s.threads) == 0 && !p.ended && !procfs.ReadStatus(p.pid).HasEnded():
			return s, errOvertaken
		case !found || len(s.threads) == 0:
			setOptions(options)
			return s, nil
		}
		// A thread that was killed before that may still stop at its exit.
		if setOptions(options &^ unix.PTRACE_O_TRACEEXIT) {
			return s, errOvertaken
		}
		p.drain()
	}
}

// seizeNew seizes those threads that are new, and reports whether there were any.
func (p *tracer) seizeNew(s *space, tids []int) (found bool, err error) {
	reaped := watchForExec(p.pid)
	defer func() {
		if reaped() {
			err = errOvertaken
		}
	}()
	for _, tid := range tids {
		if p.threads[tid] != nil {
			continue
		}
		flags := uintptr(options)
		if tid != p.pid {
			flags &^= unix.PTRACE_O_TRACEEXIT
		}
		if errno := seize(tid, flags); errno != 0 {
			switch status := procfs.ReadStatus(tid); {
			case status.IsZombie(), errno == unix.ESRCH, status.Number("TracerPid") == unix.Gettid():
				continue // in the last case a thread of ours made it, and will say so
			// Our thread of an earlier try may have had it, and ended just now.
			case slices.Contains(p.former, status.Number("TracerPid")), len(p.former) > 0 && status.Number("TracerPid") == 0:
				return found, errOvertaken
			case status.Number("TracerPid") != 0:
				return found, fmt.Errorf("process %d is already traced by %d; detach that first: %w", p.pid, status.Number("TracerPid"), errno)
			}
			return found, fmt.Errorf("cannot trace process %d: %w; %s", p.pid, errno, ptraceAdvice())
		}
		t := p.newThread(tid, p.pid, s)
		t.setRunning(true)
		if !t.interrupt() {
			return found, errOvertaken // it now has the leader's ID
		}
		found = true
	}
	return found, nil
}

// seize may block. It tries again, since a leader that an exec is replacing
// refuses as if we lacked permission.
func seize(tid int, options uintptr) (errno unix.Errno) {
	for range 16 {
		if _, _, errno = unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_SEIZE, uintptr(tid), 0, options, 0, 0); errno != unix.EPERM {
			break
		}
	}
	return errno
}

// watchForExec reaps the threads of pid that have died, once seizing has
// taken suspiciously long. Its result ends that, and says if there were any.
func watchForExec(pid int) (stop func() (reaped bool)) {
	var reaped bool
	var wg sync.WaitGroup
	quit := make(chan struct{})
	wg.Go(func() {
		for {
			select {
			case <-quit:
				return
			case <-time.After(50 * time.Millisecond):
			}
			for _, tid := range procfs.Tasks(pid) {
				if st, err := waitid(tid, unix.WALL|unix.WNOHANG|unix.WNOWAIT); err == nil && st.dead && tid != pid {
					_, _ = waitid(tid, unix.WALL|unix.WNOHANG) // the report was just seen
					reaped = true
				}
			}
		}
	})
	return func() bool {
		close(quit)
		wg.Wait()
		return reaped
	}
}
