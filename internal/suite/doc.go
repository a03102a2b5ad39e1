// Package suite holds the tests that every architecture and target must pass:
// self-checking programs full of hard cases, run under each way of taking a hit.
//
// The same tests run on this machine, on big-endian ppc64 behind the GDB stub of
// qemu-user, and inside Debian's kernels for the other architectures.
package suite
