package kprobes

import (
	"slices"

	"github.com/ktext/ktext/internal/detour"
	"github.com/ktext/ktext/target"
)

// attachLate adds hooks when there is no caller to tell of a failure.
func (p *point) attachLate(hooks []*detour.Hook, err error) {
	if err == nil && len(hooks) > 0 {
		err = p.attach(hooks...)
	}
	if err != nil {
		p.late = err
	} else if p.applied != nil {
		p.applied()
	}
}

// moduleChanged gives a new module the probes that name it, and a program that
// has been execed those that name no module.
func (s *Session) moduleChanged(loaded target.Module, present bool) {
	if !present || len(s.points) == 0 {
		return
	}
	_ = s.target.Stop(func(spaces []target.Space) error { // it is stopped already
		modules, err := s.modules(spaces)
		i := slices.IndexFunc(modules, func(m module) bool { return m.Module == loaded })
		if i < 0 {
			return err
		}
		m := modules[i]
		m.fresh = true
		s.bindLate(m, modules)
		return nil
	})
}

func (s *Session) bindLate(m module, modules []module) {
	var bound []*point
	var hooks [][]*detour.Hook
	for _, p := range s.points {
		at := p.place
		if p.awaits != nil {
			p.attachLate(p.awaits(modules))
		}
		if slices.Contains(p.objects, m.Object) || at.module == "" && (!m.main || at.symbol == "") ||
			at.excludes(m.Object) {
			continue
		}
		more, err := p.bind(m)
		if err == nil && at.module != "" && !slices.Contains(p.objects, m.Object) {
			err = unknownSymbol(at, []module{m})
		}
		if err != nil {
			p.late = err
		} else if len(more) > 0 {
			bound, hooks = append(bound, p), append(hooks, more)
			p.hooks = append(p.hooks, more...)
		}
	}
	// One change places them all, unless some are refused.
	if len(bound) == 0 || s.apply(bound) == nil {
		return
	}
	for i, p := range bound {
		p.hooks = p.hooks[:len(p.hooks)-len(hooks[i])]
		p.attachLate(hooks[i], nil)
	}
}
