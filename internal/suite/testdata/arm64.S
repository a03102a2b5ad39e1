#include "asm.h"

FUNC p_tight_return
	ret
END p_tight_return

PLACED p_sizeless
	add x0, x0, 37
	ret

PLACED p_again, 4
	subs x0, x0, 1
	b.ne .Lp_again
	mov x0, 42
	ret
END p_again

PLACED p_entered
	add x0, x0, 30
1:	add x0, x0, 7
	ret
END p_entered
PLACED enters_another
	mov x0, 35
	b 1b
END enters_another

PLACED p_computed
	adr x1, 1f - 20
	add x1, x1, x0, lsl 2
	br x1
	ret
1:	mov x0, 42
	ret
END p_computed

// Returns 42 if it was called from just before the address in x1.
FUNC whence
	sub x0, x30, x1
	add x0, x0, 42
	ret
END whence

PLACED p_calls
	mov x9, x30
	adr x1, 1f
	bl .Lwhence
1:	mov x10, x0
	adr x16, .Lwhence
	adr x1, 2f
	blr x16
2:	add x10, x10, x0
	adr x30, .Lwhence
	adr x1, 3f
	blr x30
3:	add x0, x0, x10
	sub x0, x0, 84
	mov x30, x9
	ret
END p_calls

PLACED p_short_branches
	cbz x0, 9f
	tbnz x0, 1, 9f
	tbnz x0, 2, 1f
	b 9f
1:	cbnz w0, 2f
	b 9f
2:	cmp x0, 5
	b.ne 9f
	b.eq 3f
9:	ret
3:	mov x0, 42
	ret
END p_short_branches

PLACED p_page_pair
	adrp x16, answer
	ldr x0, [x16, :lo12:answer]
	ret
END p_page_pair
NUMBER answer, 42

PLACED p_literals
	ldr x0, 1f
	ldrsw x17, 2f
	ldr q0, 1f
	prfm pldl1keep, 1f
	fmov x1, d0
	add x0, x0, x1
	add x0, x0, x17
	ret
1:	.quad 22
2:	.long -2, 0xd503201f
END p_literals

// What starts a page counts as a way in, if an adrp refers to it.
	.balign 16
PLACED p_landing
	hint 34 // bti c
	add x0, x0, 37
	ret
END p_landing

	.balign 16
PLACED p_signs
	hint 25 // paciasp
	stp x29, x30, [sp, -16]!
	add x0, x0, 37
	ldp x29, x30, [sp], 16
	hint 29 // autiasp
	ret
END p_signs

PLACED p_exclusive
	str x0, [sp, -16]!
1:	ldxr x0, [sp]
	add x0, x0, 37
	stxr w1, x0, [sp]
	cbnz w1, 1b
	ldr x0, [sp], 16
	ret
END p_exclusive

PLACED p_system_call
	mov x8, 124 // sched_yield
	svc 0
	add x0, x0, 42
	ret
END p_system_call

FUNC p_faults
	ldr x0, [x0]
	add x0, x0, 1
	ret
END p_faults
NUMBER load_length, 4

FUNC p_faults_later
	mov x1, x0
	ldr x0, [x1]
	add x0, x0, 1
	ret
END p_faults_later
NUMBER later_offset, 4

// Adds 1, 2 and 4.
FUNC p_steps
	add x0, x0, 1
	add x0, x0, 2
	add x0, x0, 4
	ret
END p_steps

FUNC p_live
	mov x9, x9
	nop
	ret
END p_live

// through_registers(in, out) loads every register from in, calls p_live, and
// stores them in out: the flags in word 0, vectors from byte 512.
#define GENERAL 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29
NUMBER flag_mask, 0xf0000000
NUMBER general_words, 31
NUMBER vector_bytes, 512
.macro KEPT op
	.irp n, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30
	\op x\n, [sp, 8 * \n]
	.endr
	.irp n, 8, 9, 10, 11, 12, 13, 14, 15
	\op d\n, [sp, 8 * \n]
	.endr
.endm
.macro ALL op
	.irp n, GENERAL
	\op x\n, [x30, 8 + 8 * \n]
	.endr
	.irp n, GENERAL, 30, 31
	\op q\n, [x30, 512 + 16 * \n]
	.endr
.endm
FUNC through_registers
	sub sp, sp, 256
	KEPT str
	str x1, [sp]
	mov x30, x0
	ldr x0, [x30]
	msr nzcv, x0
	ALL ldr
	bl .Lp_live
	ldr x30, [sp]
	ALL str
	mrs x0, nzcv
	str x0, [x30]
	KEPT ldr
	add sp, sp, 256
	ret
END through_registers
