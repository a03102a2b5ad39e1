#include "asm.h"
	.machine power8
#if _CALL_ELF == 2
	.abiversion 2
#endif

FUNC p_tight_return
	blr
END p_tight_return

PLACED p_sizeless
	addi 3, 3, 37
	blr

PLACED p_again, 4
	addic. 3, 3, -1
	bne .Lp_again
	li 3, 42
	blr
END p_again

PLACED p_entered
	addi 3, 3, 30
1:	addi 3, 3, 7
	blr
END p_entered
PLACED enters_another
	li 3, 35
	b 1b
END enters_another

PLACED p_counts_down
	mtctr 3
	li 3, 2
1:	addi 3, 3, 8
	bdnz 1b
	li 4, 2
	mtctr 4
	bdzlr
	bdzlr
	li 3, 0
	blr
END p_counts_down

PLACED p_returns_if
	cmpdi 7, 3, 5
	bnelr 7
	li 3, 42
	beqlr 7
	li 3, 0
	blr
END p_returns_if

PLACED p_data_inside
	mflr 0
	bcl 20, 31, 1f
1:	mflr 4
	mtlr 0
	lwz 3, 2f - 1b(4)
	blr
	.long 0
2:	.long 42
END p_data_inside

// Returns 42 if it was called from just before the address in r4.
FUNC whence
	mflr 3
	sub 3, 3, 4
	addi 3, 3, 42
	blr
END whence

PLACED p_calls
	mflr 0
	bcl 20, 31, 1f
1:	mflr 5
	addi 4, 5, 2f - 1b
	bl .Lwhence
2:	mr 6, 3
	addi 7, 5, .Lwhence - 1b
	mtctr 7
	addi 4, 5, 3f - 1b
	bctrl
3:	add 6, 6, 3
	mtlr 7
	addi 4, 5, 4f - 1b
	blrl
4:	add 3, 3, 6
	addi 3, 3, -84
	mtlr 0
	blr
END p_calls

PLACED p_exclusive
	std 3, -8(1)
	addi 4, 1, -8
1:	ldarx 3, 0, 4
	addi 3, 3, 37
	stdcx. 3, 0, 4
	bne 1b
	ld 3, -8(1)
	blr
END p_exclusive

// Power10 only.
	.balign 64
FUNC p_prefixed
	.long 0x06100000, 0x38800000 + 1f - .Lp_prefixed // pla 4, 1f
	.long 0x04100000, 0xe4a00000 + 1f - .Lp_prefixed - 8 // pld 5, 1f
	.rept 4
	.long 0x06000000, 0x38630001 // paddi 3, 3, 1
	nop
	.endr
	ld 4, 0(4)
	add 3, 3, 4
	add 3, 3, 5
	addi 3, 3, 1
	blr
	.long 0
1:	.quad 16
END p_prefixed

PLACED p_system_call
	li 0, 158 // sched_yield
	sc
	addi 3, 3, 42
	blr
END p_system_call

PLACED p_red_zone
	std 3, -8(1)
	li 4, 37
	std 4, -288(1)
	ld 3, -8(1)
	ld 5, -288(1)
	add 3, 3, 5
	blr
END p_red_zone

FUNC p_faults
	ld 3, 0(3)
	addi 3, 3, 1
	blr
END p_faults
NUMBER load_length, 4

FUNC p_faults_later
	mr 4, 3
	ld 3, 0(4)
	addi 3, 3, 1
	blr
END p_faults_later
NUMBER later_offset, 4

// Adds 1, 2 and 4.
FUNC p_steps
	addi 3, 3, 1
	addi 3, 3, 2
	addi 3, 3, 4
	blr
END p_steps

FUNC p_live
	mr 9, 9
	nop
	blr
END p_live

// through_registers(in, out) loads the registers from in, calls p_live, and
// stores them in out: CR and the carry in word 0, vectors from byte 512.
#define KEPT 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30
#define GENERAL 0, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, KEPT
#define VOLATILE 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13
NUMBER flag_mask, 0x20000000ffffffff
NUMBER general_words, 30
NUMBER vector_bytes, 448
.macro VECTORS op
	addi 3, 31, 512
	.irp n, VOLATILE
	\op \n, 0, 3
	addi 3, 3, 16
	\op 32 + \n, 0, 3
	addi 3, 3, 16
	.endr
.endm
.macro GENERALS op
	.set at, 16
	.irp n, GENERAL
	\op \n, at(31)
	.set at, at + 8
	.endr
.endm
FUNC through_registers
	mflr 0
	std 0, 16(1)
	mfcr 0
	stw 0, 8(1)
	stdu 1, -384(1)
	.irp n, 4, KEPT, 31
	std \n, 128 + 8 * \n(1)
	.endr
	mr 31, 3
	VECTORS lxvd2x
	ld 3, 0(31)
	mtcr 3
	srdi 3, 3, 32
	mtxer 3
	ld 3, 8(31)
	mtctr 3
	GENERALS ld
	bl .Lp_live
	ld 31, 128 + 8 * 4(1)
	GENERALS std
	mfctr 3
	std 3, 8(31)
	mfxer 3
	mfcr 4
	rldimi 4, 3, 32, 0
	std 4, 0(31)
	VECTORS stxvd2x
	.irp n, KEPT, 31
	ld \n, 128 + 8 * \n(1)
	.endr
	addi 1, 1, 384
	lwz 0, 8(1)
	mtcr 0
	ld 0, 16(1)
	mtlr 0
	blr
END through_registers
