// Package arch defines what ktext must know about an instruction set.
//
// A backend is pure: bytes and addresses in, bytes and facts out. It does no
// I/O, keeps no state and is blind to the host. It comes in three levels, each
// of which includes the one before:
//
//   - [Backend] knows call sites, which is enough for patch, for ftrace's
//     records and for reading and patching files.
//   - [Prober] decodes and moves instructions, which adds kprobes.
//   - [Emitter] compiles small [Program]s, which adds jump probes and tracers
//     that run inside the target.
//
// Methods named Append… add code to the end of dst and return the longer
// slice. Their parameter at is the address of the first byte that they add.
//
// Package archtest checks a backend, and docs/porting.md leads through
// writing one.
package arch
