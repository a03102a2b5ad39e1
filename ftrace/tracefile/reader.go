package tracefile

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math/bits"
)

// batchSize keeps a batch in the processor's first cache.
const batchSize = 1024

// Reader reads a trace as a stream. Its fields hold what it has read so far.
type Reader struct {
	Mode Mode
	// Start is when the trace began, in nanoseconds on the target's monotonic clock.
	Start int64
	Funcs []Func
	// Counts has the calls of each of Funcs in a Count trace.
	Counts []uint64
	// Deepest is the stack of a Stack trace, outermost first, and DeepestTrack
	// is where it was seen.
	Deepest      []Frame
	DeepestTrack Track
	// Lost is the number of events that the tracer missed.
	Lost uint64

	in      io.Reader
	offset  int64 // of the next block
	err     error // why there are no more records
	space   []byte
	block   []byte // the unread rest, with slack beyond it
	bad     bool   // a record was malformed
	scale   uint64 // nanoseconds a tick, times 2³²
	modules []string
	tracks  []trackState
	current int
	ending  []int // tracks that are about to end
	events  [batchSize]Event
}

type trackState struct {
	Track
	open  bool
	ticks uint64
	depth int
}

// Batch is the next events of one track.
type Batch struct {
	Track Track
	// Slot is a small number that no other track has until this one ends.
	Slot int
	// Events is valid until the next call of [Reader.Next].
	Events []Event
	// Last is set if the track has ended.
	Last bool
}

// NewReader reads the start of a trace.
func NewReader(in io.Reader) (*Reader, error) {
	var head [len(magic) + 4]byte
	n, err := io.ReadFull(in, head[:])
	switch version := binary.LittleEndian.Uint32(head[len(magic):]); {
	case err != nil && !isEOF(err):
		return nil, err
	case n == 0:
		return nil, fmt.Errorf("%w: it is empty; record one with 'ktext trace'", ErrFormat)
	case err != nil || string(head[:len(magic)]) != magic:
		return nil, fmt.Errorf("%w; record one with 'ktext trace'", ErrFormat)
	case version != Version:
		return nil, fmt.Errorf("%w of version %d but of version %d; use a newer ktext", ErrFormat, Version, version)
	}
	r := &Reader{in: in, offset: int64(n), current: -1, space: make([]byte, maxBlock+slack)}
	if err := r.readBlock(); err != nil {
		return nil, err
	}
	if !r.readHeader() {
		return nil, fmt.Errorf("%w: its header is damaged", ErrFormat)
	}
	return r, nil
}

// Next returns more events. In a Graph trace they are always well nested: calls
// that are open when their track or the file ends get an [EstimatedExit].
// After the last batch, the error is [io.EOF] if the trace was whole, and
// matches [ErrIncomplete] if it was not.
func (r *Reader) Next() (Batch, error) {
	for {
		switch {
		case len(r.ending) > 0:
			return r.endTrack(), nil
		case r.err != nil:
			return Batch{}, r.err
		case r.bad:
			r.stop(r.damaged())
		case len(r.block) == 0:
			if err := r.readBlock(); err != nil {
				r.stop(err)
			}
		case Kind(r.block[0]>>lengthBits&3) == kindRecord:
			r.readRecord()
		case r.current < 0:
			r.bad = true
		default:
			t := &r.tracks[r.current]
			if events := r.decode(t); len(events) > 0 {
				return Batch{Track: t.Track, Slot: r.current, Events: events}, nil
			}
			r.bad = true
		}
	}
}

// decode reads events up to the first record, or the first that is invalid.
func (r *Reader) decode(t *trackState) []Event {
	buf, end, at, n := r.block[:len(r.block)+slack], len(r.block), 0, 0
	ticks, depth, funcs := t.ticks, t.depth, uint64(len(r.Funcs))
	width := funcBits(len(r.Funcs))
	// Tables by kind take the place of branches that could not be predicted.
	widths, masks, steps := [4]uint{Enter: width}, [4]uint64{Enter: 1<<width - 1}, [4]int{0, -1, -1, -MaxDepth - 1}
	if r.Mode == Graph {
		steps[Enter] = 1
	}
	for n < batchSize {
		word := binary.LittleEndian.Uint64(buf[at : at+8])
		next, kind := at+int(word&7)+1, word>>lengthBits&3
		payload := word & lengthMasks[word&7] >> headBits
		fn, deeper := payload&masks[kind], depth+steps[kind]
		if next > end || fn >= funcs || uint(deeper) > MaxDepth {
			break
		}
		at, depth = next, deeper
		ticks += payload >> (widths[kind] & 63)
		r.events[n] = Event{Time: ticks, Func: uint32(fn), Kind: Kind(kind)}
		n++
	}
	t.ticks, t.depth, r.block = ticks, depth, r.block[at:]
	events, scale := r.events[:n], r.scale
	for i := range events {
		events[i].Time = nanos(events[i].Time, scale)
	}
	return events
}

var lengthMasks = [8]uint64{1<<8 - 1, 1<<16 - 1, 1<<24 - 1, 1<<32 - 1, 1<<40 - 1, 1<<48 - 1, 1<<56 - 1, 1<<64 - 1}

func nanos(ticks, scale uint64) uint64 {
	high, low := bits.Mul64(ticks, scale)
	return high<<32 | low>>32
}

// endTrack returns the next batch of exits of the first track that is ending.
func (r *Reader) endTrack() Batch {
	slot := r.ending[0]
	t := &r.tracks[slot]
	events := r.events[:min(t.depth, batchSize)]
	for i := range events {
		events[i] = Event{Time: nanos(t.ticks, r.scale), Kind: EstimatedExit}
	}
	if t.depth -= len(events); t.depth == 0 {
		t.open, r.ending = false, r.ending[1:]
	}
	return Batch{Track: t.Track, Slot: slot, Events: events, Last: !t.open}
}

// stop ends every track, and then the trace with err.
func (r *Reader) stop(err error) {
	r.err = err
	for slot, t := range r.tracks {
		if t.open {
			r.ending = append(r.ending, slot)
		}
	}
}

func (r *Reader) readBlock() error {
	head := r.space[:blockHeader]
	if err := r.readFull(head); err != nil {
		return err
	}
	size, sum := binary.LittleEndian.Uint32(head), binary.LittleEndian.Uint32(head[4:])
	if size == 0 || size > maxBlock {
		return r.damaged()
	}
	body := r.space[:size]
	if err := r.readFull(body); err != nil {
		return err
	}
	if crc32.Checksum(body, castagnoli) != sum {
		return r.damaged()
	}
	r.block = body
	r.offset += blockHeader + int64(size)
	return nil
}

func (r *Reader) readFull(p []byte) error {
	_, err := io.ReadFull(r.in, p)
	if isEOF(err) {
		return fmt.Errorf("%w: it stops after %d bytes, as when its tracer is killed or the disk fills", ErrIncomplete, r.offset)
	}
	return err
}

func (r *Reader) damaged() error {
	return fmt.Errorf("%w: it is damaged near byte %d", ErrIncomplete, r.offset)
}

func isEOF(err error) bool { return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) }
