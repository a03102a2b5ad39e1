package detour

import (
	"slices"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/target"
)

// signal readies a thread that may be in our code for a signal handler.
func (s *space) signal(t target.Thread, fault bool) error {
	if len(s.arenas) == 0 {
		return nil
	}
	var regs arch.Regs
	if err := t.Regs(&regs); err != nil {
		return err
	}
	pc := &regs[s.engine.abi.PC]
	was := *pc
	if a := s.arenaAt(was); a == nil {
		*pc = s.leavePad(was)
	} else if st := s.stubAt(was); st == nil {
		*pc = s.interruptRoutine(t, a, was)
	} else {
		var err error
		if *pc, err = s.interruptStub(st, was, fault); err != nil {
			return err
		}
	}
	s.noteInterrupted(*pc)
	if *pc == was {
		return nil
	}
	return t.SetRegs(&regs)
}

// noteInterrupted remembers that a signal frame may be made for a thread at pc.
// If it is in a system call, the kernel has yet to decide on which side of that
// instruction the frame will point.
func (s *space) noteInterrupted(pc uint64) {
	if call := uint64(len(s.engine.abi.System.Insn)); s.arenaAt(pc) != nil {
		s.interrupted[pc-call], s.interrupted[pc], s.interrupted[pc+call] = true, true, true
	}
}

// interruptRoutine sees to it that the signal handler can itself hit a hook.
func (s *space) interruptRoutine(t target.Thread, a *arena, pc uint64) uint64 {
	inside := func(r arch.Range) bool { return r.Contains(pc) }
	for _, r := range a.routines {
		if i := slices.IndexFunc(r.Critical, inside); i >= 0 {
			return r.Critical[i].Start
		}
		if f, ok := s.follower(); ok && slices.ContainsFunc(r.Waiting, inside) {
			f.Interrupted(t)
		}
	}
	return pc
}

// interruptStub shows the signal handler the program's own address, if a moved
// instruction has faulted or is blocked. Unwinders and runtimes look it up.
func (s *space) interruptStub(st *stub, pc uint64, fault bool) (uint64, error) {
	off := uint32(pc - st.addr)
	for i, p := range st.points {
		from, next := st.Start+uint64(p.from), st.End
		if i+1 < len(st.points) {
			next = st.Start + uint64(st.points[i+1].from)
		}
		switch {
		case fault && !p.showsItself && p.moved <= off && off < p.end:
			return st.bias + from, s.expose(st, from, next)
		case p.leavesCall(off) && st.post == 0:
			return st.bias + next, nil
		}
	}
	return pc, nil
}

// expose makes a faulting instruction and the next ways in, since the signal
// handler may return to either. Go's handler never does.
func (s *space) expose(st *stub, insn, next uint64) error {
	l, _ := s.covering(st.bias + insn)
	if l == nil || l.object.env(st.fn).NoRedZone {
		return nil
	}
	l.object.scan.Enter(insn)
	l.object.scan.Enter(next)
	if s.resolve(st.bias+insn) == st.bias+insn && s.resolve(st.bias+next) == st.bias+next {
		return nil
	}
	e := s.engine
	return e.Do(func() error {
		l.object.touch(st.fn)
		e.planner.displaced = nil
		err := e.reconcile(nil)
		for _, h := range e.planner.displaced {
			if _, why := h.Placement(); h.Flags&Optional == 0 {
				e.note(why)
			}
		}
		return err
	})
}
