#include "go_asm.h"
#include "funcdata.h"
#include "textflag.h"

// Native code runs between entersyscall and exitsyscall, so the runtime never
// waits for it, and scans the goroutine's stack from run's frame up. Signal
// handlers have a stack of their own, and find the goroutine through TLS.

#define STATE(field) (machine_state+field)(DI)

// MACHINE puts the address of the running call's machine in DI.
#define MACHINE \
	MOVQ SP, DI \
	ANDQ $-const_stackSize, DI \
	ADDQ $(const_stackSize-const_machineSize), DI

// TO_GO_STACK also puts the place where run goes on in AX.
#define TO_GO_STACK \
	MOVQ machine_goSP(DI), SP \
	MOVQ machine_goBP(DI), BP \
	MOVQ machine_goPC(DI), AX

// The components that XSAVE saves: x87, SSE, AVX and AVX-512.
#define COMPONENTS 0xe7
#define BEYOND_SSE 0xe5
#define SELECT(mask) \
	MOVL $mask, AX \
	XORL DX, DX

// Offsets in an XSAVE area (SDM volume 1, 10.5.1 and 13.4.2).
#define FTW 4
#define MXCSR 24
#define XMM 160
#define XSTATE_BV 512

#define DEFAULT_FCW 0x037f
#define DEFAULT_MXCSR 0x1f80

#define EACH_XMM(do) \
	do(X0, 0); do(X1, 1); do(X2, 2); do(X3, 3); do(X4, 4); do(X5, 5); do(X6, 6); do(X7, 7); \
	do(X8, 8); do(X9, 9); do(X10, 10); do(X11, 11); do(X12, 12); do(X13, 13); do(X14, 14); do(X15, 15)
#define SAVE_XMM(r, i) MOVAPS r, (XMM+16*i)(DI)
#define LOAD_XMM(r, i) MOVAPS (XMM+16*i)(DI), r

// An upcall keeps these on the native stack, and then the flags, the number of
// the upcall, and its return address.
#define EACH_REG(do) \
	do(AX, 0); do(CX, 1); do(DX, 2); do(BX, 3); do(BP, 4); do(SI, 5); do(DI, 6); do(R8, 7); \
	do(R9, 8); do(R10, 9); do(R11, 10); do(R12, 11); do(R13, 12); do(R14, 13); do(R15, 14)
#define SAVE_REG(r, i) MOVQ r, (8*i)(SP)
#define LOAD_REG(r, i) MOVQ (8*i)(SP), r
#define FLAGS 120
#define NUMBER 128

// RESET_VECTORS makes the state beyond SSE unused, if Go or a signal has used
// it. It also loads MXCSR from the machine then.
#define RESET_VECTORS(done) \
	VZEROUPPER \
	MOVL $1, CX \
	XGETBV \
	TESTB $BEYOND_SSE, AX \
	JEQ done \
	MOVQ $0, XSTATE_BV(DI) \
	SELECT(BEYOND_SSE) \
	XRSTOR64 (DI) \
done:

TEXT ·run(SB), 0, $16-16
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
	CMPB ·vectorSaving(SB), $const_askCPU
	JNE  call
	MOVL $DEFAULT_MXCSR, MXCSR(DI)
	RESET_VECTORS(call)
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
	TESTL $0x400, FLAGS(SP)
	JEQ  2(PC)
	CLD

	CMPB ·vectorSaving(SB), $const_useXSAVE
	JEQ  xsave
	JLT  fxsave
	MOVL $1, CX
	XGETBV
	TESTB $BEYOND_SSE, AX
	JNE  xsave
	MOVB $1, machine_quick(DI)
	STMXCSR MXCSR(DI)
	EACH_XMM(SAVE_XMM)

saved:
	MOVL MXCSR(DI), AX
	ANDL $~0x3f, AX // Go ignores the exception flags
	CMPL AX, $DEFAULT_MXCSR
	JEQ  2(PC)
	LDMXCSR defaultMXCSR<>(SB)
	TO_GO_STACK
	JMP AX

fxsave:
	FXSAVE64 (DI)
	FINIT
	JMP saved

xsave:
	MOVB $0, machine_quick(DI)
	SELECT(COMPONENTS)
	XSAVE64 (DI)

	// The return from a signal marks the x87 as used. If it is as good as new,
	// have it restored as unused, so that the next upcall is quick again.
	CMPL (DI), $DEFAULT_FCW
	JNE  x87
	CMPB FTW(DI), $0
	JNE  x87
	ANDB $~1, XSTATE_BV(DI)
	JMP  saved

x87:
	FINIT // for the next call on this thread
	JMP saved

DATA defaultMXCSR<>(SB)/4, $DEFAULT_MXCSR
GLOBL defaultMXCSR<>(SB), RODATA|NOPTR, $4

TEXT resume<>(SB), NOSPLIT|NOFRAME, $0-0
	MOVQ SP, machine_goSP(DI) // the goroutine's stack may have moved
	MOVQ BP, machine_goBP(DI)
	MOVQ STATE(state_sp), SP
	CMPB machine_quick(DI), $0
	JEQ  slow
	RESET_VECTORS(sse)
	EACH_XMM(LOAD_XMM)
	STMXCSR NUMBER(SP)
	MOVL MXCSR(DI), AX
	CMPL AX, NUMBER(SP)
	JEQ  flags
	LDMXCSR MXCSR(DI)

flags:
	// POPFQ is slow, so set the direction, overflow and other flags one by one.
	MOVL FLAGS(SP), AX
	TESTL $0x400, AX
	JEQ  2(PC)
	STD
	ROLW $8, AX
	ANDB $8, AX
	ADDB $0x78, AX
	SAHF
	EACH_REG(LOAD_REG)
	LEAQ (NUMBER+8)(SP), SP
	RET

slow:
	CMPB ·vectorSaving(SB), $const_useFXSAVE
	JEQ  fxrstor
	SELECT(COMPONENTS)
	XRSTOR64 (DI)
	JMP  flags

fxrstor:
	FXRSTOR64 (DI)
	JMP flags

TEXT ·upcallEntry(SB), NOSPLIT, $0-8
	LEAQ upcall<>(SB), AX
	MOVQ AX, ret+0(FP)
	RET

TEXT ·goroutine(SB), NOSPLIT, $0-8
	MOVQ (TLS), AX
	MOVQ AX, ret+0(FP)
	RET

TEXT ·ticks(SB), NOSPLIT, $0-8
	RDTSC
	SHLQ $32, DX
	ORQ  DX, AX
	MOVQ AX, ret+0(FP)
	RET

TEXT ·xsaveFeatures(SB), NOSPLIT, $0-4
	MOVL $13, AX
	MOVL $1, CX
	CPUID
	MOVL AX, ret+0(FP)
	RET
