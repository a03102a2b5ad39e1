package kprobes

import (
	"errors"
	"slices"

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
		addr, err := s.resolve(m.space, arch.Callee{Addr: m.Bias + resolver, TOC: m.TOC})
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

// resolverABI is a backend whose resolvers get more than AT_HWCAP.
type resolverABI interface {
	ResolverArgs(auxv func(kind uint64) uint64, addr uint64) (args []uint64, data []byte)
}

// resolve calls a resolver as the loader does, so that it picks the same function.
func (s *Session) resolve(space target.Space, resolver arch.Callee) (addr uint64, err error) {
	const atHWCAP, dataSize = 16, 256
	auxv := func(kind uint64) uint64 { return auxValue(space, kind) }
	abi, ok := s.target.Backend().(resolverABI)
	if !ok {
		// A resolver that looks for further arguments must not find stray pointers.
		return space.Call(resolver, auxv(atHWCAP), 0, 0)
	}
	region, err := space.Alloc(target.Request{Use: target.Plain, Size: dataSize})
	if err != nil {
		return 0, err
	}
	args, data := abi.ResolverArgs(auxv, region.Start)
	if err = space.Write(region.Start, data); err == nil {
		addr, err = space.Call(resolver, args...)
	}
	return addr, errors.Join(err, space.Free(region))
}

// auxValue returns an entry of the auxiliary vector, or zero if the program has
// no libc to ask.
func auxValue(space target.Space, kind uint64) uint64 {
	modules, _ := space.Modules() // a space that has gone has none
	// Failing libc, ask the program, which has one inside if it is static.
	for i, m := range slices.Backward(modules) {
		if i > 0 && !names.IsModule(m.Object.Name(), "libc") {
			continue
		}
		if found := m.Object.Lookup("getauxval"); len(found) > 0 {
			value, _ := space.Call(arch.Callee{Addr: m.Bias + found[0].Addr, TOC: m.TOC}, kind)
			return value
		}
	}
	return 0
}
