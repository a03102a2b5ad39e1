package kprobes

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"os"
	"strings"
	"sync"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/internal/detour"
	"github.com/ktext/ktext/target"
)

// Hit is a thread at a probe. It is valid until the handler returns, and what
// the handler changes takes effect then.
type Hit struct {
	raw *detour.Hit
	c   *convention
}

// Space returns the thread's address space, for reading and writing memory.
func (h Hit) Space() target.Space { return h.raw.Space }

// PID returns the thread's process.
func (h Hit) PID() int { return h.raw.Space.PID() }

// TID returns the thread, or in a kernel the CPU.
func (h Hit) TID() int { return h.raw.TID }

// IDs returns the process and thread, which in a kernel are the current task's.
func (h Hit) IDs() (pid, tid int) {
	if _, ok := h.raw.Space.(target.Guest); ok {
		task := h.Task()
		return task.PID, task.TID
	}
	return h.PID(), h.TID()
}

// Task is IDs and the command name, which is empty if it cannot be found.
func (h Hit) Task() target.Task {
	if guest, ok := h.raw.Space.(target.Guest); ok {
		task, _ := guest.Current(h.TID())
		return task
	}
	task := target.Task{PID: h.PID(), TID: h.TID()}
	if h.c.local {
		comm, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%d/comm", task.PID, task.TID))
		task.Comm = strings.TrimSuffix(string(comm), "\n")
	}
	return task
}

// Bias returns what the probed module's addresses are loaded above.
func (h Hit) Bias() uint64 { return h.raw.Bias }

// Regs returns the registers, which [arch.ABI.Reg] indexes by name.
func (h Hit) Regs() *arch.Regs { return h.raw.Regs }

// PC returns the probed instruction, or in a post handler the next.
func (h Hit) PC() uint64 { return h.raw.Regs[h.c.abi.PC] }

// SP returns the stack pointer.
func (h Hit) SP() uint64 { return h.raw.Regs[h.c.abi.SP] }

// Jump sets the PC. A pre handler returns its result.
func (h Hit) Jump(addr uint64) Verdict {
	h.raw.Regs[h.c.abi.PC] = addr
	return Diverted
}

// Arg returns integer argument i, from 0, at a function's entry. It is zero if
// the argument is in memory that cannot be read.
func (h Hit) Arg(i int) uint64 {
	if i < len(h.c.args) {
		return h.raw.Regs[h.c.args[i]]
	}
	v, _ := h.Word(h.SP() + uint64(h.c.stackArg(i)))
	return v
}

// SetArg changes integer argument i, from 0, at a function's entry.
func (h Hit) SetArg(i int, v uint64) error {
	if i < len(h.c.args) {
		h.raw.Regs[h.c.args[i]] = v
		return nil
	}
	word := words.Get().(*[8]byte)
	defer words.Put(word)
	h.c.order.PutUint64(word[:], v)
	return h.raw.Space.Write(h.SP()+uint64(h.c.stackArg(i)), word[:])
}

// Result returns the integer result, in a return handler.
func (h Hit) Result() uint64 { return h.raw.Regs[h.c.result] }

// SetResult changes the integer result, in a return handler.
func (h Hit) SetResult(v uint64) { h.raw.Regs[h.c.result] = v }

// ReturnAddr returns where the function will return to, at its entry.
func (h Hit) ReturnAddr() (uint64, error) {
	if link := h.c.abi.Link; link != arch.NoReg {
		return h.raw.Regs[link], nil
	}
	return h.Word(h.SP())
}

// Return makes the function return a result at once, from its entry. A pre
// handler returns its verdict, which is Continue if the stack cannot be read.
func (h Hit) Return(result uint64) Verdict {
	to, err := h.ReturnAddr()
	if err != nil {
		return Continue
	}
	h.SetResult(result)
	h.raw.Regs[h.c.abi.SP] += h.c.pushed
	return h.Jump(to)
}

// words holds buffers, which would escape from a handler's stack.
var words = sync.Pool{New: func() any { return new([8]byte) }}

// Word reads 64 bits of the target's memory.
func (h Hit) Word(addr uint64) (uint64, error) { return readWord(h.raw.Space, h.c.order, addr) }

func readWord(space target.Space, order binary.ByteOrder, addr uint64) (uint64, error) {
	word := words.Get().(*[8]byte)
	defer words.Put(word)
	if err := space.Read(addr, word[:]); err != nil {
		return 0, err
	}
	return order.Uint64(word[:]), nil
}

// CString reads the string at addr into buf, and returns it without its NUL. A
// longer string is cut off.
func (h Hit) CString(addr uint64, buf []byte) ([]byte, error) {
	// Reading in aligned pieces keeps clear of an unmapped page after the string.
	const piece = 256
	for n := 0; n < len(buf); {
		at := addr + uint64(n)
		part := buf[n:min(len(buf), n+int(piece-at%piece))]
		if err := h.raw.Space.Read(at, part); err != nil {
			return nil, err
		}
		if end := bytes.IndexByte(part, 0); end >= 0 {
			return buf[:n+end], nil
		}
		n += len(part)
	}
	return buf, nil
}
