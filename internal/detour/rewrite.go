package detour

import (
	"errors"
	"fmt"
	"slices"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/patch"
	"github.com/ktext/ktext/target"
)

// Rewrite lets f change the windows of some call sites of a module, as if no hook
// were there. They are loaded addresses, in order. Hooks then stand on what f left.
func (e *Engine) Rewrite(m target.Module, windows []arch.Range, f func(*patch.Patcher) error) error {
	return e.Do(func() error {
		i := slices.IndexFunc(e.spaces, func(s *space) bool { return s.find(m) != nil })
		if i < 0 {
			return target.ErrGone
		}
		if err := e.checkNotHeld(windows); err != nil {
			return err
		}
		s, o := e.spaces[i], e.object(m.Object)
		var hooked []int32
		fn := -1
		for _, w := range windows {
			for _, addr := range [...]uint64{w.Start - m.Bias, w.End - 1 - m.Bias} {
				if fn = o.funcNear(fn, addr); fn >= 0 && len(o.plans[fn].hooks) > 0 {
					hooked = append(hooked, int32(fn))
				}
			}
		}
		lift := func(lifted bool) error {
			for _, fn := range hooked {
				o.plans[fn].lifted = lifted
				o.touch(fn)
			}
			return e.reconcile(nil)
		}
		err := lift(true)
		if err == nil {
			err = s.find(m).clearSites(windows)
		}
		if err == nil {
			err = f(s.patcher)
		}
		if err == nil {
			err = o.reread(s, m.Bias, windows)
		}
		return errors.Join(err, lift(false))
	})
}

// clearSites sees to it that no thread runs the first part of a site as it was
// and the rest as it will be.
func (l *loaded) clearSites(windows []arch.Range) error {
	if l.space.engine.caps.Kernel {
		return nil // it has made its sites safe to change while tasks are inside
	}
	for addr := range l.space.takeCensus().mayResumeIn(windows) {
		// Behind anything but nops, the site is ready for its call already.
		if l.rewind(windows, addr, arch.Nop) != addr {
			return fmt.Errorf("cannot change the site around %#x: %w", addr, errOccupied)
		}
	}
	return l.moveThreads(func(pc uint64) uint64 { return l.rewind(windows, pc, 0) })
}

// rewind returns the start of the site in which pc is, if the instructions between
// have the given traits and do not branch. Those only prepare the call, and may
// be run again. Otherwise it returns pc.
func (l *loaded) rewind(windows []arch.Range, pc uint64, traits arch.Traits) uint64 {
	around := overlapping(windows, arch.Range{Start: pc, End: pc + 1})
	fn := target.FuncAt(l.Object.Funcs(), pc-l.Bias)
	if len(around) == 0 || fn < 0 {
		return pc
	}
	// A window may have data before its function.
	start := max(around[0].Start, l.Bias+l.Object.Funcs()[fn].Start)
	for at := start; at != pc; {
		in, ok := l.space.engine.prober.Decode(l.object.text().Bytes(at-l.Bias), at)
		if at = in.End(); !ok || at > pc || in.Flow != arch.Next || in.Traits&traits != traits {
			return pc
		}
		if in.Is(arch.Landing) {
			start = at // no state changes it
		}
	}
	return start
}
