#include "asm.h"

FUNC p_tight_return
	ret
END p_tight_return, 0

PLACED p_short
	lea 37(%rdi), %eax
	ret
END p_short, 0

PLACED p_sizeless
	lea 37(%rdi), %rax
	nop
	ret

PLACED p_loop
	xor %eax, %eax
1:	add %edi, %eax
	dec %edi
	jnz 1b
	add $27, %eax
	ret
END p_loop

PLACED p_again, 4
	dec %edi
	jnz .Lp_again
	mov $42, %eax
	ret
END p_again

PLACED p_table
	xor %eax, %eax
1:	add $7, %eax
	dec %edi
	cmp $1, %edi
	ja 3f
	lea 4f(%rip), %rdx
	movslq (%rdx,%rdi,4), %rcx
	add %rdx, %rcx
	jmp *%rcx
2:	add $14, %eax
	ret
3:	add $7, %eax
	sub $2, %edi
	jmp 1b
END p_table
	.pushsection .rodata
	.balign 4
4:	.long 2b - 4b, 1b - 4b
	.popsection

// A jump whose target no table shows.
PLACED p_computed
	xor %eax, %eax
	add $21, %eax
	cmp $42, %eax
	je 1f
	lea .Lp_computed(%rip), %rcx
	lea -3(%rcx,%rdi), %rcx
	jmp *%rcx
1:	ret
END p_computed

PLACED p_entered
	mov %edi, %eax
1:	add $37, %eax
	ret
END p_entered
PLACED enters_another
	mov $5, %eax
	jmp 1b
END enters_another

PLACED p_split
	xor %eax, %eax
1:	inc %eax
	dec %edi
	jns p_split.cold
	jmp 2f
END p_split
	.pushsection .text.unlikely, "ax"
	.type p_split.cold, %function
p_split.cold:
	add $7, %eax
	jmp 1b
2:	inc %eax
	ret
	.size p_split.cold, . - p_split.cold
	.fill 8, 1, 0xcc
	.popsection

// Returns 42 if it was called from just before the address in rsi.
FUNC whence
	mov (%rsp), %rax
	sub %rsi, %rax
	add $42, %rax
	ret
END whence

FUNC p_calls_first
	call .Lwhence
1:	ret
END p_calls_first
PLACED calls_first
	lea 1b(%rip), %rsi
	jmp .Lp_calls_first
END calls_first

PLACED p_calls_indirectly
	lea .Lwhence(%rip), %rax
	lea 1f(%rip), %rsi
	push %rax
	call *%rax
1:	mov %rax, %rdx
	lea 2f(%rip), %rsi
	call *(%rsp)
2:	pop %rcx
	lea -42(%rax,%rdx), %rax
	ret
END p_calls_indirectly

PLACED p_reads_pc
	call 1f
1:	pop %rax
	lea 1b - 42(%rip), %rcx
	sub %rcx, %rax
	ret
END p_reads_pc

PLACED p_short_branch
	test %edi, %edi
	jnz 1f
	xor %eax, %eax
	ret
1:	lea 37(%rdi), %eax
	ret
END p_short_branch

PLACED p_counts_down
	mov %edi, %ecx
	jrcxz 2f
	mov $2, %eax
1:	add $8, %eax
	loop 1b
	jrcxz 2f
	xor %eax, %eax
2:	ret
END p_counts_down

// From any other address, one of the two operands is out of reach.
PLACED p_far_operands
	lea 0x7fffffff(%rip), %rax
	lea -0x80000000(%rip), %rcx
	sub %rcx, %rax
	add $50, %eax
	ret
END p_far_operands

PLACED p_data_inside
	jmp 2f
1:	.quad 0x909090909090902a
2:	movzbl 1b(%rip), %eax
	ret
END p_data_inside

// What follows it looks like padding.
PLACED p_data_after
	lea 37(%rdi), %eax
	ret
END p_data_after, 0
1:	.quad 0x9090909090909090
PLACED reads_data_after
	movabs $0x9090909090909090 - 42, %rcx
	mov 1b(%rip), %rax
	sub %rcx, %rax
	ret
END reads_data_after

PLACED p_landing
	endbr64
	lea 37(%rdi), %eax
	ret
END p_landing

PLACED p_repeats
	mov %edi, %ecx
	lea -16(%rsp), %rdi
	mov $42, %eax
	rep stosb
	movzbl -12(%rsp), %eax
	ret
END p_repeats

PLACED p_system_call
	mov $24, %eax // sched_yield
	syscall
	add $42, %eax
	ret
END p_system_call

PLACED p_red_zone
	mov %rdi, -8(%rsp)
	movq $37, -128(%rsp)
	mov -8(%rsp), %rax
	add -128(%rsp), %rax
	ret
END p_red_zone

FUNC p_faults
	mov (%rdi), %rax
1:	add $1, %rax
	ret
END p_faults
NUMBER load_length, 1b-.Lp_faults

FUNC p_faults_later
	xor %eax, %eax
1:	mov (%rdi), %rax
	add $1, %rax
	ret
END p_faults_later
NUMBER later_offset, 1b-.Lp_faults_later

// Adds 1, 2 and 4.
FUNC p_steps
	lea 1(%rdi), %rax
	add $2, %rax
	add $4, %rax
	ret
END p_steps

	.balign 4096
	.skip 4094, 0xcc
PLACED p_two_pages
	lea 30(%rdi), %rax
	add $7, %rax
	ret
END p_two_pages

FUNC p_live
	nop
	xchg %ax, %ax
	nopl (%rax)
	ret
END p_live

// through_registers(in, out) loads every register from in, calls p_live, and
// stores them in out: the flags in word 0, vectors from byte 512.
#define GENERAL rax, rbx, rcx, rdx, rsi, rbp, r8, r9, r10, r11, r12, r13, r14, r15, rdi
#define SIXTEEN 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
NUMBER flag_mask, 0xcd5
NUMBER general_words, 16
NUMBER vector_bytes, 256
FUNC through_registers
	.irp r, rbx, rbp, r12, r13, r14, r15, rsi
	push %\r
	.endr
	.irp n, SIXTEEN
	movups 512 + 16 * \n(%rdi), %xmm\n
	.endr
	push (%rdi)
	popf
	.set at, 8
	.irp r, GENERAL
	mov at(%rdi), %\r
	.set at, at + 8
	.endr
	call .Lp_live
	xchg %rdi, (%rsp)
	.set at, 8
	.irp r, GENERAL
	mov %\r, at(%rdi)
	.set at, at + 8
	.endr
	pop 120(%rdi)
	pushf
	pop (%rdi)
	cld
	.irp n, SIXTEEN
	movups %xmm\n, 512 + 16 * \n(%rdi)
	.endr
	.irp r, r15, r14, r13, r12, rbp, rbx
	pop %\r
	.endr
	ret
END through_registers

// The same for the 32 vectors and 8 masks of AVX-512.
.macro WIDE op
	.irp n, SIXTEEN, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31
	\op vmovdqu64, %zmm\n, 64*\n
	.endr
	.irp n, 0, 1, 2, 3, 4, 5, 6, 7
	\op kmovq, %k\n, 2048+8*\n
	.endr
.endm
.macro LOAD insn, reg, at
	\insn \at(%rdi), \reg
.endm
.macro STORE insn, reg, at
	\insn \reg, \at(%rsi)
.endm
FUNC through_wide_registers
	WIDE LOAD
	call .Lp_live
	WIDE STORE
	vzeroupper
	ret
END through_wide_registers
