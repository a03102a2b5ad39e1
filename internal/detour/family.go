package detour

import (
	"slices"
	"sync"

	"github.com/ktext/ktext/internal/agent"
)

// family is an agent, and the spaces that share it since a fork.
type family struct {
	agent.Agent
	callees callees
}

// needFamily starts the space's agent, unless it has one.
func (s *space) needFamily() error {
	if s.family != nil {
		return nil
	}
	e, f := s.engine, &family{}
	var err error
	f.Agent, err = agent.Start(s.Space, agent.Config{
		Emitter: e.emitter, Caps: e.caps, Sinks: &e.sinks, Counters: &e.counters,
		NewCall: func() *agent.Call { return e.newCall(f) },
	})
	if err != nil {
		return err
	}
	s.family = f
	e.mu.Lock()
	defer e.mu.Unlock()
	e.families = append(e.families, f)
	return nil
}

// follower returns the space's agent if it follows threads.
func (s *space) follower() (agent.Follower, bool) {
	if s == nil || s.family == nil {
		return nil, false
	}
	f, ok := s.family.Agent.(agent.Follower)
	return f, ok
}

// leaveFamily ends the agent's service of the space, and keeps its figures.
func (s *space) leaveFamily(free bool) error {
	e, f := s.engine, s.family
	if f == nil {
		return nil
	}
	s.family = nil
	last, err := f.Leave(s.Space, free)
	if last {
		e.mu.Lock()
		defer e.mu.Unlock()
		e.totals = append(e.totals, make([]uint64, int(e.counters.Load())-len(e.totals))...)
		f.AddCounts(e.totals)
		e.lost += f.Lost()
		e.families = slices.DeleteFunc(slices.Clone(e.families), func(other *family) bool { return other == f })
	}
	return err
}

// figures returns the families that run, and the counts and losses of the rest.
func (e *Engine) figures(counters int) (running []*family, totals []uint64, lost uint64) {
	e.mu.Lock()
	defer e.mu.Unlock()
	totals = make([]uint64, counters)
	copy(totals, e.totals)
	return e.families, totals, e.lost
}

// Flush gives the sinks all that has been recorded so far.
func (e *Engine) Flush() {
	running, _, _ := e.figures(0)
	for _, f := range running {
		f.Flush()
	}
}

// Lost returns how many hits ran no action, for want of memory or time.
func (e *Engine) Lost() uint64 {
	running, _, lost := e.figures(0)
	for _, f := range running {
		lost += f.Lost()
	}
	return lost
}

// Counts returns the hits so far of hooks whose action is a [Count]. A count
// lasts through detaching, attaching again, and the end of the target.
func (e *Engine) Counts(hooks []*Hook) []uint64 {
	var most uint32
	for _, h := range hooks {
		most = max(most, h.counter)
	}
	running, all, _ := e.figures(int(most))
	for _, f := range running {
		if most > agent.Counters {
			f.Flush()
		}
		f.AddCounts(all)
	}
	e.overflow.addTo(all)
	counts := make([]uint64, len(hooks))
	for i, h := range hooks {
		if h.counter != 0 {
			counts[i] = all[h.counter-1]
		}
	}
	return counts
}

// overflow is the sink of hooks that came too late for a counter in the
// target. They record their hits, tagged with the counter, to be counted here.
type overflow struct {
	mu     sync.Mutex
	counts map[uint32]uint64
}

func (o *overflow) Record(_ ThreadID, e Event, _ []uint64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.counts == nil {
		o.counts = map[uint32]uint64{}
	}
	o.counts[e.Tag]++
}

func (o *overflow) addTo(dst []uint64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for counter, n := range o.counts {
		if int(counter) < len(dst) {
			dst[counter] += n
		}
	}
}

func (*overflow) Marks(ThreadID, []Event) {}
func (*overflow) ThreadEnded(ThreadID)    {}
func (*overflow) Idle()                   {}
