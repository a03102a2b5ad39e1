package process

import (
	"cmp"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/ktext/ktext/internal/inject"
)

const (
	rawWords = 34 // struct user_pt_regs
	trapCode = 1  // TRAP_BRKPT
)

// wipedBySyscall returns the scalable registers, if they are in use. Setting
// NT_ARM_SSVE enters streaming mode and setting NT_ARM_SVE leaves it, so this is
// only the one that has the registers (Linux's sve.rst, "ptrace extensions").
func (t *thread) wipedBySyscall() ([]vectors, error) {
	const flags, regsSVE = 12, 1 // in struct user_sve_header
	sets, err := t.getVectors(unix.NT_ARM_SSVE, unix.NT_ARM_SVE)
	return slices.DeleteFunc(sets, func(set vectors) bool { return len(set.data) <= flags || set.data[flags]&regsSVE == 0 }), err
}

func (t *thread) vectorsForCall() ([]vectors, error) {
	scalable, err := t.wipedBySyscall()
	if err != nil {
		return nil, err
	}
	if len(scalable) > 0 && scalable[0].kind == unix.NT_ARM_SSVE {
		return nil, inject.ErrStreaming
	}
	// Setting NT_PRFPREG clears the upper bits of SVE's registers, so those follow.
	fixed, err := t.getVectors(unix.NT_PRFPREG)
	return append(fixed, scalable...), err
}

func (t *thread) pointer() (uint64, error) {
	var tpidr [1]uint64
	_, err := regset(unix.PTRACE_GETREGSET, t.tid, unix.NT_ARM_TLS, tpidr[:])
	return tpidr[0], err
}

// The kernel has put a thread back on an interrupted call before it stops.
func (*rawRegs) syscall() (number uint64, errno unix.Errno, ok bool) { return 0, 0, false }
func (*rawRegs) forgetSyscall()                                      {}

// leaveSyscall keeps the kernel from taking a restored x0 for our call's result.
func (t *thread) leaveSyscall() {
	_, _ = regset(unix.PTRACE_SETREGSET, t.tid, unix.NT_ARM_SYSTEM_CALL, []int32{-1}) // fails only if it has died
}

func checkCPU() error { return nil }

// swapContext is a call that sets the signal mask, on ppc64 only.
const swapContext = 1 << 63

var hostUnrestarted []uint64

// announcer is a function that only calls getpid: mov x8,#172; svc #0; ret.
var announcer = []byte{0x88, 0x15, 0x80, 0xd2, 1, 0, 0, 0xd4, 0xc0, 0x03, 0x5f, 0xd6}

// keepRestart lets the kernel choose how an interrupted call goes on. It turns
// a timed wait into restart_syscall only as the thread resumes on that very
// instruction, and the wait would otherwise start afresh.
func (t *thread) keepRestart(mask uint64) error {
	if err := t.fetch(); err != nil || !t.restarts() {
		return err
	}
	saved := t.raw
	return t.masked(mask, 0, func() error {
		if err := cmp.Or(t.toSyscallStop(), t.fetch()); err != nil {
			return err
		}
		saved[rawX8] = t.raw[rawX8]
		t.leaveSyscall()
		return cmp.Or(t.toSyscallStop(), t.store(saved))
	})
}

// No jump reaches everywhere without the use of a register.
func (t *thread) lifeline(uint64, bool) []byte { return nil }
