package detour

import (
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/internal/agent"
	"github.com/ktext/ktext/target"
)

// ErrRefused is matched by every reason why a hook cannot stand somewhere.
var ErrRefused = errors.New("cannot probe")

// HookError says which hook made a change fail.
type HookError struct {
	Hook *Hook
	Err  error
}

func (e *HookError) Error() string { return e.Err.Error() }
func (e *HookError) Unwrap() error { return e.Err }

// MaxTag is the largest tag of a hook whose action has a [Sink].
const MaxTag = agent.MaxTag

// Hook runs an action before an instruction of an object, in every space that
// has the object now or loads it later. Its fields do not change while it is
// attached. Hooks on one instruction run newest first.
type Hook struct {
	Object target.Object
	// Addr is the instruction, as linked.
	Addr   uint64
	Action Action
	// Tag tells the hooks of one action apart.
	Tag uint32
	// Func is its index in Object.Funcs once it is attached. A guess at that
	// beforehand saves a search.
	Func  int32
	Flags Flags
	Traps Traps

	// There may be millions, so the fields are ordered to leave no gaps.
	// It stands on the instruction of length size at Addr+skip; see settle.
	skip, size uint8
	live       atomic.Bool
	counter    uint32      // 1 + the index of its counter, once it has one
	number     uint32      // its latest number among handlers
	bypassed   atomic.Bool // its function has a redirect
	yielded    atomic.Bool
	order      int64 // its rank among the hooks on an instruction
	placed     atomic.Pointer[placement]
	missed     atomic.Uint64
}

// at returns the instruction that the hook stands on, and next the one after.
func (h *Hook) at() uint64   { return h.Addr + uint64(h.skip) }
func (h *Hook) next() uint64 { return h.at() + uint64(h.size) }

// Flags adjust how a hook is placed.
type Flags uint8

// The flags.
const (
	// Optional lets a change succeed even if the hook is refused.
	Optional Flags = 1 << iota
	// IfTaken runs the hook only if its conditional instruction is taken.
	IfTaken
	// Last runs the hook after those without the flag, oldest first.
	Last
)

// Traps says when a hook is a trap. One with a post handler always is.
type Traps uint8

// The policies. Those that begin with If apply where no jump fits.
const (
	IfOwned  Traps = iota // in a target that is [target.Caps.Owned]
	IfCheap               // the same, unless any trap there slows every system call
	IfNeeded              // in any target
	Always
	Never
)

// Tier is how a hook takes a hit.
type Tier uint8

// The tiers.
const (
	Unplaced Tier = iota // detached or refused
	Trap
	Jump
)

type placement struct {
	tier Tier
	why  error
}

var jumping = &placement{tier: Jump}

// refuse gives the reason why the hook does not stand.
func (h *Hook) refuse(why error) {
	h.placed.Store(&placement{Unplaced, fmt.Errorf("%w %#x in %s: %w", ErrRefused, h.Addr, h.Object.Name(), why)})
}

func (h *Hook) handler() *Handler {
	handler, _ := h.Action.(*Handler)
	return handler
}

func (h *Hook) onlyCounts() bool {
	count, ok := h.Action.(*Count)
	return ok && len(count.If) == 0
}

func (h *Hook) hasPost() bool { return h.handler() != nil && h.handler().Post != nil }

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

// Hit is a thread at a hook. It is valid until the handler returns, and is then
// used for another.
type Hit struct {
	Hook *Hook
	// Regs may be changed, but PC and SP only by a pre handler that returns
	// true, or a post handler. PC is the hook's address, or in a post handler
	// the next instruction.
	Regs  *arch.Regs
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

type (
	// Value is what an action fetches.
	Value = agent.Value
	// Test is a condition on a value.
	Test = agent.Test
	// Comparison is its operator.
	Comparison = agent.Comparison
	// Sink takes what hooks record.
	Sink = agent.Sink
	// ThreadID names the thread of some events.
	ThreadID = agent.ThreadID
	// Event is a hit that the target has recorded.
	Event = agent.Event
)

// The comparisons.
const (
	Equal          = agent.Equal
	NotEqual       = agent.NotEqual
	Less           = agent.Less
	LessOrEqual    = agent.LessOrEqual
	Greater        = agent.Greater
	GreaterOrEqual = agent.GreaterOrEqual
)
