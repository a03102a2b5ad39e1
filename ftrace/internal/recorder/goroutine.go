package recorder

import (
	"cmp"
	"math"
	"slices"

	"github.com/ktext/ktext/ftrace/tracefile"
	"github.com/ktext/ktext/internal/detour"
	"github.com/ktext/ktext/target"
)

// A goroutine's stack moves, so its stack pointer is taken from the stack's top.
// It also moves between threads, whose hits come in no order, so its hits are
// held until every earlier one must have come.
const (
	syncAtHeld    = 1 << 16
	releaseAtHeld = 1 << 20 // even if the order suffers
	maxGoroutines = tracefile.MaxTracks / 2
)

// The values of a hit in a Go function.
const (
	GoG = iota
	GoStackLow
	GoStackHigh
	GoValues
)

// goroutines is the recorder's part.
type goroutines struct {
	processes map[int]*process
	alive     int
	holding   []*track
	held      int
	newest    uint64
}

type process struct {
	threads    int
	goroutines map[uint64]*track
}

// goroutine is a track's part.
type goroutine struct {
	// These are of a thread: the goroutine it ran last, and that one's stack.
	process      *process
	running      *track
	g, low, high uint64

	// These are of a goroutine.
	hits     []detour.Event
	shuffled bool
}

// Record implements [detour.Sink] for Go. A hit in assembly has no values, since
// its registers may hold anything, and so goes with the thread's last goroutine.
// A hit that is not on the goroutine's stack, as in a signal, is the thread's.
func (r *Recorder) Record(id detour.ThreadID, e detour.Event, values []uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.done {
		return
	}
	thread := r.thread(id)
	// A signal on a thread that Go did not start finds no goroutine.
	if len(values) == GoValues && values[GoG] != 0 {
		r.switchTo(thread, values[GoG])
		thread.low, thread.high = values[GoStackLow], values[GoStackHigh]
	}
	t := thread.running
	if t == nil || e.SP-thread.low > thread.high-thread.low {
		r.take(thread, []detour.Event{e})
		return
	}
	r.leaveAssembly(thread, e.Ticks)
	if len(t.hits) == 0 {
		r.holding = append(r.holding, t)
	} else if e.Ticks < t.hits[len(t.hits)-1].Ticks {
		t.shuffled = true
	}
	e.SP -= thread.high
	t.hits = append(t.hits, e)
	r.newest = max(r.newest, e.Ticks)
	if r.held++; r.held%syncAtHeld == 0 {
		r.Wake()
	}
	if r.held >= releaseAtHeld {
		r.release(math.MaxUint64)
	}
}

// leaveAssembly ends the thread's calls of assembly that has gone on to Go code.
// Those switch stacks, and mostly never return.
func (r *Recorder) leaveAssembly(thread *track, now uint64) {
	depth := len(thread.calls)
	for depth > 0 && r.funcs[thread.calls[depth-1].fn].Traits&target.GoAsm != 0 {
		depth--
	}
	if depth < len(thread.calls) {
		r.unwind(thread, depth, now)
		r.write(thread)
	}
}

func (r *Recorder) switchTo(thread *track, g uint64) {
	if thread.g == g {
		return
	}
	if thread.process == nil {
		if r.processes[thread.PID] == nil {
			r.processes[thread.PID] = &process{goroutines: map[uint64]*track{}}
		}
		thread.process = r.processes[thread.PID]
		thread.process.threads++
	}
	all := thread.process.goroutines
	if all[g] == nil && r.alive < maxGoroutines {
		all[g] = newTrack(tracefile.Track{PID: thread.PID, Goroutine: len(all) + 1})
		r.alive++
	}
	thread.g, thread.running = g, all[g]
}

// release records the hits that are held, up to a time.
func (r *Recorder) release(until uint64) {
	r.holding = slices.DeleteFunc(r.holding, func(t *track) bool {
		r.releaseTrack(t, until)
		return len(t.hits) == 0
	})
}

func (r *Recorder) releaseTrack(t *track, until uint64) {
	if t.shuffled {
		slices.SortStableFunc(t.hits, func(a, b detour.Event) int { return cmp.Compare(a.Ticks, b.Ticks) })
		t.shuffled = false
	}
	n := len(t.hits)
	for n > 0 && t.hits[n-1].Ticks > until {
		n--
	}
	r.take(t, t.hits[:n])
	r.held -= n
	// A buffer that is mostly unused is not worth keeping.
	if sparse := len(t.hits) < cap(t.hits)/8; sparse || n == len(t.hits) {
		t.hits = append([]detour.Event(nil), t.hits[n:]...)
	} else {
		t.hits = slices.Delete(t.hits, 0, n)
	}
}

// leaveProcess ends the goroutines of a process with the last thread that ran any.
func (r *Recorder) leaveProcess(thread *track) {
	p := thread.process
	if p == nil {
		return
	}
	if p.threads--; p.threads > 0 {
		return
	}
	now := r.Now()
	for _, t := range p.goroutines {
		r.releaseTrack(t, math.MaxUint64)
		r.endTrack(t, now)
	}
	r.alive -= len(p.goroutines)
	delete(r.processes, thread.PID)
}
