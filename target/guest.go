package target

import "github.com/ktext/ktext/arch"

// Guest is the Space of a running kernel. Its threads are CPUs.
type Guest interface {
	Space

	// Current returns the task on the CPU with the given [Thread.ID]. It works
	// where Threads does.
	Current(cpu int) (Task, error)
	// TaskAt describes the task_struct at addr. It works at any time.
	TaskAt(addr uint64) (Task, error)
	// TaskLayout tells code that runs in the kernel where to find those facts.
	TaskLayout() TaskLayout

	// Pause calls f while no CPU runs and the guest's clocks stand still. Unlike
	// Stop it waits for nobody, and f may only use Read and Write.
	Pause(f func() error) error

	// Held returns the text that the kernel's own ftrace and kprobes have taken
	// for now, as loaded, in order of address and not overlapping.
	Held() ([]arch.Range, error)
}

// Yielder is an Observer of a [Guest] that gives way to the kernel's own patching.
type Yielder interface {
	// HeldChanged comes before the kernel touches text that it has taken, and
	// after it has let go of some. When the call returns, all text in
	// [Guest.Held] must be as the observer found it.
	HeldChanged(s Space)
}

// Blacklister is an Object with functions that may be traced, but that Linux
// keeps kprobes out of. Text that is closed to both is [Guarded].
type Blacklister interface {
	// Blacklisted reports whether addr, as linked, is on the kprobe blacklist.
	Blacklisted(addr uint64) (bool, error)
}

// Task is a thread of a kernel, with its IDs in the first PID namespace.
type Task struct {
	// Addr is its task_struct.
	Addr     uint64
	PID, TID int
	Comm     string
	// Dead is set once it has run for the last time.
	Dead bool
}

// TaskLayout is where a kernel keeps the facts about its running task.
type TaskLayout struct {
	// Current is the Imm with which [arch.OpThread] gives the task_struct.
	Current int64
	// CPU, PID and TID are offsets in it of 32-bit numbers.
	CPU, PID, TID int
	// Gate, unless zero, is the Imm with which OpThread gives a word that has
	// none of the bits of GateMask while the CPU may not be traced.
	Gate     int64
	GateMask uint64
}
