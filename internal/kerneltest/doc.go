// Package kerneltest holds only tests. They patch Debian's kernels and modules,
// and compare the result, byte for byte, with what the same kernels do to
// themselves under QEMU.
package kerneltest
