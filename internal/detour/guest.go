package detour

import (
	"errors"
	"fmt"
	"slices"
	"sort"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/internal/agent"
	"github.com/ktext/ktext/target"
)

// ErrHeld is why a hook cannot stand where a kernel has put a tracer of its own.
var ErrHeld = errors.New("the guest's own ftrace or kprobes hold this place")

// IdleTID + n is the thread of the events of the idle task of a kernel's CPU n.
const IdleTID = agent.IdleTID

var _ target.Yielder = observer{}

// HeldChanged takes our hooks out of text that the kernel is about to patch, and
// puts them back into what it has let go of.
func (o observer) HeldChanged(t target.Space) {
	s := o.space(t)
	if s == nil || o.closed {
		return
	}
	o.note(o.Do(func() error {
		before := o.held
		if err := s.readHeld(); err != nil {
			return err
		}
		for _, l := range s.modules {
			for fn := range l.object.plans {
				r := l.object.funcs[fn].Range
				r.Start, r.End = r.Start+l.Bias, r.End+l.Bias
				if len(l.object.plans[fn].hooks) > 0 && !slices.Equal(overlapping(before, r), overlapping(o.held, r)) {
					l.object.touch(int32(fn))
				}
			}
		}
		o.planner.displaced = nil
		err := o.reconcile(nil)
		for _, h := range o.planner.displaced {
			h.yielded.Store(true)
		}
		return err
	}))
}

// Yielded reports whether the hook has ever had to make way for a kernel's own
// ftrace or kprobes. It missed the hits of that time.
func (h *Hook) Yielded() bool { return h.yielded.Load() }

func (s *space) readHeld() (err error) {
	if guest, ok := s.Space.(target.Guest); ok {
		s.engine.held, err = guest.Held()
	}
	return err
}

// overlapping returns those of some sorted ranges that overlap r.
func overlapping(sorted []arch.Range, r arch.Range) []arch.Range {
	from := sort.Search(len(sorted), func(i int) bool { return sorted[i].End > r.Start })
	to := from
	for to < len(sorted) && sorted[to].Start < r.End {
		to++
	}
	return sorted[from:to]
}

// isHeld reports whether the kernel holds any of an instruction, as linked.
func (o *object) isHeld(in *arch.Insn) bool {
	return len(o.engine.held) > 0 && slices.ContainsFunc(o.instances, func(l *loaded) bool {
		return len(overlapping(o.engine.held, arch.Range{Start: in.Addr + l.Bias, End: in.End() + l.Bias})) > 0
	})
}

// checkNotHeld fails if the kernel holds any of some loaded text.
func (e *Engine) checkNotHeld(windows []arch.Range) error {
	for _, w := range windows {
		if len(overlapping(e.held, w)) > 0 {
			return fmt.Errorf("%w at %#x: %w", ErrRefused, w.Start, ErrHeld)
		}
	}
	return nil
}
