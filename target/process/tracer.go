//go:build linux && (amd64 || arm64 || ppc64le)

package process

import (
	"errors"
	"fmt"
	"os/exec"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/internal/hostclock"
	"github.com/ktext/ktext/internal/inject"
	"github.com/ktext/ktext/target"
	"github.com/ktext/ktext/target/image"
)

// tracer is the state of the thread that makes the ptrace calls. Other
// goroutines reach it through do.
//
// Its work has three steps. collect notes what the kernel reports, and never
// calls the observer. announce tells the observer of threads and spaces that
// have come and gone. release deals with traps and signals, and lets threads
// run again.
type tracer struct {
	pid     int
	backend arch.Prober
	abi     *arch.ABI
	cmd     *exec.Cmd // nil if attached

	door door
	done chan struct{}
	// The next four are set before done is closed.
	status syscall.WaitStatus
	ended  bool
	letGo  bool // the first process has execed what cannot be traced
	err    error

	closeOnce, waitOnce sync.Once
	closeErr, waitErr   error
	shown               atomic.Pointer[target.Observer] // observer, for other goroutines

	observer   target.Observer // never nil
	threads    map[int]*thread
	spaces     []*space
	running    int            // threads that may be executing
	stopped    []*thread      // threads for release
	news       []func()       // calls for announce
	early      map[int]status // first stops of threads whose creators have yet to report them
	peeked     []*thread      // threads whose stops the kernel would report again
	held       bool           // the program waits for Resume
	leaderless bool           // the first process had lost its leader before we came
	former     []int          // our threads that made earlier tries, and may not have ended yet
	reports    uint64         // how many times listen has been called
	calmUntil  uint64         // the report before which it does not poll
	eager      bool           // the last signal was a trap of ours, so the next may come soon
	unmended   bool           // a trap has reset the action of SIGTRAP in some process
	closed     bool
	files      map[fileID]*image.File
}

// newTracer runs begin on a thread of its own, and on success leaves that
// thread serving the tracer.
func newTracer(cmd *exec.Cmd, backends []arch.Backend, begin func(*tracer) error) (*Process, error) {
	backend, err := hostBackend(backends)
	if err != nil {
		return nil, err
	}
	p := &tracer{
		backend: backend, abi: backend.ABI(), cmd: cmd, done: make(chan struct{}), observer: inject.OrNobody(nil),
		threads: map[int]*thread{}, early: map[int]status{}, files: map[fileID]*image.File{},
	}
	hostclock.Start()
	began := make(chan error)
	goLocked(func() (reusable bool) {
		p.door.open()
		var err error
		// This is deferred, in case a function given to Stop ends its goroutine.
		defer func() {
			p.detach()
			reusable = !tracesAny()
			p.door.close()
			if err != nil {
				began <- err
			}
		}()
		if err = begin(p); err == nil {
			began <- nil
			p.serve()
		}
		return reusable
	})
	if err := <-began; err != nil {
		return nil, err
	}
	return &Process{p}, nil
}

// goLocked runs f on one thread, which then ends unless f reports that it is
// fit for other work. It avoids the main thread, which cannot end.
func goLocked(f func() (reusable bool)) {
	locked := make(chan struct{})
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == unix.Getpid() {
			goLocked(f)
			close(locked)
			runtime.UnlockOSThread()
			return
		}
		close(locked)
		if f() {
			runtime.UnlockOSThread()
		}
	}()
	<-locked
}

func (p *tracer) serve() {
	for !p.closed {
		p.release()
		if p.ended || p.letGo || p.err != nil {
			p.finish()
		}
		p.door.serve(p.listen)
	}
}

// finish closes done.
func (p *tracer) finish() {
	if !p.finished() {
		close(p.done)
	}
}

func (p *tracer) finished() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

func (p *tracer) stop(f func([]target.Space) error) (err error) {
	ran := p.door.do(func() {
		p.halt()
		spaces := make([]target.Space, len(p.spaces))
		for i, s := range p.spaces {
			spaces[i] = s
		}
		err = f(spaces)
	})
	if !ran {
		p.door.alone(func() { err = f(nil) })
	}
	return err
}

