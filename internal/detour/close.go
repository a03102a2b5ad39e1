package detour

import (
	"errors"
	"time"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/target"
)

// patience is how long we wait for threads to leave our code. If one does not,
// because it is stopped or in a signal handler, that code stays mapped.
// It counts only the time between our stops, which are slow on a busy machine;
// utmost bounds the whole.
const patience, utmost = 2 * time.Second, 30 * time.Second

// close restores the text, lets the threads leave our code, and frees it.
func (e *Engine) close() error {
	e.mu.Lock()
	e.users = -1
	e.mu.Unlock()
	defer func() {
		engines.Lock()
		delete(engines.of, e.target)
		engines.Unlock()
		close(e.done)
	}()

	var errs error
	restored := false
	deadline, napped := time.Now().Add(utmost), time.Duration(0)
	for nap, left := 20*time.Microsecond, false; !left; nap = min(2*nap, 20*time.Millisecond) {
		err := e.Do(func() error {
			if !e.closed {
				errs = e.restore()
				restored = errs == nil
			}
			late := napped > patience || time.Now().After(deadline)
			for _, s := range e.spaces {
				if vacated := restored && s.vacate(); vacated || late || !restored {
					errs = errors.Join(errs, s.leave(vacated))
				}
			}
			if left = len(e.spaces) == 0; left {
				e.target.Observe(nil)
			}
			return nil
		})
		if err != nil {
			// The connection is lost, but the agents still hold threads and memory here.
			for _, s := range e.spaces {
				s.end()
			}
			return errors.Join(errs, ignoreGone(err))
		}
		if !left {
			time.Sleep(nap)
			napped += nap
		}
	}
	return errs
}

func ignoreGone(err error) error {
	if errors.Is(err, target.ErrGone) {
		return nil
	}
	return err
}

// restore takes every hook out.
func (e *Engine) restore() error {
	if e.closed = true; len(e.spaces) == 0 {
		return nil
	}
	for _, s := range e.spaces {
		s.forgetUnloaded()
	}
	for _, o := range e.objects {
		for fn := range o.plans {
			for _, h := range o.plans[fn].hooks {
				h.live.Store(false)
				o.touch(h.Func)
			}
		}
	}
	return e.reconcile(nil)
}

// vacate moves the threads that it can out of our code, and reports whether
// none is left there.
func (s *space) vacate() bool {
	// A kernel waits for its tasks itself, before it uses freed memory again.
	if len(s.arenas) == 0 || s.engine.caps.Kernel {
		return true
	}
	var regs arch.Regs
	pc := &regs[s.engine.abi.PC]
	for _, t := range s.Threads() {
		if t.Regs(&regs) != nil {
			continue
		}
		if st := s.stubAt(*pc); st != nil {
			if to, ok := st.original(*pc); ok {
				*pc = to
				s.engine.note(t.SetRegs(&regs))
			}
		}
	}
	s.census = nil
	c := s.takeCensus()
	s.census = nil
	return !c.inside
}

// original returns the address in the text at which a thread is as it is at
// pc, in the stub, if there is one.
func (st *stub) original(pc uint64) (uint64, bool) {
	off := uint32(pc - st.addr)
	for _, p := range st.points {
		if off == p.hooks || off == p.moved {
			return st.bias + st.Start + uint64(p.from), true
		}
		if p.leavesCall(off) {
			return st.bias + st.Start + uint64(p.from) + uint64(p.blocks), true
		}
	}
	if last := st.points[len(st.points)-1]; off == last.end && last.flow == arch.Next {
		return st.bias + st.End, true
	}
	return 0, false
}

// leave lets go of a space, and gives its memory back if no thread needs it.
func (s *space) leave(vacated bool) error {
	err := ignoreGone(s.leaveFamily(vacated))
	if vacated && !s.keep {
		for _, a := range s.arenas {
			err = errors.Join(err, ignoreGone(s.Free(a.Region)))
		}
	}
	s.end()
	return err
}
