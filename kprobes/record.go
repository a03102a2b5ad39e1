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

// recorder takes the records of a session's probes, from the target's buffers
// or from handlers.
type recorder struct {
	mu     sync.Mutex
	clock  target.Clock
	epoch  time.Time // when the clock was read
	probes []*Probe  // by tag
	values [maxValues]uint64
}

// add returns the tag for a probe's records.
func (r *recorder) add(s *Session, p *Probe) (tag uint32, err error) {
	clock, epoch := r.clock, r.epoch
	if epoch.IsZero() && s.engine.RunsActions() {
		if clock, err = s.target.Clock(); err != nil {
			return 0, err
		}
	}
	if epoch.IsZero() {
		epoch = time.Now()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.probes) > detour.MaxTag {
		return 0, invalid("a session has had more than %d recording probes", detour.MaxTag)
	}
	r.clock, r.epoch, r.probes = clock, epoch, append(r.probes, p)
	return uint32(len(r.probes) - 1), nil
}

func (r *recorder) Record(t detour.ThreadID, e detour.Event, values []uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if int(e.Tag()) >= len(r.probes) {
		return
	}
	if p := r.probes[e.Tag()]; len(values) == len(p.Values) && p.Record != nil {
		p.hits.Add(1)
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
	record(Event{r.clock.Nanos + int64(time.Since(r.epoch)), h.PID(), h.TID(), r.values[:len(values)]})
}

func (*recorder) Marks(detour.ThreadID, []detour.Event) {}
func (*recorder) ThreadEnded(detour.ThreadID)           {}
func (*recorder) Idle()                                 {}
