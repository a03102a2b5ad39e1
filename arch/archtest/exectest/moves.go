package exectest

import (
	"errors"
	"fmt"
	"slices"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/patch"
)

func (s *suite) addJumps() {
	to := s.near.reserve(1)
	jump, err := s.near.place(func(at uint64) ([]byte, error) { return s.prober.AppendJump(nil, at, to) })
	if err != nil {
		s.Addf("AppendJump fails: %w", err)
		return
	}
	s.add("AppendJump", func() error {
		want := s.random(jump.Addr)
		got, err := s.run(want)
		want.regs[s.abi.PC] = to
		if fault := s.differs(&got, &want, 0); err == nil && fault != "" {
			s.Addf("AppendJump: the jump %s%s", fault, s.listing(jump))
		}
		return err
	})
	near, far := s.tocs()
	s.addRedirect(arch.Callee{Addr: s.near.reserve(1), TOC: near})
	s.addRedirect(arch.Callee{Addr: s.far.reserve(1), TOC: far})
}

func (s *suite) addRedirect(to arch.Callee) {
	toc, _ := s.tocs()
	from, back := arch.Callee{Addr: s.near.reserve(1), TOC: toc}, s.near.reserve(1)
	code, err := s.near.place(func(at uint64) ([]byte, error) { return s.prober.AppendRedirect(nil, at, from, to) })
	if err != nil {
		s.Addf("AppendRedirect to %#x fails: %w", to.Addr, err)
		return
	}
	s.add("AppendRedirect", func() error {
		start := s.enter(code.Addr, back)
		got, err := s.run(start)
		if err != nil {
			return err
		}
		fault := s.misses(&got, to)
		switch {
		case fault != "":
		case got.regs[s.abi.SP] != start.regs[s.abi.SP] || slices.ContainsFunc(s.abi.Args, func(r arch.Reg) bool { return got.regs[r] != start.regs[r] }):
			fault = "changes an argument or the stack pointer"
		default:
			want := start
			if err := errors.Join(s.ret(&want), s.clobber(&got, to.TOC != toc)); err != nil {
				return err
			}
			want.vectors, want.regs[s.abi.PC] = got.vectors, back
			if got, err = s.run(got); err != nil {
				return err
			}
			fault = s.differs(&got, &want, stackTop+uint64(s.abi.StackArgs), s.volatile()...)
		}
		if fault != "" {
			s.Addf("AppendRedirect: the redirect %s%s", fault, s.listing(code))
		}
		return nil
	})
}

// addMoves runs an instruction where it is, and then moved near and far.
func (s *suite) addMoves(insn []byte) {
	const around = 1024 + 64
	at, landing := s.near.reserve(2*around)+around, s.near.reserve(1)
	copy(s.near.From(at), insn)
	what := patch.Disassemble(s.prober, at, insn)
	in, ok := s.prober.Decode(insn, at)
	if !ok {
		s.Addf("Decode does not understand %s", what)
		return
	}
	// Give it something to load that is found nowhere else, and can be jumped to.
	if off := int64(in.Ref - at); off > 32 && off < around-16 || off < -16 && off > -around {
		s.prober.Info().ByteOrder.PutUint64(s.near.From(in.Ref), landing)
	}
	var copies []arch.Code
	for _, a := range []*area{&s.near, &s.far} {
		moved, err := a.place(func(to uint64) ([]byte, error) { return s.prober.AppendMoved(nil, to, insn, in) })
		if err == nil {
			copies = append(copies, moved)
		} else if a == &s.near || !errors.Is(err, arch.ErrReach) {
			s.Addf("AppendMoved of %s fails: %w", what, err)
		}
	}
	test, taken := s.placeTest(insn, in)
	s.add("moving "+what, func() error {
		ran := false
		for trial := range 12 {
			start := s.operands(at, landing, trial)
			want, err := s.run(start)
			if err != nil {
				return err
			}
			if want.signal != 0 {
				continue // these operands do not suit it
			}
			ran = true
			for _, moved := range copies {
				if err := s.compareMoved(what, in, moved, start, want); err != nil {
					return err
				}
			}
			if test.Bytes != nil {
				if err := s.compareTest(what, test, taken, start, want.regs[s.abi.PC] != in.End()); err != nil {
					return err
				}
			}
		}
		if !ran {
			s.Addf("the Port's instruction %s faults whatever its operands, so it cannot be tested", what)
		}
		return nil
	})
}

// operands returns a state in which many kinds of instruction can run: each
// register may be a pointer to code or to data, or may decide a branch.
func (s *suite) operands(pc, landing uint64, trial int) state {
	st := s.random(pc)
	if trial%4 == 0 {
		return st
	}
	for i := range s.abi.Regs {
		if r := arch.Reg(i); s.free[i] == ^uint64(0) && r != s.abi.PC && r != s.abi.SP {
			st.regs[i] = [...]uint64{1: landing, 2: heap + heapSize/2, 3: uint64(trial / 4)}[trial%4]
		}
	}
	for addr := st.memory().Addr; addr < st.memory().End(); addr += 8 {
		// Each word leads to another trap than its neighbours.
		s.prober.Info().ByteOrder.PutUint64(st.word(addr), landing+addr%64)
	}
	return st
}

func (s *suite) compareMoved(what string, in arch.Insn, moved arch.Code, start, want state) error {
	start.regs[s.abi.PC] = moved.Addr
	got, err := s.run(start)
	if want.regs[s.abi.PC] == in.End() && got.regs[s.abi.PC] != in.End() || in.Flow == arch.Next {
		want.regs[s.abi.PC] = moved.End()
	}
	floor := s.redZone()
	if in.Flow == arch.Call && !in.Is(arch.Conditional) {
		floor = want.regs[s.abi.SP] // a call gives up the red zone
	}
	if fault := s.differs(&got, &want, floor); err == nil && fault != "" {
		s.Add("moved "+what, fmt.Errorf("AppendMoved: unlike %s at %#x, its moved copy %s%s", what, in.Addr, fault, s.listing(moved)))
	}
	return err
}

// placeTest adds the test of a conditional instruction, and where it branches to.
func (s *suite) placeTest(insn []byte, in arch.Insn) (test arch.Code, taken uint64) {
	e, ok := s.prober.(arch.Emitter)
	if !ok || !in.Is(arch.Conditional) {
		return test, 0
	}
	taken = s.near.reserve(1)
	test, err := s.near.place(func(at uint64) ([]byte, error) { return e.AppendTest(nil, at, insn, in, taken) })
	if err != nil && !errors.Is(err, arch.ErrImmovable) {
		s.Addf("AppendTest of %s fails: %w", patch.Disassemble(e, in.Addr, insn), err)
	}
	return test, taken
}

func (s *suite) compareTest(what string, test arch.Code, taken uint64, want state, branches bool) error {
	want.regs[s.abi.PC] = test.Addr
	got, err := s.run(want)
	if want.regs[s.abi.PC] = test.End(); branches {
		want.regs[s.abi.PC] = taken
	}
	if fault := s.differs(&got, &want, s.redZone()); err == nil && fault != "" {
		s.Add("test "+what, fmt.Errorf("AppendTest: where %s branches (%t), its test %s%s", what, branches, fault, s.listing(test)))
	}
	return err
}
