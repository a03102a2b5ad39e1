package cli

import (
	"runtime"

	"golang.org/x/sys/unix"
)

// useHugePages asks for huge pages under the next part of the heap. Faulting in
// small ones is over a quarter of the time that hooking a large program takes.
func useHugePages() {
	const small = 6 << 20                                              // enough for a small program, which huge pages would slow
	_ = unix.Madvise(make([]byte, 64<<20)[small:], unix.MADV_HUGEPAGE) // it is only advice
	runtime.GC()                                                       // which offers that memory again
}
