#include "textflag.h"

TEXT ·scalable(SB), NOSPLIT|NOFRAME, $0-0
	MOVD $2, R1
	MOVD $0, R2

again:
	SUB  $1, R1
	WORD $0x2518e3e0 // ptrue p0.b
	CBNZ R1, again
	WORD $0x25208000 // cntp x0, p0, p0.b
	RET
