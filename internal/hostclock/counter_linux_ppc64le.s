#include "textflag.h"

// func counter() uint64
TEXT ·counter(SB), NOSPLIT, $0-8
	MOVD SPR(268), R3 // the time base
	MOVD R3, ret+0(FP)
	RET
