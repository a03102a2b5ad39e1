#include "go_asm.h"
#include "funcdata.h"
#include "textflag.h"

// Native code runs between entersyscall and exitsyscall, so the runtime never
// waits for it, and scans the goroutine's stack from loop's frame up. Signal
// handlers have a stack of their own, and find the goroutine through TLS.

#define STATE(field) (machine_state+field)(DI)

// MACHINE puts the address of the running call's machine in DI.
#define MACHINE \
	MOVQ SP, DI \
	ANDQ $-const_stackSize, DI \
	ADDQ $(const_stackSize-const_machineSize), DI

// TO_GO_STACK also puts the place where loop goes on in AX.
#define TO_GO_STACK \
	MOVQ machine_goSP(DI), SP \
	MOVQ machine_goBP(DI), BP \
	MOVQ machine_goPC(DI), AX

#define DEFAULT_MXCSR 0x1f80
#define DIRECTION_FLAG 0x400

// Plain moves of the vector registers take a fraction of the time of XSAVE, or
// even of asking XGETBV which are in use.
#define EACH_XMM(do) \
	do(X0, 0); do(X1, 1); do(X2, 2); do(X3, 3); do(X4, 4); do(X5, 5); do(X6, 6); do(X7, 7); \
	do(X8, 8); do(X9, 9); do(X10, 10); do(X11, 11); do(X12, 12); do(X13, 13); do(X14, 14); do(X15, 15)
#define EACH_YMM(do) \
	do(Y0, 0); do(Y1, 1); do(Y2, 2); do(Y3, 3); do(Y4, 4); do(Y5, 5); do(Y6, 6); do(Y7, 7); \
	do(Y8, 8); do(Y9, 9); do(Y10, 10); do(Y11, 11); do(Y12, 12); do(Y13, 13); do(Y14, 14); do(Y15, 15)
#define EACH_LOW_ZMM(do) \
	do(Z0, 0); do(Z1, 1); do(Z2, 2); do(Z3, 3); do(Z4, 4); do(Z5, 5); do(Z6, 6); do(Z7, 7); \
	do(Z8, 8); do(Z9, 9); do(Z10, 10); do(Z11, 11); do(Z12, 12); do(Z13, 13); do(Z14, 14); do(Z15, 15)
#define EACH_HIGH_ZMM(do) \
	do(Z16, 16); do(Z17, 17); do(Z18, 18); do(Z19, 19); do(Z20, 20); do(Z21, 21); do(Z22, 22); do(Z23, 23); \
	do(Z24, 24); do(Z25, 25); do(Z26, 26); do(Z27, 27); do(Z28, 28); do(Z29, 29); do(Z30, 30); do(Z31, 31)
#define EACH_MASK(do) \
	do(K0, 0); do(K1, 1); do(K2, 2); do(K3, 3); do(K4, 4); do(K5, 5); do(K6, 6); do(K7, 7)
#define VECTOR(i) (machine_vectors+64*i)(DI)
#define SAVE_SSE(r, i) MOVAPS r, VECTOR(i)
#define LOAD_SSE(r, i) MOVAPS VECTOR(i), r
#define SAVE_AVX(r, i) VMOVAPS r, VECTOR(i)
#define LOAD_AVX(r, i) VMOVAPS VECTOR(i), r
#define SAVE_MASK(r, i) KMOVQ r, (machine_masks+8*i)(DI)
#define LOAD_MASK(r, i) KMOVQ (machine_masks+8*i)(DI), r
#define OR_YMM(r, i) VORPS r, Y0, Y0

// An upcall keeps these on the native stack, and then the flags, the number of
// the upcall, and its return address.
#define EACH_REG(do) \
	do(AX, 0); do(CX, 1); do(DX, 2); do(BX, 3); do(BP, 4); do(SI, 5); do(DI, 6); do(R8, 7); \
	do(R9, 8); do(R10, 9); do(R11, 10); do(R12, 11); do(R13, 12); do(R14, 13); do(R15, 14)
#define SAVE_REG(r, i) MOVQ r, (8*i)(SP)
#define LOAD_REG(r, i) MOVQ (8*i)(SP), r
#define FLAGS 120
#define NUMBER 128

TEXT ·loop(SB), 0, $16-16
	NO_LOCAL_POINTERS
	CALL runtime·entersyscall(SB)
	MOVQ m+8(FP), DI
	CALL start<>(SB)

	// Both the end of the call and each upcall come here.
	CALL runtime·exitsyscall(SB)
	MOVQ m+8(FP), DI
	CMPQ STATE(state_upcall), $0
	JNE  serve
	RET

serve:
	MOVQ c+0(FP), AX
	MOVQ AX, 0(SP)
	CALL ·serve(SB)
	CALL runtime·entersyscall(SB)
	MOVQ m+8(FP), DI
	JMP  resume<>(SB)

