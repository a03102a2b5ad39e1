package arch

// Emitter is a Prober that can generate code to run inside a target.
//
// A probe's code invokes a routine, which is a compiled [Program], and then
// leaves:
//
//	AppendInvoke   opens a frame below the red zone, and calls the routine
//	  routine      saves what it uses, does its work, restores, returns
//	AppendLeave    closes the frame
//
// Together they change no register, flag or vector register, and no memory
// but the stack below the red zone, except as the program says. The layout of
// the frame is the backend's own affair; it should be small, since goroutines
// have little stack to spare.
type Emitter interface {
	Prober

	// Compile returns the code of p for the address at.
	Compile(at uint64, p Program, env Env) (Routine, error)

	// AppendInvoke adds a call of the routine, which is within the reach of
	// [ABI.Jump]. The routine returns to the end of what was added.
	AppendInvoke(dst []byte, at, routine uint64, arg uint32, env Env) ([]byte, error)

	// AppendLeave adds what must follow an invocation, and on top of that adds
	// spDelta to the stack pointer.
	AppendLeave(dst []byte, spDelta int32, env Env) []byte

	// AppendTest adds a branch to to, at most 1 KiB away, that is taken when
	// the Conditional instruction in would be. It changes no register.
	AppendTest(dst []byte, at uint64, code []byte, in Insn, to uint64) ([]byte, error)
}

// Env is where emitted code will run.
type Env struct {
	// Kernel is set inside Linux. There a routine runs with interrupts masked,
	// and nothing below the stack pointer survives an interrupt that the
	// kernel's own code would not rely on.
	Kernel bool
	// NoRedZone is set in Go's code, where nothing below the stack pointer is
	// live. There is no room there for what a [Keeper] saves.
	NoRedZone bool
}

// Routine is a compiled program.
type Routine struct {
	Code []byte
	// Labels holds the offset in Code of each label.
	Labels []int
}

// Program is a routine in portable form. Its last operation does not fall
// through. Every operation depends only on temporaries and memory, so a
// thread may be moved back to a label from anywhere but inside an OpSyscall.
type Program []Op

// Temp is a 64-bit temporary of a program. It starts undefined.
type Temp uint8

// Temps is the number of temporaries. Programs use the lowest first.
const Temps = 6

// Op is one operation. Its code says which fields it uses.
type Op struct {
	Code    OpCode
	A, B, C Temp
	// Size is the width of a memory access: 1, 2, 4 or 8. Loads zero-extend.
	Size uint8
	Reg  Reg
	// Label is a small number, counted from zero.
	Label int
	// Imm fits in 32 signed bits, except in OpConst, OpAnd and OpChain.
	Imm int64
}

// OpCode names an operation.
type OpCode uint8

// The operations. Where a machine's flags are costly to save, a backend saves
// them only for programs that need it: counting uses none of OpSub, OpAnd, the
// shifts, OpIfBelow, OpClock, OpSyscall or OpCall.
const (
	OpConst      OpCode = iota // A = Imm
	OpAdd                      // A = B + C
	OpAddImm                   // A = B + Imm
	OpIndex                    // A = B + C*8
	OpSub                      // A = B - C
	OpAnd                      // A = B & Imm
	OpShiftLeft                // A = B << Imm
	OpShiftRight               // A = B >> Imm, unsigned
	OpHash                     // A = a number below 65536 that depends on bits 8 to 23 of B, or more

	OpLoad         // A = *(B + Imm)
	OpStore        // *(B + Imm) = A
	OpLoadAcquire  // OpLoad, before every later access
	OpStoreRelease // OpStore, after every earlier access; the store is its last instruction
	OpFence        // every earlier access comes before every later one

	OpLabel      // marks Label
	OpGoto       // goes to Label
	OpIfZero     // goes to Label if A == 0
	OpIfEqual    // goes to Label if A == B
	OpIfNotEqual // goes to Label if A != B
	OpIfBelow    // goes to Label if A < B, unsigned

	OpArg    // A = the arg of AppendInvoke, which is below 1<<31
	OpGet    // A = Reg, as it was before the invocation or was last set; not PC
	OpSet    // Reg = A once the routine has returned; neither PC nor SP
	OpClock  // A = the CPU's free-running counter
	OpThread // A = the thread pointer; in a kernel the current task, kept at Imm in per-CPU data

	// OpSyscall makes system call Imm with temporaries 0 to 3 as arguments,
	// and puts its result in temporary 0. The others keep their values. So do
	// a [Keeper]'s registers, unless [Env.NoRedZone] is set.
	OpSyscall
	// OpCall calls the address in A, with B as the first C argument. The callee
	// preserves every register and flag that a call instruction does not change.
	OpCall

	OpReturn   // returns to the invoker
	OpReturnTo // returns to the address in A, where code from AppendLeave stands
	OpChain    // restores, and enters the routine at Imm as if it had been invoked
)
