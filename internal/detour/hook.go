package detour

import (
	"errors"
	"sync/atomic"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/target"
)

// ErrRefused is matched by every reason why a hook cannot stand somewhere.
var ErrRefused = errors.New("cannot probe")

// MaxTag is the largest tag of a hook whose action has a [Sink].
const MaxTag = 1<<24 - 1

// Hook runs an action before an instruction of an object, in every space that
// has the object now or loads it later. Its fields do not change while it is
// attached. Hooks on one instruction run newest first.
type Hook struct {
	Object target.Object
	// Addr is the instruction, as linked.
	Addr   uint64
	Action Action
	// Tag tells the hooks of one action apart.
	Tag   uint32
	Flags Flags

	counter  uint32 // 1 + index of its counter, once it has one
	handler  uint32 // 1 + index among the engine's handlers, once it has one
	attached bool
	placed   atomic.Pointer[placement]
	missed   atomic.Uint64
}

// Flags adjust how a hook is placed.
type Flags uint8

// The flags. Without ForceTrap, AllowTrap or NoTrap, a hook that cannot be a
// jump becomes a trap only in a target that is [target.Caps.Owned].
const (
	// Optional lets a change succeed even if the hook is refused.
	Optional Flags = 1 << iota
	// ForceTrap makes the hook a trap, and so does a post handler.
	ForceTrap
	// AllowTrap allows a trap in any target, and NoTrap in none.
	AllowTrap
	NoTrap
	// IfTaken runs the hook only if its conditional instruction is taken.
	IfTaken
	// Last runs the hook after those without the flag, oldest first.
	Last
)

// Tier is how a hook takes a hit.
type Tier uint8

// The tiers.
const (
	Unplaced Tier = iota // detached, refused, or its object is not loaded
	Trap
	Jump
)

type placement struct {
	tier Tier
	why  error
}

// Placement returns the hook's tier, and why it is not a jump, if it is not.
func (h *Hook) Placement() (Tier, error) {
	if p := h.placed.Load(); p != nil {
		return p.tier, p.why
	}
	return Unplaced, nil
}

// Missed returns the number of hits that did not run the hook's handler,
// because they came from within a handler.
func (h *Hook) Missed() uint64 { return h.missed.Load() }

// Action is what a hook does: a *[Handler], *[Count], *[Mark], *[Record] or
// *[Redirect]. Hooks that share an action share its code. Count, Mark and
// Record run in the target, and need [Engine.RunsActions].
type Action interface{ action() }

// Handler runs Go code. Either function may be nil. They may be called from
// several goroutines at once, and may call [Engine.Change].
type Handler struct {
	// Pre runs before the instruction. If it returns true, the thread goes on
	// from the registers' PC, without the instruction or any later hook.
	Pre func(*Hit) bool
	// Post runs after the instruction.
	Post func(*Hit)
}

// Hit is a thread at a hook. It is valid until the handler returns.
type Hit struct {
	Hook *Hook
	// Regs may be changed. PC is the hook's address, or in a post handler the
	// next instruction.
	Regs  arch.Regs
	Space target.Space
	// Bias is that of the hook's module in Space.
	Bias uint64
	// TID is the thread, or in a kernel the CPU.
	TID int
}

// Count counts hits; see [Engine.Counts].
type Count struct{ If []Test }

// Mark gives a sink the time and stack pointer of each hit.
type Mark struct{ Sink Sink }

// Record gives a sink the time and some values of each hit.
type Record struct {
	Sink   Sink
	If     []Test
	Values []Value
}

// Redirect sends calls elsewhere. Its hook stands on a function's local entry.
type Redirect struct {
	// Object and To are the replacement, at its global entry, as linked.
	Object target.Object
	To     uint64
	// Original, unless zero, is a function pointer variable in Object. It is
	// set to code that runs the function as if it had not been redirected.
	Original uint64
}

func (*Handler) action()  {}
func (*Count) action()    {}
func (*Mark) action()     {}
func (*Record) action()   {}
func (*Redirect) action() {}

// Value is a register or constant, followed by loads. The loads run in the
// target, so they must be ones that cannot fault, such as of stack slots.
type Value struct {
	// Reg is not the PC. If it is arch.NoReg, the value starts as Const.
	Reg   arch.Reg
	Const uint64
	// Each load adds its offset to the value and reads 64 bits there.
	Loads []int32
}

// Test holds if the low Bits bits of a value, taken as signed or not, compare
// with Operand as Op says. An action runs when all of its tests hold.
type Test struct {
	Value   Value
	Bits    uint8
	Signed  bool
	Op      Comparison
	Operand uint64
}

// Comparison is the operator of a [Test].
type Comparison uint8

// The comparisons.
const (
	Equal Comparison = iota
	NotEqual
	Less
	LessOrEqual
	Greater
	GreaterOrEqual
)

// Sink takes what hooks record. Calls come one at a time, and in order for
// each thread. Their slices are valid until they return, and are untrusted: a
// target can write anything there, even during the call. A slow sink makes
// the target wait. Sinks are comparable, and do not call the engine.
type Sink interface {
	// Marks takes the hits of [Mark] hooks.
	Marks(t ThreadID, marks []Event)
	// Record takes one hit of a [Record] hook.
	Record(t ThreadID, e Event, values []uint64)
	// ThreadEnded follows the last event of a thread that ended or execed.
	ThreadEnded(t ThreadID)
	// Idle says that there are no more events for the moment.
	Idle()
}

// ThreadID names the thread of some events.
type ThreadID struct{ PID, TID int }

// Event is a hit as the target wrote it.
type Event struct {
	// Ticks is a reading of the target's [target.Clock].
	Ticks uint64
	// word holds the sink's number, the tag, and then 32 bits of the stack pointer.
	word uint64
}

// NewEvent returns an event, for tests of sinks.
func NewEvent(ticks uint64, tag, sp uint32) Event {
	return Event{ticks, uint64(sp)<<32 | uint64(tag&MaxTag)}
}

// Tag returns the hook's tag.
func (e Event) Tag() uint32 { return uint32(e.word) & MaxTag }

// SP returns the low 32 bits of the stack pointer.
func (e Event) SP() uint32 { return uint32(e.word >> 32) }
