//go:build linux && (ppc64le || ppc64)

#include "textflag.h"

// The sequence of Power ISA Book II, "Instruction Storage". No 64-bit CPU has
// a cache block of less than 32 bytes.
TEXT ·flushCaches(SB), NOSPLIT, $0-16
	MOVD	start+0(FP), R3
	MOVD	end+8(FP), R4
	CMPU	R3, R4
	BGE	done
	RLDICR	$0, R3, $58, R3
	MOVD	R3, R5
clean:
	DCBST	(R5)
	ADD	$32, R5
	CMPU	R5, R4
	BLT	clean
	SYNC
invalidate:
	ICBI	(R3)
	ADD	$32, R3
	CMPU	R3, R4
	BLT	invalidate
	SYNC
	ISYNC
done:
	RET