TEXT start<>(SB), NOSPLIT|NOFRAME, $0-0
	MOVQ 0(SP), AX
	MOVQ AX, machine_goPC(DI)
	LEAQ 8(SP), AX
	MOVQ AX, machine_goSP(DI)
	MOVQ BP, machine_goBP(DI)
	MOVQ STATE(state_sp), SP
	MOVQ machine_fn(DI), R11
	MOVQ (machine_args+8)(DI), SI
	MOVQ (machine_args+16)(DI), DX
	MOVQ (machine_args+24)(DI), CX
	MOVQ (machine_args+32)(DI), R8
	MOVQ (machine_args+40)(DI), R9
	MOVQ machine_args(DI), DI
	XORL AX, AX // no argument is in a vector register
	XORL BP, BP
	CALL R11

	MACHINE
	MOVQ AX, STATE(state_result)
	MOVQ $0, STATE(state_upcall)
	TO_GO_STACK
	LEAQ -8(SP), SP
	MOVQ AX, 0(SP)
	RET

TEXT upcall<>(SB), NOSPLIT|NOFRAME, $0-0
	BYTE $0x9c // PUSHFQ, which the assembler would want popped
	LEAQ -FLAGS(SP), SP
	EACH_REG(SAVE_REG)
	MOVQ DI, SI
	MACHINE
	MOVQ SI, STATE(state_frame)
	MOVQ SP, STATE(state_sp)
	MOVQ NUMBER(SP), AX
	MOVQ AX, STATE(state_upcall)
	STMXCSR machine_mxcsr(DI)
	TESTL $DIRECTION_FLAG, FLAGS(SP)
	JEQ  2(PC)
	CLD

	CMPB ·vectorWidth(SB), $32
	JEQ  avx
	JLT  sse
	EACH_LOW_ZMM(SAVE_AVX)
	EACH_HIGH_ZMM(SAVE_AVX)
	EACH_MASK(SAVE_MASK)
	VPTERNLOGQ $0xfe, Z1, Z2, Z0 // a three-way OR
	VPTERNLOGQ $0xfe, Z4, Z5, Z3
	VPTERNLOGQ $0xfe, Z7, Z8, Z6
	VPTERNLOGQ $0xfe, Z10, Z11, Z9
	VPTERNLOGQ $0xfe, Z13, Z14, Z12
	VPTERNLOGQ $0xfe, Z3, Z6, Z0
	VPTERNLOGQ $0xfe, Z12, Z15, Z9
	VPORQ Z9, Z0, Z0
	VPTESTMQ Z0, Z0, K1
	KMOVW K1, AX
	TESTB $0xfc, AX
	JMP  tested

avx:
	EACH_YMM(SAVE_AVX)
	EACH_YMM(OR_YMM)
	VEXTRACTF128 $1, Y0, X0
	VPTEST X0, X0

tested:
	SETEQ machine_narrow(DI)
	VZEROUPPER

saved:
	MOVL machine_mxcsr(DI), AX
	ANDL $~0x3f, AX // Go ignores the exception flags
	CMPL AX, $DEFAULT_MXCSR
	JEQ  2(PC)
	LDMXCSR defaultMXCSR<>(SB)
	TO_GO_STACK
	JMP  AX

sse:
	EACH_XMM(SAVE_SSE)
	MOVB $1, machine_narrow(DI)
	JMP  saved

DATA defaultMXCSR<>(SB)/4, $DEFAULT_MXCSR
GLOBL defaultMXCSR<>(SB), RODATA|NOPTR, $4

TEXT resume<>(SB), NOSPLIT|NOFRAME, $0-0
	MOVQ SP, machine_goSP(DI) // the goroutine's stack may have moved
	MOVQ BP, machine_goBP(DI)
	MOVQ STATE(state_sp), SP
	LDMXCSR machine_mxcsr(DI)
	CMPB ·vectorWidth(SB), $32
	JLT  sse
	JEQ  avx
	EACH_HIGH_ZMM(LOAD_AVX)
	EACH_MASK(LOAD_MASK)

avx:
	CMPB machine_narrow(DI), $0
	JEQ  wide
	VZEROUPPER

sse:
	EACH_XMM(LOAD_SSE)

flags:
	// POPFQ is slow, so set the direction, overflow and other flags one by one.
	MOVL FLAGS(SP), AX
	TESTL $DIRECTION_FLAG, AX
	JEQ  2(PC)
	STD
	ROLW $8, AX
	ANDB $8, AX
	ADDB $0x78, AX
	SAHF
	EACH_REG(LOAD_REG)
	LEAQ (NUMBER+8)(SP), SP
	RET

wide:
	CMPB ·vectorWidth(SB), $32
	JNE  zmm
	EACH_YMM(LOAD_AVX)
	JMP  flags

zmm:
	EACH_LOW_ZMM(LOAD_AVX)
	JMP flags

TEXT ·suspendX87(SB), NOSPLIT, $0-8
	MOVQ area+0(FP), DI
	FSAVE (DI) // which also resets it
	RET

TEXT ·resumeX87(SB), NOSPLIT, $0-8
	MOVQ area+0(FP), DI
	FRSTOR (DI)
	RET

TEXT ·upcallEntry(SB), NOSPLIT, $0-8
	LEAQ upcall<>(SB), AX
	MOVQ AX, ret+0(FP)
	RET

TEXT ·goroutine(SB), NOSPLIT, $0-8
	MOVQ (TLS), AX
	MOVQ AX, ret+0(FP)
	RET
