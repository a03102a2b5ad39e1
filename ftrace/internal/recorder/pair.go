package recorder

import (
	"slices"

	"github.com/ktext/ktext/ftrace/tracefile"
	"github.com/ktext/ktext/internal/detour"
)

// MaxChain is the most tail calls that nest in a row. Each later one takes the
// place of the one before, since an interpreter may make them forever.
const MaxChain = 32

// These bound what a track remembers of stacks that were left, and of loops.
const (
	maxStacks = 32
	maxLoops  = 32
)

// track is a thread or goroutine.
type track struct {
	tracefile.Track
	slot int // in the file, or -1

	calls []call // open, outermost first
	// stacks has the index of each call that is the first on another stack, as
	// of a coroutine or a signal handler. It nests in the call that was open.
	stacks []int
	// settled is how many calls have had their entry written, or never will, or
	// for the stack tracer how many are in the deepest stack.
	settled  int
	lastExit uint64
	lastMark uint64
	loops    []loop

	goroutine
}

func newTrack(t tracefile.Track) *track { return &track{Track: t, slot: -1} }

type call struct {
	start, sp uint64
	fn        uint32
	// next is the tag of a Tail or Again hook that the call has just passed.
	next uint32
	// level is its depth among the calls that may be recorded, or zero.
	level uint32
	// above is the bytes of stack that its callers use.
	above uint32
	link  link
	chain uint8 // how many tail calls led to it
	// over is set once the call that it probably jumped to has returned.
	over bool
}

// link is how a call was reached from the one before.
type link uint8

const (
	called   link = iota
	jumped        // by a tail call, so that both end together
	guessed       // probably by a tail call through a pointer
	switched      // on another stack
)

// quickCalls takes the first hits that are ordinary entries and exits, and
// returns how many those are. It does as pair would, for nearly every hit.
func (r *Recorder) quickCalls(t *track, marks []detour.Event) int {
	indexes, gap, out := r.indexes, r.StackGap, r.out[len(r.out):cap(r.out)]
	calls, depth := t.calls[:min(cap(t.calls), tracefile.MaxDepth)], len(t.calls)
	n := 0
	for ; n < len(marks) && n < len(out); n++ {
		m := marks[n]
		kind, fn := Untag(m.Tag)
		if kind == Entry {
			if depth >= len(calls) || int(fn) >= len(indexes) || indexes[fn] == 0 ||
				depth > 0 && calls[depth-1].sp-m.SP-1 >= gap {
				break
			}
			calls[depth] = call{sp: m.SP, fn: fn}
			depth++
			out[n] = tracefile.Event{Time: m.Ticks, Func: indexes[fn] - 1}
			continue
		}
		if kind != Exit || depth == 0 {
			break
		}
		if c := &calls[depth-1]; c.sp != m.SP || c.fn != fn || c.link != called {
			break
		}
		depth--
		out[n] = tracefile.Event{Time: m.Ticks, Kind: tracefile.Exit}
	}
	t.calls, r.out = calls[:depth], r.out[:len(r.out)+n]
	return n
}

// pair records one hit in a track's graph.
func (r *Recorder) pair(t *track, kind Kind, fn uint32, sp, now uint64) {
	if kind == Returned {
		sp -= r.Pushed
	}
	// The calls from outer to inner have this very stack pointer. Any after them
	// are over, ended by an exception, a longjmp, a switch or an exit with no hook.
	outer, inner, known := t.locate(sp, r.StackGap)
	if inner < len(t.calls) {
		r.unwind(t, inner, now)
	}
	var top *call
	if inner > outer {
		top = &t.calls[inner-1]
	}
	switch {
	case kind == Entry:
		r.enter(t, top, outer, known, fn, sp, now)
	case top == nil:
		// The call began before the trace did, or was taken to be over.
	case kind == Again || kind == Tail:
		top.next = Tag(kind, fn)
	case kind == Returned && t.calls[outer].fn == fn:
		for len(t.calls) > outer {
			r.pop(t, tracefile.Exit, now)
		}
	case kind == Exit && top.fn == fn:
		r.leave(t, now)
	default:
		r.unwind(t, outer, now)
	}
}

// locate returns the range of open calls whose stack pointer is sp, which if
// empty is where they would be. It reports whether they have the same stack.
func (t *track) locate(sp, gap uint64) (outer, inner int, known bool) {
	end := len(t.calls)
	for i := len(t.stacks); end > 0; i-- {
		start := 0
		if i > 0 {
			start = t.stacks[i-1]
		}
		// A goroutine's addresses are below zero, so only distances compare.
		low, high := t.calls[end-1].sp-gap, t.calls[start].sp+gap
		if sp-low <= high-low {
			for inner = end; inner > start && t.calls[inner-1].sp-low < sp-low; {
				inner--
			}
			for outer = inner; outer > start && t.calls[outer-1].sp == sp; {
				outer--
			}
			return outer, inner, outer > start || start == 0 || inner > outer
		}
		end = start
	}
	return len(t.calls), len(t.calls), len(t.calls) == 0
}

