package kernel

import (
	"fmt"
	"slices"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/target"
)

// Free takes a region back to which no text leads any more. Tasks may still be
// inside: it is not given out again before they have left.
func (s *space) Free(r target.Region) error {
	for _, p := range s.k.pools {
		if slices.Contains(p.used, r.Range) && !slices.Contains(p.draining, r.Range) {
			p.draining = append(p.draining, r.Range)
			s.k.draining.Store(true)
			return nil
		}
	}
	return fmt.Errorf("%#x was not borrowed from the guest", r.Start)
}

// recycle lets Alloc have what has been freed. The guest must be able to run.
func (k *Kernel) recycle() error {
	if k.turn.Held() {
		return nil
	}
	k.working.Lock()
	defer k.working.Unlock()
	if !k.draining.Load() {
		return nil
	}
	return k.inWorker(k.drain)
}

// drain waits as Linux does before it frees a trampoline: until every task has
// slept, run a program or been idle.
func (k *Kernel) drain(e *errand) error {
	k.draining.Store(false)
	freed := map[*pool][]arch.Range{}
	for _, p := range k.pools {
		freed[p], p.draining = p.draining, nil
	}
	e.call(e.function("synchronize_rcu_tasks_rude", "synchronize_rcu"))
	if preempted := k.symbol("synchronize_rcu_tasks"); preempted != 0 {
		e.call(preempted)
	}
	for p, regions := range freed {
		p.used = slices.DeleteFunc(p.used, func(r arch.Range) bool { return e.err == nil && slices.Contains(regions, r) })
	}
	return e.err
}

// giveBack returns the pools. Code that was never freed is what a task may
// return to after a long sleep, such as the way back from a redirect to a
// module. Its pool stays if any stack points there.
func (k *Kernel) giveBack(e *errand) error {
	if k.draining.Load() || slices.ContainsFunc(k.pools, func(p *pool) bool { return len(p.used) > 0 }) {
		if err := k.drain(e); err != nil {
			return err
		}
	}
	e.fail(k.setJournal(0))
	for try := 0; ; try++ {
		awaited := k.awaited()
		for _, p := range slices.Clone(k.pools) {
			if awaited[p] || e.err != nil {
				continue
			}
			k.pools = slices.DeleteFunc(k.pools, func(other *pool) bool { return other == p })
			if !p.slack {
				e.call(e.function("vfree"), p.Start)
			} else if p.fresh != 0 {
				e.fail(k.space.Write(p.Start, make([]byte, p.fresh-p.Start)))
			}
		}
		const tries, milliseconds = 10, 100
		if len(k.pools) == 0 || try == tries || e.err != nil {
			return e.err
		}
		e.call(e.function("msleep"), milliseconds)
	}
}

// awaited returns the pools with code in use to which a task may come back.
func (k *Kernel) awaited() map[*pool]bool {
	kept := slices.DeleteFunc(slices.Clone(k.pools), func(p *pool) bool { return !p.executable || len(p.used) == 0 })
	awaited := map[*pool]bool{}
	if len(kept) == 0 {
		return awaited
	}
	complete := k.searchTasks(true, func(addr uint64) {
		for _, p := range kept {
			awaited[p] = awaited[p] || covers(p.used, addr)
		}
	})
	for _, p := range kept {
		awaited[p] = awaited[p] || !complete
	}
	return awaited
}
