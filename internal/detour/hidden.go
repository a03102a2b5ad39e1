package detour

import (
	"sort"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/target"
)

// moveThreads sends each thread that is in the module where move says.
func (l *loaded) moveThreads(move func(pc uint64) uint64) error {
	pc := l.space.engine.abi.PC
	var regs arch.Regs
	for _, t := range l.space.Threads() {
		if t.Regs(&regs) != nil || !l.Contains(regs[pc]) {
			continue
		}
		if to := move(regs[pc]); to != regs[pc] {
			regs[pc], l.space.census = to, nil
			l.space.noteInterrupted(to) // it may have a signal that we have heard of already
			if err := ignoreGone(t.SetRegs(&regs)); err != nil {
				return err
			}
		}
	}
	return nil
}

// covering returns the stub whose window has addr, or nil.
func (s *space) covering(addr uint64) (*loaded, *stub) {
	l := s.moduleAt(addr)
	if l == nil || l.stubs == nil {
		return l, nil
	}
	if fn := target.FuncAt(l.object.funcs, addr-l.Bias); fn >= 0 {
		return l, stubOver(l.stubs[fn], addr-l.Bias)
	}
	return l, nil
}

// stubOver finds, among stubs in order, the one whose window has a linked address.
func stubOver(stubs []*stub, addr uint64) *stub {
	i := sort.Search(len(stubs), func(i int) bool { return stubs[i].End > addr })
	if i < len(stubs) && stubs[i].Contains(addr) {
		return stubs[i]
	}
	return nil
}

// resolve returns where a thread must go in order to run the instruction at
// addr, which is in a stub if a window hides it.
func (s *space) resolve(addr uint64) uint64 {
	if _, st := s.covering(addr); st != nil {
		return st.resolve(addr)
	}
	return addr
}

func (st *stub) resolve(addr uint64) uint64 {
	if to, ok := st.entry(addr); ok && addr != st.bias+st.Start {
		return to
	}
	return addr
}

// shelter returns where a thread at pc goes on if the windows of stubs, which
// come in order of address, are about to hide that address.
func (l *loaded) shelter(stubs []*stub, pc uint64) uint64 {
	if st := stubOver(stubs, pc-l.Bias); st != nil {
		if to := st.resolve(pc); to != pc && !l.differs(st, false) {
			return to
		}
	}
	return pc
}