// enter starts a call. top, unless nil, is an open call with the same stack
// pointer, and outer the first such.
func (r *Recorder) enter(t *track, top *call, outer int, sameStack bool, fn uint32, sp, now uint64) {
	how, chain := called, uint8(0)
	if top != nil {
		next := top.next
		top.next = 0
		switch {
		case next == Tag(Again, fn):
			return
		case next == Tag(Tail, fn) && top.chain == MaxChain:
			how, chain = top.link, MaxChain
			r.pop(t, tracefile.Exit, now)
		case next == Tag(Tail, fn):
			how, chain = jumped, top.chain+1
		case r.funcs[top.fn].Jumps && !top.over && top.chain < MaxChain:
			how, chain = guessed, top.chain+1
		default:
			sameStack = t.calls[outer].link != switched
			r.unwind(t, outer, now)
		}
	}
	if len(t.calls) == tracefile.MaxDepth {
		r.unwind(t, tracefile.MaxDepth/2, now)
	}
	if how == called && !sameStack {
		if len(t.stacks) == maxStacks {
			r.unwind(t, t.stacks[0], now)
		}
		how, t.stacks = switched, append(t.stacks, len(t.calls))
	}
	// Filling it in place is much quicker than copying it there.
	t.calls = append(t.calls, call{})
	c := &t.calls[len(t.calls)-1]
	c.start, c.sp, c.fn, c.link, c.chain = now, sp, fn, how, chain
	r.pushed(t, c)
}

// leave ends the innermost call, and those that jumped to it.
func (r *Recorder) leave(t *track, now uint64) {
	how := jumped
	for how == jumped {
		how = t.calls[len(t.calls)-1].link
		r.pop(t, tracefile.Exit, now)
	}
	if how == guessed {
		// A Returned hook may yet make this end a measured one.
		t.calls[len(t.calls)-1].over, t.lastExit = true, now
	}
}

// unwind ends calls whose exits were not seen, until depth are left.
func (r *Recorder) unwind(t *track, depth int, now uint64) {
	for len(t.calls) > depth {
		c := t.calls[len(t.calls)-1]
		if c.over {
			r.pop(t, tracefile.EstimatedExit, t.lastExit)
		} else {
			r.pop(t, tracefile.EstimatedExit, now)
		}
		if c.over && c.link != called && c.link != switched {
			t.calls[len(t.calls)-1].over = true
		}
	}
}

// pushed records the start of the innermost call, now or when it is known to count.
func (r *Recorder) pushed(t *track, c *call) {
	if r.plain {
		r.emit(t, tracefile.Event{Time: c.start, Func: r.index(c.fn)})
		return
	}
	if len(t.calls) > 1 {
		caller := &t.calls[len(t.calls)-2]
		if c.level, c.above = caller.level, caller.above; c.link != switched {
			c.above += uint32(caller.sp - c.sp)
		}
	}
	if c.level > 0 || !r.Rooted || r.funcs[c.fn].Root {
		c.level++
	}
	if r.Mode == tracefile.Stack {
		r.measure(t)
	} else if r.MinTicks == 0 {
		r.settle(t)
	}
}

func (r *Recorder) pop(t *track, kind tracefile.Kind, now uint64) {
	depth := len(t.calls) - 1
	c := &t.calls[depth]
	if c.link == switched {
		t.stacks = t.stacks[:len(t.stacks)-1]
	}
	if r.plain {
		r.emit(t, tracefile.Event{Time: now, Kind: kind})
	} else if r.Mode == tracefile.Graph && r.shows(c) && (depth < t.settled || int64(now-c.start) >= int64(r.MinTicks)) {
		r.settle(t)
		r.emit(t, tracefile.Event{Time: now, Kind: kind})
	}
	t.calls, t.settled = t.calls[:depth], min(t.settled, depth)
}

func (r *Recorder) shows(c *call) bool {
	return c.level > 0 && (r.Depth == 0 || int(c.level) <= r.Depth)
}

// settle writes the entries that have waited for their calls to last long enough.
func (r *Recorder) settle(t *track) {
	for ; t.settled < len(t.calls); t.settled++ {
		if c := &t.calls[t.settled]; r.shows(c) {
			r.emit(t, tracefile.Event{Time: c.start, Func: r.index(c.fn)})
		}
	}
}

// loop is a branch back to a function's entry that has yet to get there. A
// signal handler may run in between, with loops of its own.
type loop struct {
	fn uint32
	sp uint64
}

// isCall reports whether a hit starts a call, in a trace that has no exits.
func (t *track) isCall(kind Kind, fn uint32, sp uint64) bool {
	if kind == Again {
		t.loops = append(t.loops[max(len(t.loops)-maxLoops, 0):], loop{fn, sp})
	} else if i := slices.Index(t.loops, loop{fn, sp}); i >= 0 {
		t.loops = t.loops[:i]
		return false
	}
	return kind == Entry
}
