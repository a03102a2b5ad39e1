// Macros for the hand-written functions.
#if defined __powerpc64__ && _CALL_ELF != 2
.macro FUNC name
	.pushsection .opd, "aw"
	.balign 8
	.globl \name
	.type \name, %function
\name:	.quad .L\name, .TOC.@tocbase, 0
	.popsection
.L\name:
.endm
#else
.macro FUNC name
	.globl \name
	.type \name, %function
\name:
.L\name:
.endm
#endif

.macro END name, padding=8
	.size \name, . - .L\name
#ifdef __x86_64__
	.fill \padding, 1, 0xcc
#endif
.endm

// PLACED starts a function that turns 5 into 42, and lists it for place.c.
.macro PLACED name, again=0
	.pushsection .rodata
.Lname\@:	.asciz "\name"
	.popsection
	.pushsection placed, "aw"
	.balign 8
	.quad .Lname\@, \name, \again
	.popsection
	FUNC \name
.endm

// NUMBER tells C a distance, where a symbol would be a way into the code.
.macro NUMBER name, value
	.pushsection .rodata
	.balign 8
	.globl \name
	.type \name, %object
	.size \name, 8
\name:	.quad \value
	.popsection
.endm

	.section .note.GNU-stack, "", %progbits
	.text
	.balign 16
