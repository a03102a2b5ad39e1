package kprobes

import (
	"sync"
	"time"

	"github.com/ktext/ktext/internal/detour"
	"github.com/ktext/ktext/target"
)

// Event is a recorded hit.
type Event struct {
	// Time is in nanoseconds on the target's monotonic clock.
	Time     int64
	PID, TID int
	// Values are those of [Probe.Values]. They are valid during the call.
	Values []uint64
}

// clock is a target's clock, and when it was read.
type clock struct {
	target.Clock
	read time.Time
}

func (c clock) now() int64 { return c.Nanos + int64(time.Since(c.read)) }

func (s *Session) readClock() (c clock, err error) {
	// Without actions there are no readings to convert, and any epoch will do.
	if s.engine.RunsActions() {
		c.Clock, err = s.target.Clock()
	}
	c.read = time.Now()
	return c, err
}

// Clock returns a function with which handlers tell the time as [Event] does.
func (s *Session) Clock() (now func() int64, err error) {
	var c clock
	err = s.engine.Do(func() error {
		c, err = s.clock()
		return err
	})
	return c.now, err
}

// recorder takes the records of a session's probes, from the target's buffers
// or from handlers.
type recorder struct {
	mu     sync.Mutex
	engine *detour.Engine
	clock  clock
	probes []*Probe // by tag
	values [maxValues]uint64
}

// add returns the tag for a probe's records.
func (r *recorder) add(s *Session, p *Probe) (tag uint32, err error) {
	clock, err := s.clock()
	if err != nil {
		return 0, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.probes) > detour.MaxTag {
		return 0, invalid("a session has had more than %d recording probes", detour.MaxTag)
	}
	r.engine, r.clock, r.probes = s.engine, clock, append(r.probes, p)
	return uint32(len(r.probes) - 1), nil
}

func (r *recorder) Record(t detour.ThreadID, e detour.Event, values []uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if int(e.Tag) >= len(r.probes) {
		return
	}
	defer func() {
		if value := recover(); value != nil {
			r.probes = nil
			r.engine.Panicked(value)
		}
	}()
	if t.PID == 0 && t.TID >= detour.IdleTID {
		t.TID = 0 // only the rings tell a kernel's idle tasks apart
	}
	if p := r.probes[e.Tag]; len(values) == len(p.Values) && p.Record != nil {
		p.hits.others.Add(1)
		p.Record(Event{r.clock.Time(e.Ticks), t.PID, t.TID, r.values[:copy(r.values[:], values)]})
	}
}

// recordNow records the hit of a handler.
func (r *recorder) recordNow(h Hit, values []detour.Value, record func(Event)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for i, v := range values {
		r.values[i] = h.eval(v)
	}
	record(Event{r.clock.now(), h.PID(), h.TID(), r.values[:len(values)]})
}

func (*recorder) Marks(detour.ThreadID, []detour.Event) {}
func (*recorder) ThreadEnded(detour.ThreadID)           {}
func (*recorder) Idle()                                 {}
