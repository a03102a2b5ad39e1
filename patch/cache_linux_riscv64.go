package patch

import (
	"os"

	"golang.org/x/sys/unix"
)

// FENCE.I both flushes and serialises, so syncCores does all there is to do.
const coherent = true

func flushCaches(_, _ uint64) {}

func prepareSync() error { return syncCores() }

// syncCores has every hart that runs this process execute FENCE.I.
func syncCores() error {
	if _, _, errno := unix.Syscall(unix.SYS_RISCV_FLUSH_ICACHE, 0, ^uintptr(0), 0); errno != 0 {
		return os.NewSyscallError("riscv_flush_icache", errno)
	}
	return nil
}
