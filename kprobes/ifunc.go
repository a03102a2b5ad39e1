package kprobes

import (
	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/internal/detour"
	"github.com/ktext/ktext/internal/names"
	"github.com/ktext/ktext/target"
)

// bindIndirect probes the function that an IFUNC's resolver picks: now if the
// resolver can be called, and whenever the program itself calls it.
func (p *point) bindIndirect(m module, resolver uint64) (hooks []*detour.Hook, err error) {
	s := p.session
	picked := func(space target.Space, addr uint64) ([]*detour.Hook, error) {
		if s.target.Backend().Info().Descriptors {
			if addr, err = readWord(space, s.c.order, addr); err != nil {
				return nil, err
			}
		}
		o, addr, ok := locate(space, addr)
		if !ok {
			return nil, invalid("its resolver picks code that is in no file, such as the vDSO's")
		}
		return p.hooksAt(o, addr)
	}
	if !m.fresh {
		addr, err := m.space.Call(arch.Callee{Addr: m.Bias + resolver, TOC: m.TOC}, hardwareCaps(m.space))
		if err == nil {
			hooks, err = picked(m.space, addr)
		}
		if err != nil || !m.main {
			return hooks, err
		}
		// A static program may not yet have learned what its CPU can do.
	}
	fn := target.FuncAt(m.Object.Funcs(), resolver)
	if fn < 0 {
		return hooks, nil
	}
	shape, err := s.engine.Shape(m.Object, fn)
	returned := &detour.Handler{Pre: func(hit *detour.Hit) bool {
		space, addr := hit.Space, hit.Regs[s.abi.Result]
		_ = s.engine.Do(func() error { // if the target has gone, so has the need
			if p.session != nil {
				p.attachLate(picked(space, addr))
			}
			return nil
		})
		return false
	}}
	for _, exit := range shape.Exits {
		if exit.Kind == detour.Return {
			hooks = append(hooks, exitHook(m.Object, exit, returned))
		}
	}
	return hooks, err
}

// hardwareCaps returns AT_HWCAP, which the loader passes to resolvers on most
// architectures, or zero if the program has no libc to ask.
func hardwareCaps(space target.Space) uint64 {
	const atHWCAP = 16
	modules, _ := space.Modules() // a space that has gone has none
	for _, m := range modules {
		if found := m.Object.Lookup("getauxval"); len(found) > 0 && names.IsModule(m.Object.Name(), "libc") {
			caps, _ := space.Call(arch.Callee{Addr: m.Bias + found[0].Addr, TOC: m.TOC}, atHWCAP)
			return caps
		}
	}
	return 0
}
