package detour

import (
	"errors"
	"fmt"
	"maps"
	"runtime/debug"
	"sync/atomic"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/internal/agent"
	"github.com/ktext/ktext/target"
)

// run calls one of a hook's handlers. It reports whether the thread goes on
// from the registers' PC, and with ok unset, that the registers are not to be
// used. A panic takes all the hooks out.
func (e *Engine) run(hit *Hit, post bool) (diverted, ok bool) {
	h := hit.Hook
	if !h.live.Load() || e.failed.Load() {
		return false, true
	}
	defer func() {
		if !ok {
			e.Panicked(recover())
		}
	}()
	pc, sp := hit.Regs[e.abi.PC], hit.Regs[e.abi.SP]
	switch handler := h.handler(); {
	case post && handler.Post != nil:
		handler.Post(hit)
		diverted = hit.Regs[e.abi.PC] != pc || hit.Regs[e.abi.SP] != sp
	case !post && handler.Pre != nil:
		if diverted = handler.Pre(hit); diverted {
			e.acrossTOCs(hit)
		}
	}
	if !diverted {
		hit.Regs[e.abi.PC], hit.Regs[e.abi.SP] = pc, sp
	}
	return diverted, true
}

// Panicked takes all the hooks out after a user's code has panicked with a value.
func (e *Engine) Panicked(value any) {
	e.fail(fmt.Errorf("a handler panicked: %v\n%s", value, debug.Stack()))
}

// caller runs the handlers of threads that come by a jump.
type caller struct {
	agent.Call
	engine *Engine
	family *family
	hit    Hit
	// recent is the space of the last diversion.
	recent *space
}

func (e *Engine) newCall(f *family) *agent.Call {
	c := &caller{engine: e, family: f}
	c.Run = c.run
	return &c.Call
}

func (c *caller) run() bool {
	e, hit := c.engine, &c.hit
	// Not &^, which Go 1.26 compiles for ppc64 with junk in the upper half.
	callee, post := c.family.callees.find(c.Arg%postArg), c.Arg&postArg != 0
	if callee == nil {
		return false // its hook has gone, or the target made it up
	}
	h := callee.hook
	if c.Nested {
		if !post || h.handler().Pre == nil {
			h.missed.Add(1)
		}
		return false
	}
	hit.Hook, hit.Regs, hit.Bias, hit.Space, hit.TID = h, c.Regs, callee.bias, c.Space, c.TID
	if hit.Regs[e.abi.PC] = hit.Bias + h.at(); post {
		hit.Regs[e.abi.PC] = hit.Bias + h.next()
	}
	sp := hit.Regs[e.abi.SP]
	diverted, ok := e.run(hit, post)
	if !diverted {
		return ok
	}
	to := destination{hit.Regs[e.abi.PC], int64(hit.Regs[e.abi.SP] - sp), callee.env}
	hit.Regs[e.abi.SP] = sp
	var err error
	if c.ReturnTo, err = c.landing(to); err != nil && !errors.Is(err, target.ErrGone) {
		e.fail(fmt.Errorf("cannot send a thread to %#x: %w", to.pc, err))
	}
	return err == nil
}

// destination is where a handler sends a thread that came by a jump.
type destination struct {
	pc      uint64
	spDelta int64
	env     arch.Env
}

// landings holds, for each destination, code for a routine to return to. It
// closes the routine's frame and jumps, which needs no free register.
type landings struct {
	known atomic.Pointer[map[destination]uint64] // replaced, never changed
}

func (l *landings) lookup(to destination) (uint64, bool) {
	if known := l.known.Load(); known != nil {
		addr, ok := (*known)[to]
		return addr, ok
	}
	return 0, false
}

func (l *landings) add(to destination, addr uint64) {
	known := map[destination]uint64{to: addr}
	if old := l.known.Load(); old != nil {
		maps.Copy(known, *old)
	}
	l.known.Store(&known)
}

// forgetHidden drops those that lead into a stub, which may be replaced.
func (l *landings) forgetHidden(s *space) {
	if old := l.known.Load(); old != nil {
		known := maps.Clone(*old)
		maps.DeleteFunc(known, func(to destination, _ uint64) bool { return s.resolve(to.pc) != to.pc })
		l.known.Store(&known)
	}
}

func (c *caller) landing(to destination) (uint64, error) {
	if c.recent == nil || c.recent.Space != c.Space {
		c.engine.mu.Lock()
		c.recent = c.engine.space(c.Space)
		c.engine.mu.Unlock()
	}
	if c.recent != nil {
		if addr, ok := c.recent.landings.lookup(to); ok {
			return addr, nil
		}
	}
	return c.newLanding(to)
}

func (c *caller) newLanding(to destination) (addr uint64, err error) {
	e := c.engine
	if to.spDelta != int64(int32(to.spDelta)) {
		return 0, errors.New("only a trap can move the stack pointer by 2 GiB or more")
	}
	err = e.Do(func() error {
		s := e.space(c.Space)
		if s == nil {
			return target.ErrGone
		}
		pc := s.resolve(to.pc)
		if l, st := s.covering(to.pc); pc != to.pc {
			s.diverted[st] = true
		} else if l != nil {
			l.object.flow().Enter(pc - l.Bias)
		}
		err := s.inArena(pc, 0, func(a *arena) error {
			code := e.emitter.AppendLeave(nil, int32(to.spDelta), to.env)
			code, err := e.prober.AppendJump(code, a.next+uint64(len(code)), pc)
			if addr = a.next; err != nil {
				return err
			}
			return a.add(code)
		})
		if err == nil {
			err = s.flush()
		}
		if err == nil {
			s.landings.add(to, addr)
		}
		return err
	})
	return addr, err
}
