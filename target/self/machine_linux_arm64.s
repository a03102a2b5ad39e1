#include "go_asm.h"
#include "funcdata.h"
#include "textflag.h"

// R16 holds the machine throughout.
#define STATE(field) (machine_state+field)(R16)
#define X(i) (machine_x+8*i)(R16)

#define MACHINE \
	MOVD RSP, R16 \
	ORR  $(const_stackSize-1), R16 \
	SUB  $(const_machineSize-1), R16

#define TO_GO_STACK \
	MOVD machine_goSP(R16), R0 \
	MOVD R0, RSP \
	LDP  machine_goFrame(R16), (R29, R30)

// EACH_PAIR leaves out R16, R17 and R30.
#define EACH_PAIR(do) \
	do(R0, R1, 0); do(R2, R3, 2); do(R4, R5, 4); do(R6, R7, 6); do(R8, R9, 8); \
	do(R10, R11, 10); do(R12, R13, 12); do(R14, R15, 14); do(R18_PLATFORM, R19, 18); \
	do(R20, R21, 20); do(R22, R23, 22); do(R24, R25, 24); do(R26, R27, 26); do(g, R29, 28)
#define SAVE_PAIR(a, b, i) STP (a, b), X(i)
#define LOAD_PAIR(a, b, i) LDP X(i), (a, b)

#define EACH_VECTOR(do) \
	ADD $machine_v, R16, R0; \
	do(V0.B16, V1.B16, V2.B16, V3.B16); do(V4.B16, V5.B16, V6.B16, V7.B16); \
	do(V8.B16, V9.B16, V10.B16, V11.B16); do(V12.B16, V13.B16, V14.B16, V15.B16); \
	do(V16.B16, V17.B16, V18.B16, V19.B16); do(V20.B16, V21.B16, V22.B16, V23.B16); \
	do(V24.B16, V25.B16, V26.B16, V27.B16); do(V28.B16, V29.B16, V30.B16, V31.B16)
#define SAVE_VECTORS(a, b, c, d) VST1.P [a, b, c, d], 64(R0)
#define LOAD_VECTORS(a, b, c, d) VLD1.P 64(R0), [a, b, c, d]

// SIGPROCMASK takes the new set in R1, and where to put the old one in R2.
#define SIG_BLOCK 0
#define SIG_SETMASK 2
#define SIGPROCMASK(how) \
	MOVD $how, R0 \
	MOVD $8, R3 \
	MOVD $135, R8 \
	SVC

TEXT ·enter(SB), NOSPLIT, $16-8
	NO_LOCAL_POINTERS
	CALL runtime·entersyscall(SB)
	MOVD m+0(FP), R0
	CALL resume<>(SB)
	CALL runtime·exitsyscall(SB)
	RET

TEXT resume<>(SB), NOSPLIT|NOFRAME, $0-0
	MOVD R0, R16
	MOVD RSP, R0
	MOVD R0, machine_goSP(R16)
	STP  (R29, R30), machine_goFrame(R16)
	MOVD g, machine_goG(R16)
	ADD  $machine_blocked, R16, R1
	ADD  $machine_goBlocked, R16, R2
	SIGPROCMASK(SIG_BLOCK)

	EACH_VECTOR(LOAD_VECTORS)
	MOVD machine_fpcr(R16), R0
	MSR  R0, FPCR
	MOVD machine_fpsr(R16), R0
	MSR  R0, FPSR
	MOVD machine_nzcv(R16), R0
	MSR  R0, NZCV
	MOVD STATE(state_sp), R0
	MOVD R0, RSP
	EACH_PAIR(LOAD_PAIR)
	MOVD X(30), R30
	LDP  X(16), (R16, R17)
	RET

TEXT start<>(SB), NOSPLIT|NOFRAME, $0-0
	CALL (R16)
	MACHINE
	MOVD R0, STATE(state_result)
	MOVD ZR, STATE(state_upcall)
	JMP  leave<>(SB)

// The thunk has pushed R16 and R17, and put its number in R17.
TEXT upcall<>(SB), NOSPLIT|NOFRAME, $0-0
	MACHINE
	EACH_PAIR(SAVE_PAIR)
	MOVD R30, X(30)
	MOVD R0, STATE(state_frame)
	MOVD R17, STATE(state_upcall)
	LDP  (RSP), (R0, R1)
	STP  (R0, R1), X(16)
	ADD  $32, RSP, R0
	MOVD R0, STATE(state_sp)
	MRS  NZCV, R0
	MOVD R0, machine_nzcv(R16)
	MRS  FPSR, R0
	MOVD R0, machine_fpsr(R16)
	MRS  FPCR, R0
	MOVD R0, machine_fpcr(R16)
	EACH_VECTOR(SAVE_VECTORS)
	JMP  leave<>(SB)

TEXT leave<>(SB), NOSPLIT|NOFRAME, $0-0
	MOVD $0, R2
	MSR  R2, FPCR
	TO_GO_STACK
	MOVD machine_goG(R16), g
	ADD  $machine_goBlocked, R16, R1
	SIGPROCMASK(SIG_SETMASK)
	RET

TEXT ·startEntry(SB), NOSPLIT, $0-8
	MOVD $start<>(SB), R0
	MOVD R0, ret+0(FP)
	RET

TEXT ·upcallEntry(SB), NOSPLIT, $0-8
	MOVD $upcall<>(SB), R0
	MOVD R0, ret+0(FP)
	RET

TEXT ·goroutine(SB), NOSPLIT, $0-8
	MOVD g, ret+0(FP)
	RET
