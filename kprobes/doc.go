// Package kprobes puts probes on any instruction of code that was never
// compiled for tracing, with the semantics of Linux's kprobes.
//
// A [Session] holds the probes of one [target.Target]. A [Probe] counts or
// records the hits of an instruction, or runs Go handlers before and after it.
// A [ReturnProbe] runs a handler when a function returns, and a [Redirect]
// sends its calls to another function. Probes hold through fork and exec, and
// one that names a module waits until that module is loaded.
//
// Each probe takes the fastest way that is safe, and [Probe.Mode] says which:
// a jump to code that counts or records inside the target, a jump to a Go
// handler, or a trap. Closing the session, or the target, restores every byte.
//
// # Handlers
//
// A thread waits for its handler, and other threads may wait behind it, so a
// handler must not block. It may be called from several goroutines at once. It
// may call the session, at the cost of a stop of the target. A handler that
// panics ends all probing of the target, which is restored and runs on; see
// [Session.Err]. Taking a hit allocates nothing and takes no lock.
//
// Package kprobes/events prints hits from Linux's kprobe_events syntax, and
// kprobes/tapset has SystemTap's probe points and process events.
package kprobes
