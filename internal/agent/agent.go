// Package agent is the code and memory that ktext keeps inside a target, and
// the tracer's side of them: counters, event buffers, and the hand-over of a
// thread's registers to a Go handler.
package agent

import (
	"sync/atomic"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/target"
)

// Agent serves one address space, and those forked from it. Its methods are
// called while the target is stopped, except for AddCounts, Flush and Lost.
type Agent interface {
	// Compile returns the routine for a job, to be placed at an address.
	Compile(at uint64, job Job, env arch.Env) (Routine, error)

	// AddCounts adds each counter to the element of dst with its index.
	AddCounts(dst []uint64)
	// Flush gives the sinks every event that has been recorded.
	Flush()
	// Lost returns how many hits were neither counted, recorded nor handled.
	Lost() uint64

	// Leave ends the service of one space. With free set, no thread is in a
	// routine and the space gets its memory back. It reports whether that was
	// the last space, after which only AddCounts and Lost are called.
	Leave(s target.Space, free bool) (last bool, err error)
}

// Follower is an Agent that must hear of threads, forks and signals.
type Follower interface {
	Forked(child, parent target.Space)
	ThreadStarted(t, creator target.Thread)
	ThreadEnded(s target.Space, id int)
	// Interrupted says that a signal took t out of a [Routine.Waiting] section.
	Interrupted(t target.Thread)
}

// Kind is what a routine does.
type Kind uint8

// The kinds of job, with what their routine takes as its argument.
const (
	Count  Kind = iota // the index of a counter, below Counters
	Mark               // a number from [Sinks.Arg]
	Record             // a number from [Sinks.Arg]
	Handle             // a number for [Call.Arg]
)

// Job describes a routine.
type Job struct {
	Kind   Kind
	If     []Test
	Values []Value
}

// Routine is compiled code. Its ranges are addresses.
type Routine struct {
	Code  []byte
	Entry uint64
	// A thread that a signal takes out of a Critical section starts it again.
	Critical []arch.Range
	// In a Waiting section, a thread has handed its registers over.
	Waiting []arch.Range
}

// Config is what every agent of one engine shares.
type Config struct {
	Emitter arch.Emitter
	Caps    target.Caps
	Sinks   *Sinks
	// Counters is how many counters have been handed out.
	Counters *atomic.Uint32
	// NewCall returns a call, which the agent fills and runs again and again.
	NewCall func() *Call
}

// Call is a thread that waits for a handler.
type Call struct {
	Space target.Space
	TID   int
	Arg   uint32
	// Nested is set if the thread is itself running a handler.
	Nested bool
	// Regs has every register but the PC. All but SP and PC may be changed.
	Regs *arch.Regs
	// ReturnTo, unless zero, is where the routine returns.
	ReturnTo uint64
	// Run runs the handler, and reports whether its changes count.
	Run func() bool
}

// Offers reports which jobs the agent of a space can do: those that run in
// the target alone, and handlers.
func Offers(s target.Space, caps target.Caps) (actions, handlers bool) {
	if _, ok := s.(target.Host); ok {
		return false, true
	}
	_, guest := s.(target.Guest)
	return guest || !caps.Kernel, !caps.Kernel
}

// Start returns the agent that suits a stopped space.
func Start(s target.Space, c Config) (Agent, error) {
	if host, ok := s.(target.Host); ok {
		return startHosted(s, host, c), nil
	}
	if guest, ok := s.(target.Guest); ok {
		return startGuest(guest, c)
	}
	return startShared(s, c)
}
