package process

import "golang.org/x/sys/unix"

// Words of struct pt_regs.
const (
	rawR0    = 0
	rawR3    = 3
	rawR13   = 13
	rawCCR   = 38
	rawTrap  = 40
	rawWords = 44
)

const (
	trapCode = 1 // TRAP_BRKPT
)

// Linux preserves them all (its syscall64-abi.rst, "Register preservation rules").
func (t *thread) wipedBySyscall() ([]vectors, error) { return nil, nil }

func (t *thread) vectorsForCall() ([]vectors, error) {
	return t.getVectors(unix.NT_PRFPREG, unix.NT_PPC_VMX, unix.NT_PPC_VSX)
}

// The interrupt vectors of sc, which reports an error in CR0.SO, and of scv,
// which negates it.
const (
	vectorSC  = 0xc00
	vectorSCV = 0x3000
	cr0SO     = 1 << 28
)

func (t *thread) pointer() (uint64, error) { return t.raw[rawR13], nil }

// syscall returns the call that the thread is returning from, and its error.
func (r *rawRegs) syscall() (number uint64, errno unix.Errno, ok bool) {
	switch r[rawTrap] {
	case vectorSC:
		return r[rawR0], unix.Errno(r[rawR3]), r[rawCCR]&cr0SO != 0
	case vectorSCV:
		return r[rawR0], unix.Errno(-r[rawR3]), true
	}
	return 0, 0, false
}

func (r *rawRegs) setErrno(errno unix.Errno) {
	if r[rawR3] = uint64(errno); r[rawTrap] == vectorSCV {
		r[rawR3] = -r[rawR3]
	}
}

func (r *rawRegs) forgetSyscall() { r[rawTrap] = 0 }
func (t *thread) leaveSyscall()   {}

func checkCPU() error { return nil }

// swapContext is a call that sets the signal mask.
const swapContext = unix.SYS_SWAPCONTEXT

// glibc makes semop and semtimedop through ipc.
var hostUnrestarted = []uint64{unix.SYS_EPOLL_WAIT, unix.SYS_IPC, unix.SYS_RECV, unix.SYS_SEND}

// announcer is a function that only calls getpid: li r0,20; sc; blr.
var announcer = []byte{unix.SYS_GETPID, 0, 0, 0x38, 2, 0, 0, 0x44, 0x20, 0, 0x80, 0x4e}

func (t *thread) keepRestart(uint64) error { return nil }

// No jump reaches everywhere without the use of a register.
func (t *thread) lifeline(uint64, bool) []byte { return nil }
