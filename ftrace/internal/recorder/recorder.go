// Package recorder turns the hits of a tracer's hooks into a trace file.
//
// Return addresses are never replaced, so nothing in the target ties an exit to
// its entry. The recorder pairs them by stack pointer, and by the same means
// learns of the calls that ended unseen.
package recorder

import (
	"sync"

	"github.com/ktext/ktext/ftrace/tracefile"
	"github.com/ktext/ktext/internal/detour"
	"github.com/ktext/ktext/target"
)

// Kind is what a hook stands on. Each comes with a function.
type Kind uint32

// The kinds of hook.
const (
	Entry    Kind = iota // the function's entry
	Exit                 // one of its returns
	Again                // one of its branches back to the entry, which is no call
	Tail                 // another function's jump to it
	Returned             // the instruction after a call of it

	kindBits = 3
	kindMask = 1<<kindBits - 1
)

// MaxFuncs is the most functions that one recorder can tell apart.
const MaxFuncs = (detour.MaxTag + 1) >> kindBits

// Tag returns the tag for a hook.
func Tag(kind Kind, fn uint32) uint32 { return fn<<kindBits | uint32(kind) }

// Untag undoes [Tag].
func Untag(tag uint32) (kind Kind, fn uint32) { return Kind(tag & kindMask), tag >> kindBits }

// Func is a traced function.
type Func struct {
	*target.Func
	Module string
	// Root is set if calls are recorded under it; see [Config.Rooted].
	Root bool
	// Jumps is set if it may end with a jump through a pointer.
	Jumps bool
}

// Config says what to record.
type Config struct {
	Mode tracefile.Mode
	// Depth, unless zero, is the most calls to nest. MinTicks leaves out shorter
	// calls, and Rooted those that are not of a root or under one.
	Depth    int
	MinTicks uint64
	Rooted   bool
	// Pushed is how far a call instruction moves the stack pointer.
	Pushed uint64
	// StackGap is the distance at which a stack pointer is on another stack.
	StackGap uint64
	// Now estimates the target's clock, for calls that are open at the end.
	Now func() uint64
	// LateEnds is set if word of a thread's end comes long after it. Its open
	// calls then end with its last event.
	LateEnds bool
	// Wake asks, without blocking, for a call of [Recorder.Sync].
	Wake func()
}

// Recorder is a [detour.Sink]. It is safe for concurrent use.
type Recorder struct {
	Config
	mu    sync.Mutex
	w     *tracefile.Writer
	plain bool // every call is recorded
	done  bool
	lost  uint64

	funcs []Func
	// indexes has 1 + the index in the file of each function that has been called.
	indexes []uint32
	counts  []uint64 // of the hits that were not counted in the target
	threads map[detour.ThreadID]*track
	recent  *track
	out     []tracefile.Event // of one track, not yet written

	goroutines
	deepest deepest
}

// batchSize keeps what is on its way to the writer in the processor's first cache.
const batchSize = 512

// New returns a recorder that writes to w.
func New(w *tracefile.Writer, c Config) *Recorder {
	return &Recorder{
		Config: c, w: w, threads: map[detour.ThreadID]*track{}, out: make([]tracefile.Event, 0, batchSize),
		plain:      c.Mode == tracefile.Graph && c.Depth == 0 && c.MinTicks == 0 && !c.Rooted,
		goroutines: goroutines{processes: map[int]*process{}},
	}
}

// AddFuncs gives the next numbers to some functions.
func (r *Recorder) AddFuncs(funcs []Func) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.funcs == nil {
		r.funcs = funcs[:len(funcs):len(funcs)]
	} else {
		r.funcs = append(r.funcs, funcs...)
	}
	r.indexes = append(r.indexes, make([]uint32, len(funcs))...)
	if r.Mode == tracefile.Count {
		r.counts = append(r.counts, make([]uint64, len(funcs))...)
	}
}

// Func returns the function with a number.
func (r *Recorder) Func(fn uint32) Func {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.funcs[fn]
}

// index returns a function's index in the file, where only those that are
// called take room.
func (r *Recorder) index(fn uint32) uint32 {
	if r.indexes[fn] == 0 {
		f := r.funcs[fn]
		r.indexes[fn] = 1 + r.w.AddFunc(tracefile.Func{Name: f.Name, Module: f.Module, Addr: f.Start})
	}
	return r.indexes[fn] - 1
}

// Marks implements [detour.Sink].
func (r *Recorder) Marks(id detour.ThreadID, marks []detour.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.done && len(marks) > 0 {
		t := r.thread(id)
		t.lastMark = marks[len(marks)-1].Ticks
		r.take(t, marks)
	}
}

