package agent

import (
	"errors"
	"sync"
	"unsafe"
)

// MaxTag is the largest tag of an event.
const MaxTag = 1<<24 - 1

// MaxValues is the most values in one record.
const MaxValues = 128

// The argument of a recording routine is: wide, the sink's number, the tag.
const (
	sinkShift = 24
	maxSinks  = 64
	wide      = 1 << 30 // a count and that many values follow the event
)

// Sink takes what hooks record. Calls come one at a time, and in order for
// each thread. Their slices are valid until they return, and are untrusted: a
// target can write anything there, even during the call. A slow sink makes
// the target wait. Sinks are comparable, and do not call the engine.
type Sink interface {
	// Marks takes hits that have only a time and a stack pointer.
	Marks(t ThreadID, marks []Event)
	// Record takes one hit with its values.
	Record(t ThreadID, e Event, values []uint64)
	// ThreadEnded follows the last event of a thread that ended or execed.
	ThreadEnded(t ThreadID)
	// Idle follows each pass over the buffers of a program and its forks, also
	// one that found nothing. Passes are at most 50 ms apart.
	Idle()
}

// ThreadID names the thread of some events.
type ThreadID struct{ PID, TID int }

// Event is a hit.
type Event struct {
	// Ticks is a reading of the target's clock.
	Ticks uint64
	// SP is the stack pointer. In a kernel, it is only the low half.
	SP  uint64
	Tag uint32
}

// In a ring, an event is two words. The first is the clock, and the second the
// routine's argument below the low half of the stack pointer.
//
// That half does not tell a program's stacks apart. So there, 16 more bits take
// the place of the clock's highest, which follow from the thread's latest reading.
const (
	eventSize = 16
	clockBits = 48
)

// decoder reads the events of a ring.
type decoder struct {
	// near is a reading of the clock within 2^47 ticks of theirs.
	near uint64
	// spMask has the bits of the stack pointer that they hold.
	spMask uint64
}

func (d decoder) event(first, second uint64) Event {
	const lost = 64 - clockBits
	return Event{d.near + uint64(int64((first-d.near)<<lost)>>lost), (first>>clockBits<<32 | second>>32) & d.spMask, uint32(second) & MaxTag}
}

// Sinks numbers the sinks in use, and hands events to them.
type Sinks struct {
	mu    sync.Mutex // held while a sink is called
	sinks [maxSinks]Sink
	users [maxSinks]int
	last  int
	marks [512]Event // on their way to a sink
}

// Use counts one more user of a sink, or with a negative n one fewer. A sink
// keeps its number until as many others as possible have had theirs, so that
// events still on their way reach the right one.
func (s *Sinks) Use(sink Sink, n int) error {
	i := s.number(sink)
	for try := 1; i < 0 && try <= maxSinks; try++ {
		if free := (s.last + try) % maxSinks; s.users[free] == 0 {
			s.mu.Lock()
			i, s.last, s.sinks[free] = free, free, sink
			s.mu.Unlock()
		}
	}
	if i < 0 {
		return errors.New("more than 64 tracers record in one target")
	}
	s.users[i] += n
	return nil
}

func (s *Sinks) number(sink Sink) int {
	for i := range maxSinks {
		if at := (s.last + maxSinks - i) % maxSinks; s.sinks[at] == sink {
			return at
		}
	}
	return -1
}

// Arg returns the argument with which a routine records for a sink in use.
func (s *Sinks) Arg(kind Kind, sink Sink, tag uint32) uint32 {
	arg := uint32(max(s.number(sink), 0))<<sinkShift | tag&MaxTag
	if kind == Record {
		arg |= wide
	}
	return arg
}

// recordSize returns the bytes that a record of n values takes.
func recordSize(n int) int { return (eventSize + 8 + 8*n + eventSize - 1) &^ (eventSize - 1) }

// deliver hands over the events that start in the first n of words, and returns
// how many words they took. A record may run on into the rest.
func (s *Sinks) deliver(t ThreadID, words []uint64, n int, d decoder) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	i := 0
	for i < n {
		arg := uint32(words[i+1])
		stream := arg >> sinkShift
		sink := s.sinks[stream%maxSinks]
		if arg&wide != 0 {
			count := int(min(words[min(i+2, len(words)-1)], MaxValues))
			if sink != nil && i+3+count <= len(words) {
				sink.Record(t, d.event(words[i], words[i+1]), words[i+3:i+3+count])
			}
			i += recordSize(count) / 8
			continue
		}
		raw := unsafe.Slice((*[2]uint64)(unsafe.Pointer(&words[i])), min((n-i)/2, len(s.marks)))
		marks := s.marks[:len(raw)]
		for k, e := range raw {
			if k > 0 && uint32(e[1])>>sinkShift != stream {
				marks = marks[:k]
				break
			}
			marks[k] = d.event(e[0], e[1])
		}
		if sink != nil {
			sink.Marks(t, marks)
		}
		i += 2 * len(marks)
	}
	return i
}

func (s *Sinks) each(f func(Sink)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, sink := range s.sinks {
		if sink != nil {
			f(sink)
		}
	}
}
