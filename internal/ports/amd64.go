package ports

import (
	"golang.org/x/arch/x86/x86asm"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/arch/archtest"
	"github.com/ktext/ktext/arch/x86"
	"github.com/ktext/ktext/internal/testenv"
)

// AMD64 describes the x86-64 backend.
func AMD64() Port {
	const (
		endbr = "f30f1efa"
		frame = "55 4889e5"   // push %rbp; mov %rsp,%rbp
		body  = "488d0437 c3" // lea (%rdi,%rsi),%rax; ret
		leave = "488d0437 5d c3"
	)
	var insns [][]byte
	for _, s := range []string{
		"4801f7",                 // add %rsi,%rdi
		"55",                     // push %rbp
		"4889442408",             // mov %rax,8(%rsp)
		"488d0540000000",         // lea 0x40(%rip),%rax
		"488b0d80000000",         // mov 0x80(%rip),%rcx
		"48813d4000000078563412", // cmpq $0x12345678,0x40(%rip)
		"f20f100540000000",       // movsd 0x40(%rip),%xmm0
		"ff3540000000",           // push 0x40(%rip)
		"eb40", "e900ffffff",     // jmp
		"7440", "0f8c00010000", "78c0", // je, jl, js
		"e340", "e240", // jrcxz, loop
		"e800010000",   // call
		"ffd0", "ff13", // call *%rax, *(%rbx)
		"ff542408",                     // call *8(%rsp)
		"ff1540000000", "ff2540000000", // call, jmp *0x40(%rip)
		"ffe6", "c3", // jmp *%rsi; ret
	} {
		insns = append(insns, unhex(s))
	}
	return Port{Tools: testenv.AMD64, Port: archtest.Port{
		Backend: x86.Backend{},
		Samples: []archtest.Sample{
			{Name: "fentry", Code: unhex("e8fb1f0000" + body), Profiler: profiler},
			{Name: "fentry after endbr64", Code: unhex(endbr + "e8f71f0000" + body), Entry: 4, Site: 4, Profiler: profiler},
			{Name: "fentry through the GOT", Code: unhex("ff15fa1f0000" + body), Profiler: profiler},
			{Name: "fentry, relaxed", Code: unhex("67e8fa1f0000" + body), Profiler: profiler},
			{Name: "mcount", Code: unhex(frame + "e8f71f0000" + leave), Entry: 4, Site: 4, Profiler: profiler},
			{Name: "nop-mcount", Code: unhex("0f1f440000" + body)},
			{Name: "patchable, GCC", Code: unhex("9090909090" + body)},
			{Name: "patchable, Clang", Code: unhex("0f1f440008" + body)},
		},
		Insns: insns,
		Branch: func(text arch.Code, addr uint64) (uint64, bool) {
			in, err := x86asm.Decode(text.From(addr), 64)
			rel, ok := in.Args[0].(x86asm.Rel)
			return addr + uint64(in.Len) + uint64(rel), err == nil && ok && (in.Op == x86asm.CALL || in.Op == x86asm.JMP)
		},
		// No flag is live at a site, so test $imm32,%eax is as good as a nop.
		Idle:     func(insn []byte) bool { return len(insn) == 5 && insn[0] == 0xa9 },
		Flags:    map[string]uint64{"eflags": 0x8d5},
		Volatile: []string{"r10", "r11"},
		Live:     []string{"rax", "r10"},
		Vectors:  numbered("xmm", 0, 7),
	}}
}
