package recorder

import "github.com/ktext/ktext/ftrace/tracefile"

// deepest is the state of the stack tracer.
type deepest struct {
	disabled int
	track    *track
	size     uint32
	frames   []tracefile.Frame
	written  int // how many of frames are in the file
}

// measure keeps a track's stack if it is the deepest yet. It copies only what
// has changed, since in deep recursion every call sets a record.
func (r *Recorder) measure(t *track) {
	d, size := &r.deepest, t.calls[len(t.calls)-1].above
	if d.disabled > 0 || d.track != nil && size <= d.size {
		return
	}
	kept := 0
	if d.track == t {
		kept = max(t.settled-1, 0) // a frame's size depends on the next call
	}
	d.track, d.size, d.frames, d.written = t, size, d.frames[:kept], min(d.written, kept)
	for i := kept; i < len(t.calls); i++ {
		next := t.calls[min(i+1, len(t.calls)-1)]
		d.frames = append(d.frames, tracefile.Frame{Func: r.index(t.calls[i].fn), Size: uint64(next.above - t.calls[i].above)})
	}
	t.settled = len(t.calls)
}

func (d *deepest) write(w *tracefile.Writer) {
	if d.written < len(d.frames) {
		w.Stack(d.track.Track, d.frames, d.written)
		d.written = len(d.frames)
	}
}

// DisableStack adds n to the number of reasons not to measure stacks, and
// reports whether that number could go so low.
func (r *Recorder) DisableStack(n int) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.deepest.disabled+n < 0 {
		return false
	}
	r.deepest.disabled += n
	return true
}
