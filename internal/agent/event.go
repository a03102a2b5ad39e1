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

// Event is a hit as the target wrote it.
type Event struct {
	// Ticks is a reading of the target's clock.
	Ticks uint64
	// word is the routine's argument, below 32 bits of the stack pointer.
	word uint64
}

const eventSize = 16

// NewEvent returns an event, for tests of sinks.
func NewEvent(ticks uint64, tag, sp uint32) Event {
	return Event{ticks, uint64(sp)<<32 | uint64(tag&MaxTag)}
}

// Tag returns the hook's tag.
func (e Event) Tag() uint32 { return uint32(e.word) & MaxTag }

// SP returns the low 32 bits of the stack pointer.
func (e Event) SP() uint32 { return uint32(e.word >> 32) }

// Sinks numbers the sinks in use, and hands events to them.
type Sinks struct {
	mu    sync.Mutex // held while a sink is called
	sinks [maxSinks]Sink
	users [maxSinks]int
	last  int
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
func (s *Sinks) deliver(t ThreadID, words []uint64, n int) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	i := 0
	for i < n {
		first := Event{words[i], words[i+1]}
		stream := uint32(first.word) >> sinkShift
		sink := s.sinks[stream%maxSinks]
		if first.word&wide != 0 {
			count := int(min(words[min(i+2, len(words)-1)], MaxValues))
			if sink != nil && i+3+count <= len(words) {
				sink.Record(t, first, words[i+3:i+3+count])
			}
			i += recordSize(count) / 8
			continue
		}
		marks := unsafe.Slice((*Event)(unsafe.Pointer(&words[i])), (n-i)/2)
		run := 1
		for run < len(marks) && uint32(marks[run].word)>>sinkShift == stream {
			run++
		}
		if sink != nil {
			sink.Marks(t, marks[:run])
		}
		i += 2 * run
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
