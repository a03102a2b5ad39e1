package ports

import (
	"encoding/binary"

	"golang.org/x/arch/arm64/arm64asm"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/arch/archtest"
	"github.com/ktext/ktext/arch/arm64"
	"github.com/ktext/ktext/internal/testenv"
)

// ARM64 describes the arm64 backend.
func ARM64() Port {
	const (
		nop = 0xd503201f
		bti = 0xd503245f
		add = 0x8b010000 // add x0, x0, x1
		ret = 0xd65f03c0
	)
	le := binary.LittleEndian
	mcount := words(le,
		0xa9bf7bfd, // stp x29, x30, [sp, #-16]!
		0x910003fd, // mov x29, sp
		0xaa1e03e0, // mov x0, x30
		0x94000000|(profiler-12)/4,
		0xa8c17bfd, // ldp x29, x30, [sp], #16
		ret)
	return Port{Tools: testenv.ARM64, Port: archtest.Port{
		Backend: arm64.Backend{},
		Samples: []archtest.Sample{
			{Name: "patchable=2", Code: words(le, nop, nop, add, ret), Site: 4},
			{Name: "patchable=2 with BTI", Code: words(le, bti, nop, nop, add, ret), Entry: 4, Site: 8},
			{Name: "patchable=4,2", Code: words(le, nop, nop, nop, nop, add, ret), Func: 8, Site: 12},
			{Name: "patchable=4,2 with BTI", Code: words(le, nop, nop, bti, nop, nop, add, ret), Func: 8, Site: 16},
			{Name: "mcount", Code: mcount, Entry: 12, Site: 12, Profiler: profiler},
		},
		Insns: eachWord(le,
			add, 0xab020020, // adds x0, x1, x2
			0xa9bf7bfd,             // stp x29, x30, [sp, #-16]!
			0x10000203, 0xb0000010, // adr x3; adrp x16
			0x58000204, 0x18000211, 0x98000205, 0x5c000200, // ldr x4, w17; ldrsw x5; ldr d0: literals
			0x1c000201, 0x9c000202, 0x5800021f, 0xd8000200, // ldr s1, q2, xzr; prfm: literals
			0x5800021e, 0x10ffe03e, // ldr x30; adr x30 of an odd address
			0x14000040, 0x17ffffc0, 0x94000040, // b, b, bl
			0x54000200, 0x54fffe0b, 0x5400020e, // b.eq, b.lt, b.al
			0xb4000201, 0x35000210, 0x36180202, 0xb7f80203, // cbz, cbnz, tbz, tbnz
			0xd61f0200, 0xd63f0020, ret, // br x16; blr x1
		),
		Branch: func(text arch.Code, addr uint64) (uint64, bool) {
			in, err := arm64asm.Decode(text.From(addr))
			rel, ok := in.Args[0].(arm64asm.PCRel)
			return addr + uint64(rel), err == nil && ok && (in.Op == arm64asm.BL || in.Op == arm64asm.B)
		},
		Flags:    map[string]uint64{"cpsr": 0xf000_0000},
		Volatile: numbered("x", 8, 18),
		Live:     []string{"x8", "x18"},
		Vectors:  append(numbered("v", 0, 7), numbered("z", 0, 7)...),
	}}
}
