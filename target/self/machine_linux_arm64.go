package self

import (
	"encoding/binary"
	"slices"

	"golang.org/x/sys/cpu"
	"golang.org/x/sys/unix"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/arch/arm64"
)

// machine is the registers of a call that is not running, and Go's while it is.
type machine struct {
	x [32]uint64
	state
	nzcv, fpsr, fpcr   uint64
	goSP, goG          uint64
	goFrame            [2]uint64 // x29, x30
	blocked, goBlocked uint64
	v                  [32][16]byte
}

func (m *machine) prepare(fn arch.Callee, args []uint64) {
	m.x, m.fpsr, m.fpcr = [32]uint64{16: fn.Addr, 30: startEntry()}, 0, 0
	copy(m.x[:], args)
}

// upcallThunk returns a function that makes an upcall. The assembly saves 128
// bits of each vector, so on a CPU with more there is a wrapper for the rest.
func upcallThunk(number int) []byte {
	thunk := plainThunk(number)
	if !hasScalable() {
		return thunk
	}
	// The upcall's frame lies below the stack pointer, so this steps over it.
	code := words(0xd14007ff, 0xf90003fe)                      // sub sp, sp, #4096; str x30, [sp]
	call := words(0x94000002, 0x14000001+uint32(len(thunk)/4)) // bl thunk; b past it
	code = arm64.Backend{}.AppendKept(code, append(call, thunk...))
	return append(code, words(0xf94003fe, 0x914007ff, 0xd65f03c0)...) // ldr x30, [sp]; add sp, sp, #4096; ret
}

func hasScalable() bool {
	const atHWCap2, sme = 26, 1 << 23
	auxv, _ := unix.Auxv()
	return cpu.ARM64.HasSVE || slices.ContainsFunc(auxv, func(a [2]uintptr) bool { return a[0] == atHWCap2 && a[1]&sme != 0 })
}

func words(insns ...uint32) []byte {
	code, _ := binary.Append(nil, binary.LittleEndian, insns)
	return code
}

func plainThunk(number int) []byte {
	code, _ := binary.Append(nil, binary.LittleEndian, struct {
		insns          [4]uint32
		number, upcall uint64
	}{[4]uint32{
		0xa9be47f0, // stp x16, x17, [sp, #-32]!
		0x58000071, // ldr x17, number
		0x58000090, // ldr x16, upcall
		0xd61f0200, // br x16
	}, uint64(number), upcallEntry()})
	return code
}
