package exectest

import (
	"errors"
	"slices"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/arch/archtest"
	"github.com/ktext/ktext/patch"
)

// function is a copy of a sample in the test program.
type function struct {
	code  arch.Code // with its stubs
	entry uint64    // the local one
	site  arch.Site
}

// tocs returns the TOC pointers of the near and the far code, or zeros.
func (s *suite) tocs() (near, far uint64) {
	if bias := s.prober.Info().TOCBias; bias != 0 {
		return nearBase + bias, farBase + bias
	}
	return 0, 0
}

// patched adds a copy of the sample that calls target, or is off if that is zero.
func (s *suite) patched(sample archtest.Sample, target uint64) (function, error) {
	const roomSize = 256
	var f function
	_, err := s.near.place(func(at uint64) ([]byte, error) {
		f.code = arch.Code{Addr: at, Bytes: make([]byte, len(sample.Code)+roomSize)}
		copy(f.code.Bytes, sample.Code)
		var ok bool
		if f.site, _, ok = s.prober.Recognize(f.code, sample.Query(at)); !ok {
			return nil, errors.New("no site is recognised")
		}
		f.entry = at + uint64(sample.Func)
		if local := s.prober.Info().LocalEntry; local != nil {
			f.entry += uint64(local(0, f.code.From(f.entry)))
		}
		p := patch.New(patch.Bytes(f.code), s.prober)
		near, far := s.tocs()
		room := arch.Range{Start: at + uint64(len(sample.Code)), End: f.code.End()}
		b := p.Batch()
		err := errors.Join(
			p.AddModule(&patch.Module{Name: "near", Range: arch.Range{Start: at, End: room.End}, TOC: near, Room: []arch.Range{room}}),
			p.AddModule(&patch.Module{Name: "far", Range: arch.Range{Start: farBase, End: 2 * farBase}, TOC: far}))
		if b.InitNop(nil, f.site); target != 0 {
			b.MakeCall(f.site, target)
		}
		return f.code.Bytes, errors.Join(err, b.Commit())
	})
	return f, err
}

// volatile returns the registers that a C function may change.
func (s *suite) volatile() []arch.Reg {
	regs := append(slices.Clone(s.abi.Args), s.abi.Result)
	for _, name := range s.Volatile {
		regs = append(regs, s.reg(name))
	}
	for i := range s.abi.Regs {
		if s.free[i] != ^uint64(0) || arch.Reg(i) == s.abi.Link {
			regs = append(regs, arch.Reg(i))
		}
	}
	return regs
}

// dead returns the registers that hold nothing on entry to a function.
func (s *suite) dead() []arch.Reg {
	return slices.DeleteFunc(s.volatile(), func(r arch.Reg) bool {
		return slices.Contains(s.abi.Args, r) || slices.ContainsFunc(s.Live, func(name string) bool { return s.reg(name) == r })
	})
}

// clobber plays a C function that changes all it may, and returns.
func (s *suite) clobber(st *state, otherTOC bool) error {
	err := s.ret(st)
	for _, r := range s.volatile() {
		// Some flags may be callee-saved, and the Port does not say which.
		if s.free[r] == ^uint64(0) && r != s.abi.Link {
			st.regs[r] = s.rand.Uint64()
		}
	}
	if otherTOC && s.abi.TOC != arch.NoReg {
		_, st.regs[s.abi.TOC] = s.tocs()
	}
	s.fillVectors(&st.cpu, 0x81)
	return err
}

// enter returns a random state at the entry of a function that returns to back.
func (s *suite) enter(pc, back uint64) state {
	st := s.random(pc)
	if s.abi.TOC != arch.NoReg {
		st.regs[s.abi.TOC], _ = s.tocs()
	}
	s.call(&st, back)
	return st
}

// misses says how st is not a proper entry to a callee, or returns "".
func (s *suite) misses(st *state, to arch.Callee) string {
	fault := s.strays(st, to.Addr)
	if fault == "" && to.TOC != 0 && st.regs[s.abi.TOC] != to.TOC && (s.abi.Callee == arch.NoReg || st.regs[s.abi.Callee] != to.Addr) {
		return "does not give the callee its TOC"
	}
	return fault
}

