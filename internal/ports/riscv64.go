package ports

import (
	"encoding/binary"

	"golang.org/x/arch/riscv64/riscv64asm"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/arch/archtest"
	"github.com/ktext/ktext/arch/riscv64"
	"github.com/ktext/ktext/internal/testenv"
)

// RISCV64 describes the riscv64 backend.
func RISCV64() Port {
	const (
		nop = 0x00000013
		add = 0x00b50533 // add a0, a0, a1
		ret = 0x00008067
	)
	le := binary.LittleEndian
	insns := eachWord(le,
		add, 0xfe113c23, // sd ra, -8(sp)
		0x00000517, 0xfffff317, 0x00001097, 0x00000017, // auipc a0, t1, ra; lpad
		0x1000006f, 0xf01ff06f, 0x100000ef, 0x100002ef, // j, j, jal ra, jal t0
		0x10b50063, 0xf0b510e3, 0x10b54063, 0x10b57063, // beq, bne, blt, bgeu
		0x00030067, 0x002780e7, 0x000e0367, ret, // jr t1; jalr 2(a5); jalr t1, t3
	)
	insns = append(insns,
		unhex("2e95"), unhex("01a2"), unhex("01b7"), // c.add, c.j, c.j
		unhex("21c1"), unhex("e1f3"), // c.beqz a0, c.bnez a5
		unhex("8287"), unhex("8297"), unhex("8280"), // c.jr a5, c.jalr a5, c.ret
		words(le, 0x00000097, 0x100080e7), // call
		words(le, 0x00000317, 0xf0030067), // tail
		words(le, 0x00000317, 0x100302e7), // call that links t0 through t1
	)
	return Port{Tools: testenv.RISCV64, Port: archtest.Port{
		Backend: riscv64.Backend{},
		Samples: []archtest.Sample{
			{Name: "patchable=2", Code: words(le, nop, nop, add, ret)},
			{Name: "patchable=4, compressed", Code: unhex("0100 0100 0100 0100 2e95 8280")},
			{Name: "patchable=5,1, compressed", Code: unhex("0100 0100 0100 0100 0100 2e95 8280"), Func: 2, Site: 2},
		},
		Insns:    insns,
		Branch:   branchRISCV64,
		Volatile: numbered("t", 0, 6),
		Live:     []string{"t2"},
		Vectors:  numbered("fa", 0, 7),
	}}
}

func branchRISCV64(text arch.Code, addr uint64) (uint64, bool) {
	in, err := riscv64asm.Decode(text.From(addr))
	if rel, ok := in.Args[1].(riscv64asm.Simm); err == nil && ok && in.Op == riscv64asm.JAL {
		return addr + uint64(rel.Imm), true
	}
	next, _ := riscv64asm.Decode(text.From(addr + 4))
	upper, _ := in.Args[1].(riscv64asm.Uimm)
	lower, _ := next.Args[1].(riscv64asm.RegOffset)
	return (addr + uint64(int32(upper.Imm<<12)) + uint64(lower.Ofs.Imm)) &^ 1,
		in.Op == riscv64asm.AUIPC && next.Op == riscv64asm.JALR && in.Args[0] == lower.OfsReg
}
