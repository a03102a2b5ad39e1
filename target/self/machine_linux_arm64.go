package self

import (
	"encoding/binary"

	"github.com/ktext/ktext/arch"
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

func upcallThunk(number int) []byte {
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
