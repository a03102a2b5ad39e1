package inject

import (
	"bytes"
	"errors"
	"fmt"
	"syscall"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/patch"
)

// ErrStreaming refuses a call in a mode that ordinary functions cannot run in.
var ErrStreaming = fmt.Errorf("the thread is in SME's streaming mode, where it cannot call a function; try again: %w", errors.ErrUnsupported)

// FindSyscall returns the address of a system call instruction in text, which
// is executable, so that a thread can borrow it.
func FindSyscall(b arch.Prober, mem patch.Text, text []arch.Range) (uint64, error) {
	insn, align := b.ABI().System.Insn, b.Info().Align
	buf := make([]byte, 16<<10)
	for _, r := range text {
		for addr := r.Start; addr < r.End; addr += uint64(len(buf)) {
			chunk := buf[:min(uint64(len(buf)), r.End-addr)]
			if mem.Read(addr, chunk) != nil {
				break
			}
			for off := 0; ; off++ {
				i := bytes.Index(chunk[off:], insn)
				if i < 0 {
					break
				}
				if off += i; off%align == 0 {
					return addr + uint64(off), nil
				}
			}
		}
	}
	return 0, errors.New("the program has no system call instruction to borrow")
}

// SetSyscall makes r the registers of a thread that is about to make a system
// call with the instruction at addr.
func SetSyscall(abi *arch.ABI, r *arch.Regs, addr, number uint64, args ...uint64) {
	r[abi.PC] = addr
	for i, arg := range args {
		r[abi.System.Args[i]] = arg
	}
	r[abi.System.Number] = number
}

// SyscallResult returns the outcome of the system call that left r.
func SyscallResult(abi *arch.ABI, r *arch.Regs) (uint64, error) {
	const maxErrno = 4095
	sys := &abi.System
	result := r[sys.Result]
	switch {
	case sys.ErrorMask != 0 && r[sys.ErrorReg]&sys.ErrorMask != 0:
		return 0, syscall.Errno(result)
	case sys.ErrorMask == 0 && result != 0 && -result <= maxErrno:
		return 0, syscall.Errno(-result)
	}
	return result, nil
}

// SetCall makes r the registers of a thread that has just called fn from ret,
// in a frame below everything that is live on its stack.
func SetCall(b arch.Prober, mem patch.Text, r *arch.Regs, fn arch.Callee, ret uint64, args ...uint64) error {
	abi := b.ABI()
	if len(args) > len(abi.Args) {
		return fmt.Errorf("a call takes at most %d arguments: %w", len(abi.Args), errors.ErrUnsupported)
	}
	// A callee may write to the part of its caller's frame below StackArgs.
	sp := (r[abi.SP] - uint64(abi.RedZone+abi.StackArgs)) &^ 15
	first := r[abi.SP] // a frame's header starts with the back chain
	if abi.Link == arch.NoReg {
		sp, first = sp-8, ret
	} else {
		r[abi.Link] = ret
	}
	if abi.StackArgs > 0 {
		var word [8]byte
		b.Info().ByteOrder.PutUint64(word[:], first)
		if err := mem.Write(sp, word[:]); err != nil {
			return err
		}
	}
	r[abi.SP], r[abi.PC] = sp, fn.Addr
	r[abi.Result] = 0 // on x86-64, how many vector registers a variadic function gets
	if abi.CallBits != 0 {
		r[abi.Flags] &^= abi.CallBits
	}
	if abi.Callee != arch.NoReg {
		r[abi.Callee] = fn.Addr
	}
	if abi.TOC != arch.NoReg && fn.TOC != 0 {
		r[abi.TOC] = fn.TOC
	}
	for i, arg := range args {
		r[abi.Args[i]] = arg
	}
	return nil
}

// Word reads 64 bits.
func Word(b arch.Backend, mem patch.Text, addr uint64) (uint64, error) {
	var word [8]byte
	err := mem.Read(addr, word[:])
	return b.Info().ByteOrder.Uint64(word[:]), err
}
