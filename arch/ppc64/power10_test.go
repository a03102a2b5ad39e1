package ppc64_test

import (
	"testing"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/arch/archtest/exectest"
	"github.com/ktext/ktext/internal/ports"
	"github.com/ktext/ktext/internal/testenv"
)

// TestMovedPrefixedInstructions runs them apart from exectest's usual ones,
// since only a Power10 has them.
func TestMovedPrefixedInstructions(t *testing.T) {
	for _, p := range []ports.Port{ports.PPC64LE(), ports.PPC64()} {
		t.Run(p.Tools.Arch, func(t *testing.T) {
			order := p.Backend.Info().ByteOrder
			p.Backend = struct{ arch.Prober }{p.Backend.(arch.Prober)}
			p.Samples, p.Insns = nil, nil
			for _, words := range [][2]uint32{
				{0x06100000, 0x38600100}, // pla r3,256
				{0x0613ffff, 0x3800ff00}, // pla r0,-256
				{0x04100000, 0xe4000100}, // pld r0,256
				{0x04100000, 0xe5600100}, // pld r11,256
				{0x06100000, 0x81400100}, // plwz r10,256
				{0x06100000, 0xc8200100}, // plfd f1,256
				{0x04100000, 0xcc400100}, // plxv vs34,256
				{0x06000001, 0x38640000}, // paddi r3,r4,65536
			} {
				insn := make([]byte, 8)
				order.PutUint32(insn, words[0])
				order.PutUint32(insn[4:], words[1])
				p.Insns = append(p.Insns, insn)
			}
			exectest.Test(t, p.Port, testenv.Tool(t, p.Tools.QEMU, "qemu-user"), "-cpu", "power10")
		})
	}
}
