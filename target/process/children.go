//go:build linux && (amd64 || arm64 || ppc64le)

package process

import (
	"golang.org/x/sys/unix"

	"github.com/ktext/ktext/internal/inject"
	"github.com/ktext/ktext/internal/procfs"
)

// noteChild takes on the thread or process that t has just made.
func (p *tracer) noteChild(t *thread, tid, event int) {
	flags := t.cloneFlags(event)
	st, ok := p.early[tid]
	delete(p.early, tid)
	if !ok {
		var err error
		if st, err = waitSurely(tid, onlyTracees); err != nil {
			return // killed and reaped already, or not ours
		}
	}
	if st.dead || st.event == unix.PTRACE_EVENT_EXIT {
		p.note(st)
		return
	}

	parent, s, tgid := t.space, t.space, tid
	if flags&unix.CLONE_THREAD != 0 {
		tgid = t.tgid
	}
	if flags&unix.CLONE_VM == 0 {
		s = p.newSpace(tid)
		s.inherit(parent)
		p.news = append(p.news, func() {
			p.spaces = append(p.spaces, s)
			p.observer.SpaceStarted(s, parent)
		})
	}
	child := p.newThread(tid, tgid, s)
	t.passOnSigtrap(child, flags)
	child.noteStop(st)
	if event == unix.PTRACE_EVENT_VFORK {
		// In the kernel it would wait for the child where it cannot be
		// stopped, so it waits here.
		t.vforked, child.vforker = child, t
	}
	p.news = append(p.news, func() {
		if t.gone {
			p.observer.ThreadStarted(child, nil)
		} else {
			p.observer.ThreadStarted(child, t)
		}
	})
}

// cloneFlags returns the flags of the call with which t has made a child.
func (t *thread) cloneFlags(event int) uint64 {
	if call, ok := procfs.ReadCall(t.tid); ok {
		switch call.Number {
		case unix.SYS_CLONE:
			return call.Args[0]
		case unix.SYS_CLONE3:
			if flags, err := inject.Word(t.p.backend, t.space, call.Args[0]); err == nil {
				return flags
			}
		}
	}
	switch event {
	case unix.PTRACE_EVENT_CLONE:
		return unix.CLONE_VM | unix.CLONE_THREAD | unix.CLONE_SIGHAND
	case unix.PTRACE_EVENT_VFORK:
		return unix.CLONE_VM
	}
	return 0
}

// adoptChildren takes on the processes that an ending thread has not reported. One
// that is killed as it forks never does, be it by another thread's exit or exec,
// and the child has a copy of our traps.
func (p *tracer) adoptChildren(t *thread) {
	for _, pid := range procfs.Children(t.tid) {
		if p.threads[pid] == nil && procfs.ReadStatus(pid).Number("TracerPid") == unix.Gettid() {
			p.noteChild(t, pid, unix.PTRACE_EVENT_FORK)
		}
	}
}

// releaseOrphans lets go of new processes whose parents have gone without a
// word, as on a kernel that does not list a thread's children.
func (p *tracer) releaseOrphans() {
	for tid := range p.early {
		if s := procfs.ReadStatus(tid); s.Number("Tgid") == tid && !p.hasThreads(s.Number("PPid")) {
			delete(p.early, tid)
			_ = ptrace(unix.PTRACE_DETACH, tid, 0, 0) // fails only if it has died
		}
	}
}
