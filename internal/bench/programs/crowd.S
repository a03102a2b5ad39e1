// Calls each of COUNT functions once, as many.c does, but builds in seconds.
	.macro function
	.p2align 5
	.type f\@, @function
f\@:	mov %rdi, -8(%rsp)
	mov -8(%rsp), %rax
	ret
	.size f\@, . - f\@
	.endm

	.text
	.rept COUNT
	function
	.endr

	.globl main
	.type main, @function
main:	push %rbx
	lea f0(%rip), %rbx
1:	call *%rbx
	add $32, %rbx
	lea main(%rip), %rax
	cmp %rax, %rbx
	jb 1b
	pop %rbx
	xor %eax, %eax
	ret
	.size main, . - main

	.section .note.GNU-stack, "", @progbits