func (r *Recorder) thread(id detour.ThreadID) *track {
	if t := r.recent; t != nil && t.PID == id.PID && t.TID == id.TID {
		return t
	}
	if r.recent = r.threads[id]; r.recent == nil {
		r.recent = newTrack(tracefile.Track{PID: id.PID, TID: id.TID})
		r.threads[id] = r.recent
	}
	return r.recent
}

// take records hits of one track.
func (r *Recorder) take(t *track, marks []detour.Event) {
	for len(marks) > 0 {
		switch {
		case r.plain:
			marks = marks[r.quickCalls(t, marks):]
		case r.Mode == tracefile.Entry && len(t.loops) == 0:
			marks = marks[r.quickEntries(marks):]
		}
		if len(r.out) == cap(r.out) {
			r.write(t)
		} else if len(marks) > 0 {
			r.hit(t, marks[0])
			marks = marks[1:]
		}
	}
	r.write(t)
}

// hit records any one hit.
func (r *Recorder) hit(t *track, m detour.Event) {
	kind, fn := Untag(m.Tag)
	switch {
	case kind > Returned || int(fn) >= len(r.funcs):
		r.lost++ // the target wrote over it
	case r.Mode == tracefile.Graph || r.Mode == tracefile.Stack:
		r.pair(t, kind, fn, m.SP, m.Ticks)
	case !t.isCall(kind, fn, m.SP):
	case r.Mode == tracefile.Entry:
		r.emit(t, tracefile.Event{Time: m.Ticks, Func: r.index(fn)})
	default:
		r.counts[fn]++
	}
}

// quickEntries takes the first hits that are entries of known functions, and
// returns how many those are.
func (r *Recorder) quickEntries(marks []detour.Event) int {
	indexes, out := r.indexes, r.out[len(r.out):cap(r.out)]
	n := 0
	for ; n < len(marks) && n < len(out); n++ {
		kind, fn := Untag(marks[n].Tag)
		if kind != Entry || int(fn) >= len(indexes) || indexes[fn] == 0 {
			break
		}
		out[n] = tracefile.Event{Time: marks[n].Ticks, Func: indexes[fn] - 1}
	}
	r.out = r.out[:len(r.out)+n]
	return n
}

func (r *Recorder) emit(t *track, e tracefile.Event) {
	if len(r.out) == cap(r.out) {
		r.write(t)
	}
	r.out = append(r.out, e)
}

func (r *Recorder) write(t *track) {
	if len(r.out) == 0 {
		return
	}
	if t.slot < 0 {
		t.slot = r.w.AddTrack(t.Track)
	}
	r.w.Events(t.slot, r.out)
	if r.out = r.out[:0]; r.w.Err() != nil {
		r.Wake()
	}
}

// ThreadEnded implements [detour.Sink].
func (r *Recorder) ThreadEnded(id detour.ThreadID) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if t := r.threads[id]; t != nil && !r.done {
		delete(r.threads, id)
		r.recent = nil
		r.leaveProcess(t)
		if r.LateEnds {
			r.endTrack(t, t.lastMark)
		} else {
			r.endTrack(t, r.Now())
		}
	}
}

func (r *Recorder) endTrack(t *track, now uint64) {
	r.unwind(t, 0, now)
	if r.write(t); t.slot >= 0 {
		r.w.EndTrack(t.slot)
	}
}

// Idle implements [detour.Sink].
func (r *Recorder) Idle() {}

// SetCount records how often a function has been called so far.
func (r *Recorder) SetCount(fn uint32, calls uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.w.Count(r.index(fn), calls)
}

// Sync writes out what has been recorded. It calls flush, which gives the
// recorder every hit that the target has made so far.
func (r *Recorder) Sync(flush func()) error {
	r.mu.Lock()
	seen := r.newest
	r.mu.Unlock()
	flush()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.done {
		return r.w.Err()
	}
	r.release(seen)
	r.writeTotals()
	return r.w.Flush()
}

func (r *Recorder) writeTotals() {
	for fn, calls := range r.counts {
		if calls > 0 {
			r.w.Count(r.index(uint32(fn)), calls)
		}
	}
	r.deepest.write(r.w)
}

// Close ends the open calls at a time, and then the file. It takes the number of
// events that were lost on the way here, and returns that of all lost events.
func (r *Recorder) Close(now, lost uint64) (uint64, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.done = true
	for _, t := range r.threads {
		r.leaveProcess(t)
		r.endTrack(t, now)
	}
	r.writeTotals()
	return lost + r.lost, r.w.Close(lost + r.lost)
}
