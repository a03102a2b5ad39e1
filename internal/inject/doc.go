// Package inject is what the targets that drive a stopped Linux program have
// in common, whether they reach it by ptrace or through a GDB stub: making it
// run system calls and functions, borrowing its memory, waiting for its
// loader, and searching its stacks.
package inject
