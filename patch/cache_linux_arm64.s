#include "textflag.h"

// The sequence of the Arm ARM's "Concurrent modification and execution of
// instructions". CTR_EL0 has the smallest line sizes, as log2 of words.
TEXT ·flushCaches(SB), NOSPLIT, $0-16
	MOVD	start+0(FP), R0
	MOVD	end+8(FP), R1
	CMP	R1, R0
	BHS	done
	MRS	CTR_EL0, R2
	MOVD	$4, R3

	UBFX	$16, R2, $4, R4 // DminLine
	LSL	R4, R3, R4
	NEG	R4, R5
	AND	R0, R5
clean:
	DC	CVAU, R5
	ADD	R4, R5
	CMP	R1, R5
	BLO	clean
	DSB	$11 // ISH

	AND	$15, R2, R4 // IminLine
	LSL	R4, R3, R4
	NEG	R4, R5
	AND	R0, R5
invalidate:
	WORD	$0xd50b7525 // IC IVAU, R5
	ADD	R4, R5
	CMP	R1, R5
	BLO	invalidate
	DSB	$11
	ISB	$15
done:
	RET
