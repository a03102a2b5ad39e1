// Package ftrace calls you at the start of functions, as Linux's ftrace does,
// and builds tracers on that.
//
// An [Ftrace] keeps a record of each call site and of the [Ops] attached to it.
// Over a bare patcher ([New]), ops name trampolines and sites are switched to
// call them. Over a running target ([Attach]), ops may be Go callbacks instead,
// and functions need no site.
//
// [Trace] records a running target's calls into a file, which package report
// reads. Package filter has the syntax by which both choose functions.
//
// Failures match Linux's errno for them under [errors.Is]. Everything here is
// safe for concurrent use, and must be closed to get the original text back.
package ftrace
