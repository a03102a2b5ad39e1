package self

import (
	"encoding/binary"

	"golang.org/x/sys/cpu"

	"github.com/ktext/ktext/arch"
)

const (
	// pushedByCall is the size of what a call instruction puts on the stack.
	pushedByCall = 8
	// savedInMachine is how much of a machine may hold addresses. Here the
	// general registers are saved on the stack.
	savedInMachine = 0
)

// machine is the registers of a call that is not running, and Go's while it is.
type machine struct {
	vectors [32][64]byte
	masks   [8]uint64
	state
	mxcsr uint32
	// narrow is set if the first 16 vectors are zero above their SSE part. They
	// are then restored in a way that spares SSE code Intel's penalty for
	// mixing it with AVX.
	narrow           bool
	fn               uint64
	args             [6]uint64
	goSP, goBP, goPC uint64
}

// vectorWidth is the size of a vector register in bytes.
var vectorWidth = func() uint8 {
	switch {
	case cpu.X86.HasAVX512F && cpu.X86.HasAVX512BW:
		return 64
	case cpu.X86.HasAVX:
		return 32
	}
	return 16
}()

// run calls the function that m was prepared for, and serves its upcalls.
func run(c *call, m *machine) {
	// Go never uses the x87, so an upcall leaves it to the thread.
	if c.nested {
		var outer [108]byte
		suspendX87(&outer)
		defer resumeX87(&outer)
	}
	defer func() {
		if m.upcall != 0 { // a handler has panicked
			var abandoned [108]byte
			suspendX87(&abandoned)
		}
	}()
	loop(c, m)
}

var _ = serve // which only loop calls

// loop is in assembly so that every return matches a call, as the CPU predicts.
func loop(c *call, m *machine)

//go:noescape
func suspendX87(area *[108]byte)

//go:noescape
func resumeX87(area *[108]byte)

func (m *machine) prepare(fn arch.Callee, args []uint64) {
	m.fn, m.args = fn.Addr, [6]uint64{}
	copy(m.args[:], args)
}

// upcallThunk returns push $number; jmp upcallEntry.
func upcallThunk(number int) []byte {
	code := binary.LittleEndian.AppendUint32([]byte{0x68}, uint32(number))
	return binary.LittleEndian.AppendUint64(append(code, 0xff, 0x25, 0, 0, 0, 0), upcallEntry())
}
