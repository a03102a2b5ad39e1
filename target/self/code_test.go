package self_test

import (
	"encoding/hex"
	"runtime"
	"strings"
)

// code is the test functions for this machine.
var code = map[string]struct {
	// double(n) returns 2n, and tenth returns its tenth argument.
	double, tenth []byte
	// site is a patchable entry.
	site []byte
	// spin(p *[2]uint32) spoils the register in which Go keeps the goroutine,
	// sets p[1], and waits for p[0].
	spin []byte
	// repeat(upcall, n, 0) makes n upcalls, with a counter in a vector register
	// and a flag set. Each frame holds the counter. It returns the sum of what
	// the upcalls leave there.
	repeat []byte
}{
	"amd64": {
		double: unhex("488d043fc3"),   // lea (%rdi,%rdi),%rax; ret
		tenth:  unhex("488b442420c3"), // mov 32(%rsp),%rax; ret
		site:   unhex("0f1f440000"),   // nopl 0(%rax,%rax)
		// xor %r14d,%r14d; movl $1,4(%rdi); 1: cmpl $0,(%rdi); je 1b; ret
		spin: unhex("4531f6c7470401000000833f0074fbc3"),
		// mov %rdi,%r11; lea -2048(%rsp),%rdi; mov %rsi,%rax; 1: mov %rax,(%rdi); movq %rax,%xmm15;
		// cmp %rax,%rax; call *%r11; jne 2f; movq %xmm15,%rax; add (%rdi),%rdx; dec %rax; jnz 1b;
		// mov %rdx,%rax; 2: ret
		repeat: unhex("4989fb488dbc2400f8ffff4889f0488907664c0f6ef84839c041ffd37510664c0f7ef848031748ffc875e34889d0c3"),
	},
	"arm64": {
		double: unhex("0000008bc0035fd6"), // add x0,x0,x0; ret
		tenth:  unhex("e00740f9c0035fd6"), // ldr x0,[sp,8]; ret
		site:   unhex("1f2003d51f2003d5"), // nop; nop
		// mov x28,1; str w28,[x0,4]; 1: ldar w1,[x0]; cbz w1,1b; ret
		spin: unhex("3c0080d21c0400b901fcdf88e1ffff34c0035fd6"),
		// mov x28,x30; mov x16,x0; sub x0,sp,2048; 1: str x1,[x0]; fmov d31,x1; cmp x1,x1; blr x16; b.ne 2f;
		// fmov x1,d31; ldr x17,[x0]; add x2,x2,x17; subs x1,x1,1; b.ne 1b; mov x0,x2; 2: ret x28
		repeat: unhex("fc031eaaf00300aae00320d1010000f93f00679e3f0001eb00023fd6e1000054e103669e110040f94200118b210400f1e1feff54e00302aa80035fd6"),
	},
	"ppc64le": {
		double: unhex("141a637c2000804e"), // add 3,3,3; blr
		tenth:  unhex("680061e82000804e"), // ld 3,104(1); blr
		site:   unhex("0000006000000060"), // nop; nop
		// li 30,1; stw 30,4(3); 1: lwz 4,0(3); cmpwi 4,0; beq 1b; blr
		spin: unhex("0100c03b0400c393000083800000042cf8ff82412000804e"),
		// mflr 0; mr 12,3; addi 3,1,-2048; mr 30,4; 1: std 30,0(3); mtvsrd 63,30; cmpd 30,30; mtctr 12; bctrl;
		// bne 2f; mfvsrd 30,63; ld 11,0(3); add 5,5,11; addic. 30,30,-1; bne 1b; mr 3,5; 2: mtlr 0; blr
		repeat: unhex("a602087c781b6c7c00f8613878239e7c0000c3fb6701fe7f00f03e7ca603897d2104804e1c0082406700fe7f000063e9145aa57cffffde37d8ff8240782ba37ca603087c2000804e"),
	},
}[runtime.GOARCH]

func unhex(s string) []byte { return must(hex.DecodeString(strings.ReplaceAll(s, " ", ""))) }
