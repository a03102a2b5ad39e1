package detour

import (
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"syscall"
	"time"

	"github.com/ktext/ktext/arch"
)

// census is where the threads of a stopped space may go on, as far as we cannot
// move them.
type census struct {
	// resume holds addresses in modules, and busy the stubs with a thread.
	resume map[uint64]bool
	busy   map[*stub]bool
	// inside is set if a thread will run more of our code.
	inside bool
	// complete is set unless there may be threads that were not seen.
	complete bool
}

func (s *space) takeCensus() *census {
	if s.census != nil {
		return s.census
	}
	c := &census{resume: map[uint64]bool{}, busy: map[*stub]bool{}}
	s.census = c
	// A thread in a routine has the way back to its stub in a register or on
	// its stack. So may one that has long left, which does no harm.
	occupy := func(st *stub) {
		if st != nil {
			c.busy[st], c.resume[st.bias+st.End] = true, true
		}
	}
	occupy(s.trapped)
	for st := range s.diverted {
		occupy(st)
	}
	var regs arch.Regs
	for _, t := range s.Threads() {
		if t.Regs(&regs) != nil {
			continue // it has died
		}
		c.inside = c.inside || s.arenaAt(regs[s.engine.abi.PC]) != nil
		for _, v := range regs[:len(s.engine.abi.Regs)] {
			occupy(s.stubAt(v))
		}
	}
	hearsSignals := s.engine.caps.Traps && !s.engine.caps.Kernel
	bounds := s.bounds()
	c.complete = s.Parked(func(addr uint64) {
		switch {
		case !bounds.Contains(addr):
		case s.arenaAt(addr) != nil:
			occupy(s.stubAt(addr))
			c.inside = c.inside || !hearsSignals || s.interrupted[addr]
		case s.moduleAt(addr) != nil:
			c.resume[addr] = true
		}
	})
	return c
}

// mayResumeIn lists every address in some ranges at which a thread may go on, and
// perhaps others.
func (c *census) mayResumeIn(ranges []arch.Range) iter.Seq[uint64] {
	if c.complete {
		return maps.Keys(c.resume)
	}
	return func(yield func(uint64) bool) {
		for _, r := range ranges {
			for addr := r.Start; addr < r.End; addr++ {
				if !yield(addr) {
					return
				}
			}
		}
	}
}

var errOccupied = fmt.Errorf("a thread's stack says that it may go on among those bytes: %w", syscall.EAGAIN)

// Retry calls change, and again for a second or two while a thread is in its way,
// as one is whose signal handler has yet to return.
func Retry(change func() error) error {
	for nap := 100 * time.Microsecond; ; nap *= 2 {
		if err := change(); !errors.Is(err, errOccupied) || nap > time.Second {
			return err
		}
		time.Sleep(nap)
	}
}

// bounds returns a range that holds all the code we know.
func (s *space) bounds() arch.Range {
	r := arch.Range{Start: ^uint64(0)}
	for _, l := range s.modules {
		r = arch.Range{Start: min(r.Start, l.Start), End: max(r.End, l.End)}
	}
	for _, a := range s.arenas {
		r = arch.Range{Start: min(r.Start, a.Start), End: max(r.End, a.End)}
	}
	return r
}

// awaited reports whether a thread that we cannot move may go on at addr, in
// a function, so that a new window must not hide it.
func (o *object) awaited(fn int32, addr uint64) bool {
	for _, l := range o.instances {
		c := l.space.takeCensus()
		if c.complete && (len(c.resume) == 0 || !c.resume[addr+l.Bias]) {
			continue
		}
		// Nothing can wait at an address that is hidden already.
		if l.stubs == nil || !slices.ContainsFunc(l.stubs[fn], func(st *stub) bool { return st.Start < addr && addr < st.End }) {
			o.engine.planner.occupied = o.engine.planner.occupied || c.complete
			return true
		}
	}
	return false
}
