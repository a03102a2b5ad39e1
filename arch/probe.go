package arch

import "errors"

// ErrImmovable means that an instruction cannot run at another address.
var ErrImmovable = errors.New("cannot be moved")

// Prober is a Backend that can put a probe on any instruction.
type Prober interface {
	Backend

	// ABI returns the same facts on every call. Callers do not change them.
	ABI() *ABI

	// Decode classifies the instruction that code starts with, and reports
	// whether it could tell its length. Whole libraries go through it, so it
	// is quick and does not allocate.
	Decode(code []byte, addr uint64) (Insn, bool)

	// AppendMoved adds code that does at a new address what in does at its
	// own, to every register and flag, and that falls through if in does. A
	// moved call gives its callee the original return address. code starts
	// with the bytes of in. An instruction that is not understood fails with
	// ErrImmovable, and one that cannot get there from here with ErrReach.
	AppendMoved(dst []byte, at uint64, code []byte, in Insn) ([]byte, error)

	// AppendJump adds a jump of [ABI.Jump] that changes no register.
	AppendJump(dst []byte, at, to uint64) ([]byte, error)

	// AppendRedirect adds code that runs at the local entry of from, in place
	// of it, and makes the call go to to, at any distance. It may change the
	// registers that a linker's stub may.
	AppendRedirect(dst []byte, at uint64, from, to Callee) ([]byte, error)
}

// Insn is what probing must know about one instruction.
type Insn struct {
	Addr uint64
	// Target is where a direct Jump or Call goes.
	Target uint64
	// Ref is the address that the instruction computes or accesses relative
	// to the program counter, or zero.
	Ref uint64
	Class
}

// Class is the small fields of an [Insn]. Go keeps a struct in registers only if
// it has at most four fields, and whole libraries are decoded into these.
type Class struct {
	Len    uint8
	Flow   Flow
	Traits Traits
}

// End returns the address of the next instruction.
func (in Insn) End() uint64 { return in.Addr + uint64(in.Len) }

// Is reports whether the instruction has any of the traits.
func (in Insn) Is(t Traits) bool { return in.Traits&t != 0 }

// FallsThrough reports whether the next instruction may run after this one.
func (in Insn) FallsThrough() bool {
	return in.Flow == Next || in.Flow == Call || in.Is(Conditional)
}

// Flow is where an instruction sends control.
type Flow uint8

// The kinds of flow.
const (
	Next   Flow = iota // to the next instruction
	Jump               // elsewhere
	Call               // elsewhere, to come back to the next instruction
	Return             // to the caller
	Halt               // nowhere: a trap or an undefined instruction
)

// Traits is a set of facts about an instruction.
type Traits uint16

// The traits.
const (
	// Conditional marks a Jump, Call or Return that may not be taken.
	Conditional Traits = 1 << iota
	// Indirect marks a Jump or Call that has no Target.
	Indirect
	// Nop marks an instruction that does nothing.
	Nop
	// Filler marks what tools put between functions: nops, traps and zeros.
	Filler
	// Landing marks a landing pad for indirect branches, which stays in place.
	Landing
	// Pinned marks an instruction that others read, and that stays in place
	// when it follows a call, such as ppc64's restore of the TOC.
	Pinned
	// SystemCall marks an instruction that may block and be restarted.
	SystemCall
	// Reserve opens an exclusive sequence, in which any probe makes it fail.
	Reserve
	// Release closes an exclusive sequence.
	Release
)

// Branch is a jump instruction that changes no register.
type Branch struct {
	// Len is its size. It reaches every aligned address within Reach bytes.
	Len   int
	Reach uint64
}

// ShortJumper is a Prober that has a jump smaller than [ABI.Jump], for tight
// spots with padding nearby.
type ShortJumper interface {
	ShortJump() Branch
	AppendShortJump(dst []byte, at, to uint64) ([]byte, error)
}

// GoMover is a Prober whose copy of an instruction can fault in a Go program with
// no tracer there. Go's runtime takes a fault outside its functions for a bad call,
// and panics as if at the return address. So the copy runs with its original
// address in that place.
type GoMover interface {
	// AppendMovedGo is AppendMoved for a Go function, of which before is the code
	// up to in. It reports whether the copy has the address so arranged.
	AppendMovedGo(dst []byte, at uint64, code []byte, in Insn, before []byte) ([]byte, bool, error)
}

// TableReader is a Prober that understands jump tables. Without it, every
// patch in a function with an indirect jump stays within one instruction, and
// every indirect jump may be a tail call.
type TableReader interface {
	// JumpTargets appends every place that the indirect jump fn[i] may go to,
	// and perhaps more. It appends nothing for a jump through a plain pointer,
	// and fails if the jump computes its target in a way it cannot follow.
	// fn is the whole function; read returns the file's bytes from addr on.
	JumpTargets(dst []uint64, fn []Insn, i int, read func(addr uint64) []byte) ([]uint64, bool)
}
