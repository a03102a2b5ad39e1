package detour

import (
	"bytes"
	"errors"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/target"
)

// maxSteps bounds the instructions that a moved branch may take.
const maxSteps = 32

// trap deals with a thread that met a trap, and reports whether it was ours.
func (s *space) trap(t target.Thread, addr uint64) (bool, error) {
	e := s.engine
	hit := &e.trapHit
	if err := t.Regs(hit.Regs); err != nil {
		return true, err
	}
	hit.Space, hit.TID, hit.Regs[e.abi.PC] = s.Space, t.ID(), addr

	l, st := s.covering(addr)
	if l == nil {
		st = s.stubAt(addr)
	}
	s.trapped = st
	defer func() { s.trapped = nil }()
	switch {
	case st != nil && l != nil && st.way >= byTrap && addr == st.bias+st.Start:
		return true, s.beforeInsn(t, l, st)
	case st != nil && addr == st.postTrap():
		return true, s.aroundInsn(t, st)
	}
	// A trap that is no longer there was ours, until a moment ago.
	found := make([]byte, len(e.abi.Trap))
	if s.breaker == nil && (s.Read(addr, found) != nil || bytes.Equal(found, e.abi.Trap)) || l == nil {
		return false, nil
	}
	if in, ok := e.prober.Decode(target.BytesAt(l.Object.Text(), addr-l.Bias), addr); !ok || in.Flow == arch.Halt || l.object.scan == nil {
		return false, nil
	}
	return true, s.goOn(t, addr)
}

// goOn gives a thread the registers of the hit, and sends it to addr.
func (s *space) goOn(t target.Thread, addr uint64) error {
	regs := s.engine.trapHit.Regs
	regs[s.engine.abi.PC] = s.resolve(addr)
	return t.SetRegs(regs)
}

// runAll runs a trap's pre or post handlers, up to one that diverts the thread.
func (s *space) runAll(t target.Thread, st *stub, post bool) (diverted bool, err error) {
	e := s.engine
	hit := &e.trapHit
	hit.Bias = st.bias
	for _, h := range st.hooks {
		if st.way == byTrapInPlace && !post && h.onlyCounts() && h.live.Load() {
			e.overflow.Record(ThreadID{}, Event{Tag: h.counter - 1}, nil)
		}
		if h.handler() == nil || h.Flags&IfTaken != 0 {
			continue
		}
		pc, ok := hit.Regs[e.abi.PC], false
		hit.Hook = h
		if diverted, ok = e.run(hit, post); !ok {
			err = t.Regs(hit.Regs)
			hit.Regs[e.abi.PC] = pc
		}
		if diverted && !post || err != nil {
			break
		}
	}
	return diverted, err
}

func (s *space) beforeInsn(t target.Thread, l *loaded, st *stub) error {
	regs, pc := s.engine.trapHit.Regs, s.engine.abi.PC
	diverted, err := s.runAll(t, st, false)
	switch {
	case err != nil:
		return err
	case diverted:
		return s.goOn(t, regs[pc])
	case st.way == byTrapInPlace:
		return s.stepInPlace(t, l, st)
	case st.addr == st.postTrap():
		regs[pc] = st.addr
		return s.aroundInsn(t, st)
	}
	regs[pc] = st.addr
	return t.SetRegs(regs)
}

// aroundInsn takes a thread from the trap in a stub to the post handlers.
func (s *space) aroundInsn(t target.Thread, st *stub) error {
	regs, pc, p := s.engine.trapHit.Regs, s.engine.abi.PC, st.points[0]
	if p.flow == arch.Next {
		regs[pc] = st.bias + st.End
		return s.afterInsn(t, st)
	}
	regs[pc] = st.addr + uint64(p.moved)
	if err := t.SetRegs(regs); err != nil {
		return err
	}
	for steps := 0; regs[pc]-st.addr < uint64(st.size); steps++ {
		if steps == maxSteps {
			return errors.New("a moved branch does not leave its stub")
		}
		if done, err := s.step(t); !done {
			return err
		}
	}
	return s.afterInsn(t, st)
}

// step runs one instruction, and reads the registers of the hit again.
func (s *space) step(t target.Thread) (done bool, err error) {
	if done, err = t.Step(); done && err == nil {
		err = t.Regs(s.engine.trapHit.Regs)
	}
	return done && err == nil, err
}

func (s *space) afterInsn(t target.Thread, st *stub) error {
	if _, err := s.runAll(t, st, true); err != nil {
		return err
	}
	return s.goOn(t, s.engine.trapHit.Regs[s.engine.abi.PC])
}

// stepInPlace runs an instruction where it is, with its trap out of the way and
// every other thread stopped, so that none slips past.
func (s *space) stepInPlace(t target.Thread, l *loaded, st *stub) error {
	e, addr := s.engine, st.bias+st.Start
	if _, now := s.covering(addr); now == nil || now.way < byTrap {
		return s.goOn(t, addr) // a handler took the trap out
	}
	if err := t.SetRegs(e.trapHit.Regs); err != nil {
		return err
	}
	var done bool
	var err error
	if s.breaker != nil {
		done, err = s.step(t)
	} else {
		err = e.Do(func() error {
			text := l.object.scan.Bytes(st.Start)[:len(e.abi.Trap)]
			err := s.patcher.Replace(addr, e.abi.Trap, text)
			if err == nil {
				done, err = s.step(t)
				err = errors.Join(err, s.patcher.Replace(addr, text, e.abi.Trap))
			}
			return err
		})
	}
	if !done || err != nil {
		return err
	}
	return s.afterInsn(t, st)
}
