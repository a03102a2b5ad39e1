package process

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/cpu"
	"golang.org/x/sys/unix"
)

// Words of struct user_regs_struct.
const (
	rawR11     = 6
	rawR10     = 7
	rawR9      = 8
	rawR8      = 9
	rawRAX     = 10
	rawRCX     = 11
	rawRDX     = 12
	rawRSI     = 13
	rawRDI     = 14
	rawOrigRAX = 15
	rawRIP     = 16
	rawFlags   = 18
	rawRSP     = 19
	rawFSBase  = 21
	rawWords   = 27
)

const (
	trapCode = 0x80 // int3 gives SI_KERNEL
)

func (t *thread) wipedBySyscall() ([]vectors, error) { return nil, nil }

// vectorsForCall empties the x87 stack, as a function expects (psABI, "Registers").
func (t *thread) vectorsForCall() ([]vectors, error) {
	const status, tags = 2, 4 // in the area of fxsave; a tag is set for each register in use
	saved, err := t.getVectors(unix.NT_PRFPREG, unix.NT_X86_XSTATE)
	if len(saved) == 0 || saved[0].data[tags] == 0 {
		return saved, err
	}
	empty := vectors{saved[0].kind, slices.Clone(saved[0].data)}
	clear(empty.data[status : tags+1])
	return saved, t.putVectors(empty)
}

func (t *thread) pointer() (uint64, error) { return t.raw[rawFSBase], nil }

// syscall returns the call that the thread is returning from, and its error.
func (r *rawRegs) syscall() (number uint64, errno unix.Errno, ok bool) {
	return r[rawOrigRAX], unix.Errno(-r[rawRAX]), int64(r[rawOrigRAX]) >= 0
}

func (r *rawRegs) setErrno(errno unix.Errno) { r[rawRAX] = -uint64(errno) }
func (r *rawRegs) forgetSyscall()            { r[rawOrigRAX] = ^uint64(0) }
func (t *thread) leaveSyscall()              {}

// checkCPU fails unless programs may use crc32 and rdfsbase.
func checkCPU() error {
	const atHWCap2, fsgsbase = 26, 1 << 1
	auxv, _ := unix.Auxv()
	if cpu.X86.HasSSE42 && slices.ContainsFunc(auxv, func(a [2]uintptr) bool { return a[0] == atHWCap2 && a[1]&fsgsbase != 0 }) {
		return nil
	}
	return fmt.Errorf("code that runs in the target needs SSE4.2 and FSGSBASE: Linux 5.9 or later, "+
		"on a CPU that has them, without nofsgsbase: %w", errors.ErrUnsupported)
}

// swapContext is a call that sets the signal mask, on ppc64 only.
const swapContext = 1 << 63

var hostUnrestarted = []uint64{unix.SYS_EPOLL_WAIT, unix.SYS_SEMOP}

// announcer is a function that only calls getpid: push $39; pop %rax; syscall; ret.
var announcer = []byte{0x6a, unix.SYS_GETPID, 0x58, 0x0f, 0x05, 0xc3}

func (t *thread) keepRestart(uint64) error { return nil }

// callEnd turns a function's return into a system call, with the result as its
// first argument: mov %rax, %rdi; mov $39, %eax.
var callEnd = []byte{0x48, 0x89, 0xc7, 0xb8, unix.SYS_GETPID, 0, 0, 0}

// lifeline returns a system call instruction, and then code that gives the
// thread back its mask and its fetched registers. That runs only if we die.
// With afterCall, it begins with callEnd, and may use the stack.
func (t *thread) lifeline(mask uint64, afterCall bool) []byte {
	r := t.raw
	if number, errno, _ := r.syscall(); r.rewindsOnResume() {
		if r[rawRIP], r[rawRAX] = r[rawRIP]-2, number; errno == restartBlock {
			r[rawRAX] = unix.SYS_RESTART_SYSCALL
		}
	}
	var code []byte
	if afterCall {
		code = slices.Clone(callEnd)
	}
	code = append(code, 0x0f, 0x05) // syscall
	word := func(v uint64) { code = binary.LittleEndian.AppendUint64(code, v) }
	mov := func(reg byte, v uint64) { // movabs, which leaves the flags alone
		code = append(code, 0x48|reg>>3, 0xb8|reg&7)
		word(v)
	}
	const rax, rcx, rdx, rsp, rsi, rdi = 0, 1, 2, 4, 6, 7
	code = append(code, 0xeb, 8) // jmp over the mask
	word(mask)
	code = append(code, 0x48, 0x8d, 0x35, 0xf1, 0xff, 0xff, 0xff) // lea -15(%rip), %rsi
	mov(rax, unix.SYS_RT_SIGPROCMASK)
	mov(rdi, unix.SIG_SETMASK)
	mov(rdx, 0)
	mov(10, 8)
	code = append(code, 0x0f, 0x05) // syscall
	for _, m := range [...]struct{ reg, raw byte }{
		{rax, rawRAX}, {rcx, rawRCX}, {rdx, rawRDX}, {rsi, rawRSI}, {rdi, rawRDI}, {8, rawR8}, {9, rawR9}, {10, rawR10}, {11, rawR11},
	} {
		mov(m.reg, r[m.raw])
	}
	if afterCall {
		code = binary.LittleEndian.AppendUint32(append(code, 0x68), uint32(r[rawFlags])) // push
		code = append(code, 0x9d)                                                        // popf
		mov(rsp, r[rawRSP])
	}
	code = append(code, 0xff, 0x25, 0, 0, 0, 0) // jmp *0(%rip)
	word(r[rawRIP])
	return code
}
