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
	// vectors is an XSAVE area, of which a quick save fills only the SSE part.
	vectors [2688]byte
	state
	quick            bool
	fn               uint64
	args             [6]uint64
	goSP, goBP, goPC uint64
}

// The ways to save vector state, from the slowest CPUs to the newest.
const (
	useFXSAVE = iota
	useXSAVE
	// askCPU saves only the SSE registers if XGETBV says that the others are
	// not in use (SDM volume 1, 13.6), which is ten times as quick as XSAVE.
	askCPU
)

var vectorSaving = func() uint8 {
	switch {
	case !cpu.X86.HasOSXSAVE:
		return useFXSAVE
	case !cpu.X86.HasAVX || xsaveFeatures()&4 == 0:
		return useXSAVE
	}
	return askCPU
}()

// xsaveFeatures returns EAX of CPUID leaf 13, subleaf 1.
func xsaveFeatures() uint32

// run calls the function that m was prepared for, and serves its upcalls. The
// loop is in assembly so that every return matches a call, as the CPU predicts.
func run(c *call, m *machine)

func (m *machine) prepare(fn arch.Callee, args []uint64) {
	m.fn, m.args = fn.Addr, [6]uint64{}
	for i, arg := range args {
		m.args[i] = arg
	}
}

// upcallThunk returns push $number; jmp upcallEntry.
func upcallThunk(number int) []byte {
	code := binary.LittleEndian.AppendUint32([]byte{0x68}, uint32(number))
	return binary.LittleEndian.AppendUint64(append(code, 0xff, 0x25, 0, 0, 0, 0), upcallEntry())
}
