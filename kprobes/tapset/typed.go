package tapset

import (
	"errors"

	"github.com/ktext/ktext/kprobes"
	"github.com/ktext/ktext/kprobes/events"
	"github.com/ktext/ktext/target"
)

// Context is when a process event happened, and in which task.
type Context struct {
	// Time is in nanoseconds on the target's monotonic clock.
	Time     int64
	PID, TID int
	Comm     string
}

// Create is process.create: the context has made a process, thread or kernel thread.
type Create struct {
	Context
	Task target.Task
}

// Start is process.start: the context is new, and about to run for the first time.
type Start struct{ Context }

// Exec is process.exec: the context attempts to run a program.
type Exec struct {
	Context
	Filename string
	// Err is why the name is unavailable, as when the caller gave a bad pointer.
	Err error
}

// ExecComplete is process.exec.complete: the context is the new program, or the
// caller if the attempt failed.
type ExecComplete struct {
	Context
	// Errno is zero or negative.
	Errno   int
	Success bool
}

// Exit is process.exit: the context ends.
type Exit struct {
	Context
	// Code is the raw wait status.
	Code int
}

// Release is process.release: the context lets go of a task that has ended.
type Release struct {
	Context
	Task target.Task
}

// SignalSend is process.signal.send: the context sends a signal that is not ignored.
type SignalSend struct {
	Context
	Signal     int
	SignalName string
	Task       target.Task
	// Shared is set if any thread of the task's process may take it.
	Shared bool
}

// SignalHandle is process.signal.handle: the context is about to run a handler.
type SignalHandle struct {
	Context
	Signal     int
	SignalName string
}

// ProcessHandlers get the process events, one at a time and in order, while the
// kernel waits. An event whose handler is nil is not probed.
type ProcessHandlers struct {
	Create       func(Create)
	Start        func(Start)
	Exec         func(Exec)
	ExecComplete func(ExecComplete)
	Exit         func(Exit)
	Release      func(Release)
	SignalSend   func(SignalSend)
	SignalHandle func(SignalHandle)
}

// WatchProcesses probes the process events of a kernel.
func WatchProcesses(session *kprobes.Session, h ProcessHandlers) (*Set, error) {
	w := &watch{handlers: map[string]func(typed){}}
	on(w, "process.create", h.Create, func(e typed) Create { return Create{e.Context, e.task()} })
	on(w, "process.start", h.Start, func(e typed) Start { return Start{e.Context} })
	on(w, "process.exec", h.Exec, func(e typed) Exec {
		if name := e.get("filename"); name.Kind == events.Unavailable {
			return Exec{e.Context, "", errors.New(name.Text)}
		}
		return Exec{e.Context, e.get("filename").Text, nil}
	})
	on(w, "process.exec.complete", h.ExecComplete, func(e typed) ExecComplete {
		return ExecComplete{e.Context, e.number("errno"), e.number("success") != 0}
	})
	on(w, "process.exit", h.Exit, func(e typed) Exit { return Exit{e.Context, e.number("code")} })
	on(w, "process.release", h.Release, func(e typed) Release { return Release{e.Context, e.task()} })
	on(w, "process.signal.send", h.SignalSend, func(e typed) SignalSend {
		return SignalSend{e.Context, e.number("signal"), e.text("signal_name"), e.task(), e.number("shared") != 0}
	})
	on(w, "process.signal.handle", h.SignalHandle, func(e typed) SignalHandle {
		return SignalHandle{e.Context, e.number("signal"), e.text("signal_name")}
	})
	return Register(session, w.specs, Options{Emit: func(e *events.Event) {
		w.handlers[e.Probe](typed{Context{e.Time, e.PID, e.TID, e.Comm}, e.Args})
	}})
}

type watch struct {
	specs    []*Spec
	handlers map[string]func(typed)
}

func on[E any](w *watch, alias string, handler func(E), convert func(typed) E) {
	if handler != nil {
		w.specs = append(w.specs, &Spec{points: []point{{glob: alias}}})
		w.handlers[alias] = func(e typed) { handler(convert(e)) }
	}
}

// typed is an event on its way to a type.
type typed struct {
	Context
	variables
}

func (e typed) number(name string) int { return int(e.get(name).Number) }

func (e typed) text(name string) string {
	if v := e.get(name); v.Kind == events.Text {
		return v.Text
	}
	return ""
}

func (e typed) task() target.Task {
	return target.Task{Addr: e.get("task").Number, PID: e.number("task" + taskPID), TID: e.number("task" + taskTID), Comm: e.text("task" + taskComm)}
}