func (s *suite) addSite(sample archtest.Sample) {
	if sample.Module {
		return // its stubs may rely on the kernel's registers
	}
	off, err := s.patched(sample, 0)
	if err != nil {
		s.Addf("%s: turning the site off fails: %w", sample.Name, err)
		return
	}
	back := s.near.reserve(1)
	s.add(sample.Name, func() error {
		start := s.enter(off.entry, back)
		got, err := s.run(start)
		fault := s.strays(&got, back)
		if toc := s.abi.TOC; fault == "" && toc != arch.NoReg && got.regs[toc] != start.regs[toc] {
			fault = "changes the TOC pointer; it must not restore what was never saved"
		}
		if err == nil && fault != "" {
			s.Addf("%s: with its site off, the function %s%s", sample.Name, fault, s.listing(arch.Code{Addr: off.code.Addr, Bytes: off.code.Bytes[:len(sample.Code)]}))
		}
		return err
	})
	nearTOC, farTOC := s.tocs()
	s.addCall(sample, "a near call", arch.Callee{Addr: s.near.reserve(1)}, back)
	s.addCall(sample, "a call through a stub", arch.Callee{Addr: s.far.reserve(1), TOC: farTOC}, back)
	if w, ok := s.prober.(arch.Wrapper); ok {
		s.addWrapped(w, sample, off, arch.Callee{Addr: s.near.reserve(1), TOC: nearTOC}, back)
		s.addWrapped(w, sample, off, arch.Callee{Addr: s.far.reserve(1), TOC: farTOC}, back)
	}
}

// addCall checks that a site's call arrives. Only a late site's callee is sure
// to return as a C function does, so only there is the return checked too.
func (s *suite) addCall(sample archtest.Sample, what string, to arch.Callee, back uint64) {
	f, err := s.patched(sample, to.Addr)
	if err != nil {
		s.Addf("%s: patching in %s fails: %w", sample.Name, what, err)
		return
	}
	s.add(sample.Name, func() error {
		start := s.enter(f.entry, back)
		got, err := s.run(start)
		if err != nil {
			return err
		}
		fault := s.misses(&got, to)
		switch {
		case fault != "":
		case f.site.Form.Late:
			if err := s.clobber(&got, to.TOC != 0); err != nil {
				return err
			}
			if got, err = s.run(got); err != nil {
				return err
			}
			if fault = s.strays(&got, back); fault == "" && to.TOC != 0 && got.regs[s.abi.TOC] != start.regs[s.abi.TOC] {
				fault = "does not restore the TOC pointer after the call"
			}
		case slices.ContainsFunc(s.abi.Args, func(r arch.Reg) bool { return got.regs[r] != start.regs[r] }):
			fault = "changes an argument on the way"
		}
		if fault != "" {
			s.Addf("%s: %s %s%s", sample.Name, what, fault, s.listing(f.code))
		}
		return nil
	})
}

// addWrapped checks that a function whose site calls C through a wrapper does
// just what it does with the site off.
func (s *suite) addWrapped(w arch.Wrapper, sample archtest.Sample, off function, to arch.Callee, back uint64) {
	toc, _ := s.tocs()
	wrapper, err := s.near.place(func(at uint64) ([]byte, error) { return w.AppendWrapper(nil, at, off.site.Form, toc, to) })
	if errors.Is(err, errors.ErrUnsupported) || errors.Is(err, arch.ErrReach) && to.Addr >= farBase {
		return
	}
	var f function
	if err == nil {
		f, err = s.patched(sample, wrapper.Addr)
	}
	if err != nil {
		s.Addf("%s: patching in a wrapper fails: %w", sample.Name, err)
		return
	}
	s.add(sample.Name+" with a wrapper", func() error {
		start := s.enter(off.entry, back)
		want, err := s.run(start)
		if err != nil {
			return err
		}
		start.regs[s.abi.PC] = f.entry
		got, err := s.run(start)
		if err != nil {
			return err
		}
		fault := s.misses(&got, to)
		switch sp := got.regs[s.abi.SP]; {
		case fault != "":
		case got.regs[s.abi.Args[0]] != f.site.Addr:
			fault = "does not pass the site's address as the first argument"
		case got.regs[s.abi.Args[1]] != back:
			fault = "does not pass the caller's return address as the second argument"
		case s.abi.Link != arch.NoReg && sp%16 != 0 || s.abi.Link == arch.NoReg && sp%16 != 8:
			fault = "calls with a misaligned stack"
		default:
			if err := s.clobber(&got, to.TOC != toc); err != nil {
				return err
			}
			if got, err = s.run(got); err != nil {
				return err
			}
			// A callee may use the header of its caller's frame.
			fault = s.differs(&got, &want, stackTop+uint64(s.abi.StackArgs), s.dead()...)
		}
		if fault != "" {
			s.Addf("%s: the wrapper %s%s", sample.Name, fault, s.listing(wrapper))
		}
		return nil
	})
}
