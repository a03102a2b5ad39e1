package self

import (
	"encoding/binary"

	"github.com/ktext/ktext/arch"
)

// machine is the registers of a call that is not running, and Go's while it is.
type machine struct {
	r  [32]uint64
	lr uint64
	state
	cr, xer, fpscr         uint64
	goSP, goTOC, goLR, goG uint64
	blocked, goBlocked     uint64
	vs                     [64][16]byte
}

func (m *machine) prepare(fn arch.Callee, args []uint64) {
	m.r, m.lr, m.fpscr = [32]uint64{2: fn.TOC, 12: fn.Addr}, startEntry(), 0
	copy(m.r[3:], args)
}

func upcallThunk(number int) []byte {
	to := upcallEntry()
	code, _ := binary.Append(nil, binary.LittleEndian, []uint32{
		0xf961fff8,                         // std r11, -8(r1)
		0xf981fff0,                         // std r12, -16(r1)
		0xf841ffe8,                         // std r2, -24(r1)
		0x3d800000 | uint32(to>>48),        // lis r12
		0x618c0000 | uint32(to>>32)&0xffff, // ori r12, r12
		0x798c07c6,                         // sldi r12, r12, 32
		0x658c0000 | uint32(to)>>16,        // oris r12, r12
		0x618c0000 | uint32(to)&0xffff,     // ori r12, r12
		0x7d8903a6,                         // mtctr r12
		0x3d600000 | uint32(number)>>16,    // lis r11
		0x616b0000 | uint32(number)&0xffff, // ori r11, r11
		0x4e800420,                         // bctr
	})
	return code
}
