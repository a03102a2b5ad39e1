//go:build linux && (amd64 || arm64 || ppc64le)

package process

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// listen collects what comes while the program runs. It reports false if there
// is nothing to wait for.
func (p *tracer) listen() bool {
	if p.err != nil {
		return false
	}
	// The kernel always reports threads in the same order, so two busy ones
	// would starve the rest. Now and then all that are ready get their turn.
	const fairness = 32
	if p.reports++; p.reports%fairness == 0 && p.collect(unix.WNOHANG) == noted {
		p.drain()
		return true
	}
	// Being woken on another core costs more than the rest of a trap.
	eager := p.eager && p.reports > p.calmUntil
	p.eager = false
	return eager && p.poll() || p.collect(0) != noTracees
}

// poll looks for a report for a moment, without sleeping. Where that does not
// pay, because traps are rare or the machine is busy, it is seldom tried.
func (p *tracer) poll() (found bool) {
	const moment, calm = 100 * time.Microsecond, 200
	for start := time.Now(); !found; {
		_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0) // in case the thread shares our core
		if found = p.collect(unix.WNOHANG) == noted; time.Since(start) > moment {
			p.calmUntil = p.reports + calm
			break
		}
	}
	return found
}

// drain collects every report that is ready.
func (p *tracer) drain() {
	for p.collect(unix.WNOHANG) == noted {
		continue
	}
}

// collectWhile collects until more reports false, or nothing is left to wait for.
func (p *tracer) collectWhile(more func() bool) {
	for more() {
		if p.collect(0) == noTracees {
			return
		}
	}
}

// outcome is what came of collect.
type outcome uint8

const (
	noted  outcome = iota
	notYet         // a signal came first, or with WNOHANG, nothing was ready
	noTracees
)

// collect waits for one report and notes it.
func (p *tracer) collect(flags int) outcome {
	st, taken, err := p.nextReport(flags)
	switch {
	case taken:
		p.note(st)
		return noted
	case errors.Is(err, unix.EINTR), err == nil && st.tid == 0:
		return notYet
	case err != nil:
		p.lose(err)
		return noTracees
	}
	if t := p.threads[st.tid]; t != nil && st.isSignal() {
		p.peeked = append(p.peeked, t)
	} else if st, err = waitSurely(st.tid, onlyTracees|unix.WNOHANG); err != nil || st.tid == 0 {
		return notYet
	}
	p.note(st)
	return noted
}

// lose gives up on threads whose reports will never come.
func (p *tracer) lose(cause error) {
	for _, t := range p.threads {
		p.forget(t)
	}
	if !p.ended && !p.letGo && !p.closed && p.err == nil {
		p.err = fmt.Errorf("lost process %d, perhaps to another wait for it in this program: %w", p.pid, cause)
	}
}

// note brings the state of a thread up to date with a report.
func (p *tracer) note(st status) {
	t := p.threads[st.tid]
	if st.event == unix.PTRACE_EVENT_EXEC {
		p.noteExec(st.tid)
		return
	}
	switch {
	case st.dead:
		p.noteDeath(t, st)
		return
	case st.event == unix.PTRACE_EVENT_EXIT:
		// It goes on at once: an exec in another thread may be waiting for it.
		if t != nil {
			p.adoptChildren(t)
			p.end(t)
		}
		_ = ptrace(unix.PTRACE_CONT, st.tid, 0, 0) // if it has died, collect hears of that
		return
	case t == nil:
		if p.early[st.tid] = st; len(p.threads) == 0 {
			p.releaseOrphans()
		}
		return
	case st.signal == syscallStop && t.sigtrap.action != nil && !t.lent:
		t.passSyscall()
		return
	}
	t.noteStop(st)
	switch st.event {
	case unix.PTRACE_EVENT_CLONE, unix.PTRACE_EVENT_FORK, unix.PTRACE_EVENT_VFORK:
		var child uint64
		if ptraceAt(unix.PTRACE_GETEVENTMSG, t.tid, 0, &child) == nil {
			p.noteChild(t, int(child), st.event)
		}
	}
}

func (p *tracer) noteDeath(t *thread, st status) {
	delete(p.early, st.tid)
	last := st.tid == p.pid
	if t != nil {
		p.forget(t)
		last = last || p.leaderless && t.tgid == p.pid && !p.hasThreads(p.pid)
	}
	if last && !p.ended && !p.finished() {
		p.status, p.ended = st.exit, true
	}
	if t != nil && (t.tid == t.tgid || len(p.threads) == 0) {
		p.releaseOrphans()
	}
}

func (p *tracer) hasThreads(pid int) bool {
	for _, t := range p.threads {
		if t.tgid == pid {
			return true
		}
	}
	return false
}

// noteExec replaces the thread that has execed. Whichever it was, it now has
// the ID of its process, whose other threads have all ended.
func (p *tracer) noteExec(pid int) {
	for _, t := range p.threads {
		if t.tgid == pid {
			p.forget(t)
		}
	}
	t := p.newThread(pid, pid, p.newSpace(pid))
	t.noteStop(status{signal: unix.SIGTRAP, event: unix.PTRACE_EVENT_EXEC})
	p.news = append(p.news, func() {
		if t.load() == nil {
			p.spaces = append(p.spaces, t.space)
			p.news = slices.Insert(p.news, 0, func() { p.observer.ThreadStarted(t, nil) })
			t.space.known = true
			p.observer.SpaceStarted(t.space, nil)
		}
	})
	t.space.known = false
}

// end takes a thread out of its space. It will run no more of the program.
func (p *tracer) end(t *thread) {
	if t.gone {
		return
	}
	t.setRunning(false)
	t.unpeek()
	t.gone = true
	if parent := t.vforker; parent != nil {
		parent.vforked = nil
		parent.list()
	}
	s := t.space
	last := s.remove(t)
	p.news = append(p.news, func() {
		if s.known {
			p.observer.ThreadEnded(s, t.tid)
		}
		if !last {
			return
		}
		p.spaces = slices.DeleteFunc(p.spaces, func(other *space) bool { return other == s })
		if s.known {
			p.observer.SpaceEnded(s)
		}
		s.close()
	})
}

// forget drops a thread that the kernel will not report again.
func (p *tracer) forget(t *thread) {
	p.end(t)
	delete(p.threads, t.tid)
}
