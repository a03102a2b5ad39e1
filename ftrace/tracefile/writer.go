package tracefile

import (
	"encoding/binary"
	"hash/crc32"
	"io"
	"math"
	"math/bits"

	"github.com/ktext/ktext/target"
)

// Writer writes a trace. After the first failure it writes nothing more, and
// [Writer.Err], Flush and Close return that failure. It is not safe for
// concurrent use.
type Writer struct {
	out     io.Writer
	err     error
	buf     []byte // what precedes the current block, and that block
	start   int    // of the current block
	origin  uint64
	funcs   int
	modules map[string]int
	ticks   []uint64 // of each track's last event
	free    []int    // numbers of tracks that have ended
	current int
}

// NewWriter starts a trace. Times count from clock.Ticks. Nothing reaches out
// before the first block is full or flushed.
func NewWriter(out io.Writer, mode Mode, clock target.Clock) *Writer {
	w := &Writer{out: out, origin: clock.Ticks, modules: map[string]int{}, current: -1}
	w.buf = append(make([]byte, 0, maxBlock), magic...)
	w.buf = binary.LittleEndian.AppendUint32(w.buf, Version)
	w.startBlock()
	w.record(recordHeader, uint64(mode), uint64(clock.Nanos), uint64(math.Round(clock.Hz)))
	return w
}

// AddFunc defines a function and returns its index, which counts up from zero.
func (w *Writer) AddFunc(f Func) uint32 {
	module, known := w.modules[f.Module]
	if !known {
		module = len(w.modules)
		w.modules[f.Module] = module
		w.record(recordModule)
		w.text(f.Module)
	}
	w.record(recordFunc, uint64(module), f.Addr)
	w.text(f.Name)
	w.funcs++
	return uint32(w.funcs - 1)
}

// AddTrack starts a track and returns its number.
func (w *Writer) AddTrack(t Track) int {
	n := len(w.ticks)
	if last := len(w.free) - 1; last >= 0 {
		n, w.free = w.free[last], w.free[:last]
	} else {
		w.ticks = append(w.ticks, 0)
	}
	w.ticks[n] = w.origin
	w.record(recordTrack, uint64(n), uint64(t.PID), uint64(t.TID), uint64(t.Goroutine))
	return n
}

// EndTrack ends a track, and frees its number.
func (w *Writer) EndTrack(track int) {
	w.record(recordTrackEnd, uint64(track))
	w.free = append(w.free, track)
	w.current = -1
}

// Events adds events to a track. One that is earlier than the track's last is
// given the time of that.
func (w *Writer) Events(track int, events []Event) {
	if track != w.current && len(events) > 0 {
		w.record(recordSwitch, uint64(track))
		w.current = track
	}
	for len(events) > 0 {
		w.makeRoom()
		n := min(len(events), blockSize/8)
		done := w.encode(&w.ticks[track], events[:n])
		if done < n {
			w.record(recordSkip, events[done].Time-w.ticks[track])
			w.ticks[track] = events[done].Time
		}
		events = events[done:]
	}
}

// encode appends events up to the first that is too far in the future, and
// returns how many. It runs for every event while the target waits, so it has no
// branch that depends on an event's kind or size.
func (w *Writer) encode(ticks *uint64, events []Event) (n int) {
	buf, at, last, width := w.buf[:cap(w.buf)], len(w.buf), *ticks, funcBits(w.funcs)
	for ; n < len(events); n++ {
		e := &events[n]
		payload := uint64(max(int64(e.Time-last), 0))
		if payload > maxDelta {
			break
		}
		last += payload
		entered := payload<<(width&63) | uint64(e.Func)
		if e.Kind == Enter {
			payload = entered
		}
		word := payload<<headBits | uint64(e.Kind)<<lengthBits
		more := (bits.Len64(word|1) - 1) >> 3
		binary.LittleEndian.PutUint64(buf[at:at+8], word|uint64(more))
		at += more + 1
	}
	w.buf, *ticks = buf[:at], last
	return n
}

// Count sets the number of calls of a function so far.
func (w *Writer) Count(fn uint32, calls uint64) { w.record(recordCount, uint64(fn), calls) }

// Stack replaces the deepest stack. Its frames are outermost first, and the
// first kept of them are those of the stack that it replaces.
func (w *Writer) Stack(t Track, frames []Frame, kept int) {
	w.record(recordStack, uint64(t.PID), uint64(t.TID), uint64(t.Goroutine), uint64(kept))
	for _, f := range frames[kept:] {
		w.record(recordFrame, uint64(f.Func), f.Size)
	}
}

// Err returns the first failure to write.
func (w *Writer) Err() error { return w.err }

// Flush ends the current block and writes it.
func (w *Writer) Flush() error {
	head, body := w.buf[w.start:], w.buf[w.start+blockHeader:]
	if len(body) > 0 && w.err == nil {
		binary.LittleEndian.PutUint32(head, uint32(len(body)))
		binary.LittleEndian.PutUint32(head[4:], crc32.Checksum(body, castagnoli))
		_, w.err = w.out.Write(w.buf)
	}
	w.buf = w.buf[:0]
	w.startBlock()
	return w.err
}

// Close marks the trace as whole, with the number of events that were lost, and
// flushes it. It does not close the underlying writer.
func (w *Writer) Close(lost uint64) error {
	w.record(recordEnd, lost)
	return w.Flush()
}

func (w *Writer) startBlock() {
	w.start = len(w.buf)
	w.buf = append(w.buf, make([]byte, blockHeader)...)
}

func (w *Writer) makeRoom() {
	if len(w.buf) >= blockSize {
		_ = w.Flush() // kept in w.err
	}
}

func (w *Writer) record(kind uint16, fields ...uint64) {
	w.makeRoom()
	w.buf = binary.LittleEndian.AppendUint16(w.buf, kind<<headBits|uint16(kindRecord)<<lengthBits|1)
	for _, f := range fields {
		w.buf = binary.AppendUvarint(w.buf, f)
	}
}

func (w *Writer) text(s string) {
	s = s[:min(len(s), MaxNameLen)]
	w.buf = append(binary.AppendUvarint(w.buf, uint64(len(s))), s...)
}
