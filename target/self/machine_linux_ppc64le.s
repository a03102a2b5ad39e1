#include "go_asm.h"
#include "funcdata.h"
#include "textflag.h"

// R12 holds the machine throughout.
#define STATE(field) (machine_state+field)(R12)
#define GPR(i) (machine_r+8*i)(R12)

#define MACHINE \
	RLDICR $0, R1, $43, R12 \ // clears the 20 bits of stackSize
	ADDIS  $(const_stackSize>>16), R12, R12 \
	ADD    $-const_machineSize, R12

// EACH_REG leaves out R1, R11, R12, and the thread pointer in R13.
#define EACH_REG(do) \
	do(R0, 0); do(R2, 2); do(R3, 3); do(R4, 4); do(R5, 5); do(R6, 6); do(R7, 7); \
	do(R8, 8); do(R9, 9); do(R10, 10); do(R14, 14); do(R15, 15); do(R16, 16); do(R17, 17); \
	do(R18, 18); do(R19, 19); do(R20, 20); do(R21, 21); do(R22, 22); do(R23, 23); do(R24, 24); \
	do(R25, 25); do(R26, 26); do(R27, 27); do(R28, 28); do(R29, 29); do(g, 30); do(R31, 31)
#define SAVE_REG(r, i) MOVD r, GPR(i)
#define LOAD_REG(r, i) MOVD GPR(i), r

#define EACH_VECTOR(do) \
	MOVD $machine_vs, R3; \
	do(VS0); do(VS1); do(VS2); do(VS3); do(VS4); do(VS5); do(VS6); do(VS7); \
	do(VS8); do(VS9); do(VS10); do(VS11); do(VS12); do(VS13); do(VS14); do(VS15); \
	do(VS16); do(VS17); do(VS18); do(VS19); do(VS20); do(VS21); do(VS22); do(VS23); \
	do(VS24); do(VS25); do(VS26); do(VS27); do(VS28); do(VS29); do(VS30); do(VS31); \
	do(VS32); do(VS33); do(VS34); do(VS35); do(VS36); do(VS37); do(VS38); do(VS39); \
	do(VS40); do(VS41); do(VS42); do(VS43); do(VS44); do(VS45); do(VS46); do(VS47); \
	do(VS48); do(VS49); do(VS50); do(VS51); do(VS52); do(VS53); do(VS54); do(VS55); \
	do(VS56); do(VS57); do(VS58); do(VS59); do(VS60); do(VS61); do(VS62); do(VS63)
#define SAVE_VECTOR(r) STXVD2X r, (R12)(R3); ADD $16, R3
#define LOAD_VECTOR(r) LXVD2X (R12)(R3), r; ADD $16, R3

// SIGPROCMASK takes the new set in R4, and where to put the old one in R5.
#define SIG_BLOCK 0
#define SIG_SETMASK 2
#define SIGPROCMASK(how) \
	MOVD $how, R3 \
	MOVD $8, R6 \
	SYSCALL $174

// These move the whole FPSCR to and from F0.
#define MFFS_F0 WORD $0xfc00048e
#define MTFSF_F0 WORD $0xfdfe058e

TEXT ·enter(SB), NOSPLIT, $16-8
	NO_LOCAL_POINTERS
	CALL runtime·entersyscall(SB)
	MOVD m+0(FP), R14
	CALL resume<>(SB)
	CALL runtime·exitsyscall(SB)
	RET

TEXT resume<>(SB), NOSPLIT|NOFRAME, $0-0
	MOVD R1, machine_goSP(R14)
	MOVD R2, machine_goTOC(R14)
	MOVD LR, R3
	MOVD R3, machine_goLR(R14)
	MOVD g, machine_goG(R14)
	ADD  $machine_blocked, R14, R4
	ADD  $machine_goBlocked, R14, R5
	SIGPROCMASK(SIG_BLOCK)

	MOVD  R14, R12
	FMOVD machine_fpscr(R12), F0
	MTFSF_F0
	EACH_VECTOR(LOAD_VECTOR)
	MOVD  machine_cr(R12), R3
	MOVFL R3, $0xff
	MOVD  machine_xer(R12), R3
	MOVD  R3, XER
	MOVD  machine_lr(R12), R3
	MOVD  R3, LR
	MOVD  STATE(state_sp), R1
	EACH_REG(LOAD_REG)
	MOVD  GPR(11), R11
	MOVD  GPR(12), R12
	RET

TEXT start<>(SB), NOSPLIT|NOFRAME, $0-0
	MOVD R12, CTR
	WORD $0x4e800421 // bctrl, with no restore of Go's TOC after it
	MACHINE
	MOVD R3, STATE(state_result)
	XOR  R3, R3
	MOVD R3, STATE(state_upcall)
	JMP  leave<>(SB)

// The thunk has put R11, R12 and R2 below the stack pointer, and its number in
// R11. In a position-independent program, a prologue has changed R2 since.
TEXT upcall<>(SB), NOSPLIT|NOFRAME, $0-0
	MACHINE
	EACH_REG(SAVE_REG)
	MOVD  R3, STATE(state_frame)
	MOVD  R1, STATE(state_sp)
	MOVD  R11, STATE(state_upcall)
	MOVD  -8(R1), R3
	MOVD  R3, GPR(11)
	MOVD  -16(R1), R3
	MOVD  R3, GPR(12)
	MOVD  -24(R1), R3
	MOVD  R3, GPR(2)
	MOVD  LR, R3
	MOVD  R3, machine_lr(R12)
	MOVW  CR, R3
	MOVD  R3, machine_cr(R12)
	MOVD  XER, R3
	MOVD  R3, machine_xer(R12)
	EACH_VECTOR(SAVE_VECTOR)
	MFFS_F0
	FMOVD F0, machine_fpscr(R12)
	JMP   leave<>(SB)

TEXT leave<>(SB), NOSPLIT|NOFRAME, $0-0
	XOR    R0, R0
	XXLXOR VS0, VS0, VS0
	MTFSF_F0
	MOVD   machine_goSP(R12), R1
	MOVD   machine_goTOC(R12), R2
	MOVD   machine_goLR(R12), R3
	MOVD   R3, LR
	MOVD   machine_goG(R12), g
	ADD    $machine_goBlocked, R12, R4
	MOVD   $0, R5
	SIGPROCMASK(SIG_SETMASK)
	RET

TEXT ·startEntry(SB), NOSPLIT, $0-8
	MOVD $start<>(SB), R3
	MOVD R3, ret+0(FP)
	RET

TEXT ·upcallEntry(SB), NOSPLIT, $0-8
	MOVD $upcall<>(SB), R3
	MOVD R3, ret+0(FP)
	RET

TEXT ·goroutine(SB), NOSPLIT, $0-8
	MOVD g, ret+0(FP)
	RET
