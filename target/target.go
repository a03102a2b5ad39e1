// Package target defines what ftrace and kprobes need from the code that they
// work on. Its sub-packages are the targets: image for files, self for a
// segment of this process, process for Linux processes, gdbremote for programs
// behind a GDB stub, and kernel for a running Linux.
//
// An [Object] is a file's code and symbols, at the addresses it was linked
// for. A [Module] is an object loaded into a [Space], which is one address
// space. A [Target] has one space, and more as its program forks and execs.
package target

import (
	"errors"
	"unsafe"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/patch"
)

// ErrGone means that a target, space or thread has ended or been closed.
// What a target cannot do matches [errors.ErrUnsupported].
var ErrGone = errors.New("the target has gone")

// Target is running code. Its methods may be called from any goroutine.
type Target interface {
	Backend() arch.Backend
	Caps() Caps

	// Stop calls f while no thread of the target runs, and then lets those run
	// that ran before. Calls of f and of the observer never overlap, except
	// that either may itself call Stop. Once the target has ended, f is still
	// called, with no spaces.
	Stop(f func(spaces []Space) error) error

	// Observe sets the one observer, or with nil removes it. It is called
	// inside Stop.
	Observe(o Observer)

	// Clock relates the counter of [arch.OpClock] to time.
	Clock() (Clock, error)

	// Resume lets a target run that is held at its start. Any other ignores it.
	Resume() error
	// Done is closed when the target has ended or been closed.
	Done() <-chan struct{}
	// Err says, after Done, what broke the connection to the target, if anything.
	Err() error
	// Close tells the observer, and then lets go of the target, which runs on.
	Close() error
}

// Caps declares what a target can do.
type Caps struct {
	// Traps is set if the target reports threads that meet a trap.
	Traps bool
	// Owned is set if a trap cannot harm a program that outlives us: we
	// started it, or its traps go when we do.
	Owned bool
	// Follows is set if the target reports threads, forks and execs.
	Follows bool
	// Kernel is set if the code is Linux itself.
	Kernel bool
}

// Clock converts readings of a target's counter.
type Clock struct {
	// The counter read Ticks at Nanos on the target's monotonic clock.
	Ticks uint64
	Nanos int64
	// Hz is its rate.
	Hz float64
}

// Time returns the moment, in nanoseconds, at which the counter read ticks.
func (c Clock) Time(ticks uint64) int64 {
	return c.Nanos + int64(float64(int64(ticks-c.Ticks))*1e9/c.Hz)
}

// Space is an address space. PID and Read work at any time, and so does Write in a handler; the rest works
// inside [Target.Stop] or a call of the [Observer].
type Space interface {
	// Text reads and writes any memory, whatever its protection.
	patch.Text
	PID() int

	// Modules returns what is loaded now, the main program or kernel first.
	// One file is always the same Object, in every space of the target.
	Modules() ([]Module, error)
	// LoaderHook returns the function that the dynamic loader calls when the
	// list of modules has changed, or zero.
	LoaderHook() uint64

	Threads() []Thread
	// Parked calls visit with every value that may be an address at which a
	// thread will resume, other than the threads' own registers: saved by a
	// signal, an interrupt or preemption. It reports whether it found them all.
	Parked(visit func(addr uint64)) bool

	// Alloc borrows zeroed memory. A forked space inherits what its parent had.
	Alloc(r Request) (Region, error)
	// Free takes a region out of this space, and leaves its Local view.
	Free(r Region) error

	// Call runs a function that does not block on one thread, and returns its
	// result. The thread is left as it was.
	Call(fn arch.Callee, args ...uint64) (uint64, error)
}

// Use is what borrowed memory is for.
type Use uint8

// The uses of borrowed memory.
const (
	// Executable memory is changed only through [Space.Write].
	Executable Use = iota
	// Shared memory is writable, and the same memory after a fork.
	Shared
	// Private memory is writable, and zero again in a forked child.
	Private
	// Plain memory is writable, and a forked child has a copy of it.
	Plain
)

// Request describes memory to borrow.
type Request struct {
	Use  Use
	Size uint64
	// Within, unless empty, contains the whole region. If there is no room
	// there, the error matches [arch.ErrReach].
	Within arch.Range
}

// Region is borrowed memory, at least as large as was asked for.
type Region struct {
	arch.Range
	// Local is Shared memory as mapped in this process, or nil if it can only
	// be read through the space.
	Local []byte
	// Unmap, unless nil, ends the Local view. The borrower calls it once.
	Unmap func()
}

// Thread is a stopped thread, or a CPU of a kernel. It is valid until it runs.
type Thread interface {
	Space() Space
	// ID is the thread's ID as we see it, and OwnID as it sees it itself; they
	// differ if it is in another PID namespace.
	ID() int
	OwnID() int
	// Pointer returns what [arch.OpThread] gives in the thread.
	Pointer() (uint64, error)
	Regs(r *arch.Regs) error
	// SetRegs leaves an interrupted system call to restart as it would have.
	SetRegs(r *arch.Regs) error
	// Step runs one instruction that does not block. If that instruction
	// faults, it reports false, and the signal is delivered on resuming.
	Step() (bool, error)
}

// Observer hears what happens in a target. The threads that it is given are
// stopped during the call; others may be running.
type Observer interface {
	// Trap says that t met a trap at addr, and reports whether it was ours. If
	// so, the observer has set where t goes on. If not, the program gets it.
	Trap(t Thread, addr uint64) bool
	// Signal says that t is about to get a signal; fault is set if its current
	// instruction caused it. It is not called for traps that were ours.
	Signal(t Thread, fault bool)

	// ThreadStarted comes before t first runs. creator is the stopped thread
	// that made it, or nil after an exec or if that thread has died.
	ThreadStarted(t, creator Thread)
	// ThreadEnded says that a thread has left s, by its end or by an exec.
	ThreadEnded(s Space, id int)

	// SpaceStarted comes before anything runs in s, and before ThreadStarted.
	// After a fork, s is a copy of parent. After an exec parent is nil, and the
	// program's libraries are loaded but their constructors have not run.
	SpaceStarted(s, parent Space)
	// SpaceEnded says that the last thread has left s.
	SpaceEnded(s Space)
	// ModulesChanged is for targets that watch their own loader.
	ModulesChanged(s Space)

	// Closing asks the observer to undo its work. The target may be running,
	// and the call is not inside Stop.
	Closing() error
}

// Breaker is a Space that sets traps without a change to its text. Its threads
// step over such a trap as if it were not there.
type Breaker interface {
	SetTrap(addr uint64) error
	ClearTrap(addr uint64) error
}

// TrapWatcher is a Space that has work to do, at some cost, to keep traps from
// the program's notice. Whoever writes traps says when there are any.
type TrapWatcher interface {
	WatchTraps(on bool) error
}

// Host is a Space whose threads are our own, and so can call Go directly.
type Host interface {
	// Upcall returns a function for [arch.OpCall] that runs a server in Go. Each
	// stack gets a server of its own, which therefore needs no lock.
	Upcall(newServer func() Server) uint64
}

// Server is Go code that a [Host] calls. frame is the argument of the upcall: an
// address on the caller's stack, at least 1 KiB below the stack pointer. nested
// is set if the code that calls was itself called from within a server.
type Server func(frame unsafe.Pointer, nested bool)