// halt stops every thread. They stay so until the next release.
func (p *tracer) halt() {
	if p.running > 0 {
		for _, t := range p.threads {
			if t.running {
				t.interrupt()
			}
		}
	}
	for again := true; again; {
		p.collectWhile(func() bool { return p.running > 0 })
		again = false
		for _, t := range p.stopped {
			again = t.takeBackTrap() || again
		}
	}
	p.announce()
}

// announce gives the observer the news, oldest first.
func (p *tracer) announce() {
	for len(p.news) > 0 {
		tell := p.news[0]
		p.news = p.news[1:]
		tell()
	}
}

// release lets every stopped thread run, unless the program is held.
func (p *tracer) release() {
	for p.announce(); len(p.stopped) > 0 && !p.held; p.announce() {
		// A thread stays in the list while the observer has it, and the
		// observer may stop others, which join the list behind it.
		last := len(p.stopped) - 1
		t := p.stopped[last]
		if !t.gone && t.unheard {
			t.deliver()
			continue
		}
		if p.unmended {
			p.mendActions()
			continue
		}
		p.stopped, t.listed = p.stopped[:last], false
		if !t.gone && !t.running && t.vforked == nil {
			t.resume()
		}
	}
}

func (p *tracer) observe(o target.Observer) {
	o = inject.OrNobody(o)
	p.door.do(func() {
		p.observer = o
		p.shown.Store(&o)
	})
}

func (p *tracer) start() error {
	if !p.door.do(func() { p.held = false }) {
		return target.ErrGone
	}
	return nil
}

func clock() (target.Clock, error) { return hostclock.Read() }

func (p *tracer) failure() error {
	if !p.finished() {
		return nil
	}
	return p.err
}

func (p *tracer) close() error {
	if p.door.inside() {
		return errors.New("a process cannot be closed from inside Stop or a handler")
	}
	p.closeOnce.Do(func() {
		if o := p.shown.Load(); o != nil {
			p.closeErr = (*o).Closing()
		}
		p.door.do(func() { p.closed = true })
		<-p.door.closed
	})
	return p.closeErr
}

// detach lets go of every thread, and frees what the tracer holds.
func (p *tracer) detach() {
	p.halt()
	for slices.ContainsFunc(p.stopped, func(t *thread) bool { return t.unheard && !t.gone }) {
		for _, t := range p.stopped {
			if t.unheard && !t.gone {
				t.deliver()
			}
		}
	}
	p.mendActions()
	for _, t := range p.threads {
		if !t.gone {
			t.detach()
		}
	}
	// A thread that is dying cannot be detached, and its process could not be
	// reaped while we have it. Only a leader may stay that way for long.
	p.collectWhile(func() bool { return p.anyDying() })
	for tid := range p.early {
		_ = ptrace(unix.PTRACE_DETACH, tid, 0, 0) // fails only if it has died
	}
	for _, s := range p.spaces {
		s.close()
	}
	p.threads, p.spaces, p.stopped, p.news, p.files = nil, nil, nil, nil, nil
	p.finish()
}

func (p *tracer) anyDying() bool {
	for _, t := range p.threads {
		if t.tid != t.tgid || !t.gone {
			return true
		}
	}
	return false
}

func (p *tracer) wait() (syscall.WaitStatus, error) {
	<-p.done
	status, ended := p.status, p.ended
	if p.cmd == nil {
		if !ended {
			return 0, fmt.Errorf("process %d is no longer traced: %w", p.pid, target.ErrGone)
		}
		return status, nil
	}
	p.waitOnce.Do(func() {
		// Until the tracer's thread has let go, a wait would take its reports.
		if !ended && !p.letGo {
			<-p.door.closed
		}
		var exit *exec.ExitError
		if err := p.cmd.Wait(); errors.Is(err, unix.ECHILD) && p.ended {
			_ = p.cmd.Process.Release() // the tracer reaped it; this frees its descriptor
		} else if !errors.As(err, &exit) {
			p.waitErr = err
		}
	})
	if state := p.cmd.ProcessState; state != nil {
		return state.Sys().(syscall.WaitStatus), p.waitErr
	}
	return p.status, p.waitErr
}
