// Package process is the target for Linux processes, which it drives with
// ptrace. [Launch] starts a program and [Attach] joins one that is running.
// Either follows its threads, forks and execs until the first process ends or
// [Process.Close] lets go of them all.
//
// It works on linux/amd64, arm64 and ppc64le. Elsewhere both
// functions fail with an error that matches [errors.ErrUnsupported].
//
// One thread of ours makes the ptrace calls, and waits only for what it
// traces. The rest of this program must not wait for any child at all, as
// wait4(-1) does. That thread is woken by real-time signal 63, which is
// therefore made to interrupt system calls.
package process

import (
	"os/exec"
	"syscall"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/target"
)

// Process is a traced process with its descendants. It is a [target.Target],
// and must be closed, even after it has ended.
type Process struct{ t *tracer }

var _ target.Target = (*Process)(nil)

// Launch starts cmd, and holds it until [Process.Resume] at the point where
// its libraries are loaded and none of their constructors has run. Call
// [Process.Wait], and never cmd's own Wait.
func Launch(cmd *exec.Cmd, backends ...arch.Backend) (*Process, error) { return launch(cmd, backends) }

// Attach joins a running process, which goes on running.
func Attach(pid int, backends ...arch.Backend) (*Process, error) { return attach(pid, backends) }

// PID returns the ID of the first process.
func (p *Process) PID() int { return p.t.pid }

// Backend returns the backend of this machine.
func (p *Process) Backend() arch.Backend { return p.t.backend }

// Caps says that traps are caught and that forks and execs are followed.
func (p *Process) Caps() target.Caps {
	return target.Caps{Traps: true, Follows: true, Owned: p.t.cmd != nil}
}

// Stop calls f while no thread runs. When the observer calls it, threads and
// spaces that start or end while the others are stopping are reported to the
// observer first, so that f sees no space that the observer does not know.
func (p *Process) Stop(f func(spaces []target.Space) error) error { return p.t.stop(f) }

// Observe sets the observer. It is called inside [Process.Stop].
func (p *Process) Observe(o target.Observer) { p.t.observe(o) }

// Clock relates this machine's counter to CLOCK_MONOTONIC.
func (p *Process) Clock() (target.Clock, error) { return clock() }

// Resume lets a launched program start.
func (p *Process) Resume() error { return p.t.start() }

// Done is closed when the first process has ended or been let go: by Close,
// or because it execed a program that cannot be traced.
func (p *Process) Done() <-chan struct{} { return p.t.done }

// Err says, after Done, what made tracing impossible, if anything.
func (p *Process) Err() error { return p.t.failure() }

// Close has the observer undo its work, and lets every process run on
// untraced. That includes a program that is still held at its start.
func (p *Process) Close() error { return p.t.close() }

// Wait waits for the first process to end and returns how it did. For a
// launched program that works after Close too, and includes copying its
// streams, where cmd has any that are not files. For any other process it
// fails with [target.ErrGone] if Close came first.
func (p *Process) Wait() (syscall.WaitStatus, error) { return p.t.wait() }
