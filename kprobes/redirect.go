package kprobes

import (
	"fmt"
	"slices"
	"strings"
	"syscall"

	"github.com/ktext/ktext/internal/detour"
	"github.com/ktext/ktext/internal/names"
	"github.com/ktext/ktext/target"
)

// Redirect sends every call of one function to another, inside the target. The
// replacement gets the same arguments, and its own TOC where there is one.
type Redirect struct {
	// From and To are symbols, each with "module:" before it if need be. The
	// redirect waits until both are loaded.
	From, To string
	// Original, unless empty, names a function pointer variable in the module of
	// To. It is set so that the replacement can call the original through it.
	Original string

	// Disabled registers the redirect without arming it.
	Disabled bool
	Traps    Traps

	point
}

func parsePlace(s string) place {
	// A C++ or Rust name has "::".
	if module, symbol, ok := strings.Cut(s, ":"); ok && !strings.HasPrefix(symbol, ":") {
		return place{module: module, symbol: symbol}
	}
	return place{symbol: s}
}

func (r *Redirect) prepare(s *Session) (*point, error) {
	if err := r.reset(s, parsePlace(r.From)); err != nil {
		return nil, err
	}
	if r.To == "" {
		return nil, invalid("it has no replacement")
	}
	r.choose(r.Traps, r.Disabled)
	var action *detour.Redirect
	var waiting []spot
	r.kind = 'k'
	r.hook = func(at spot) ([]*detour.Hook, error) {
		if !at.entry {
			return nil, invalid("only a whole function can be redirected")
		}
		if slices.ContainsFunc(s.points, func(p *point) bool { return p.awaits != nil && slices.Contains(p.spots, at) && p != &r.point }) {
			return nil, invalid("the function is redirected already")
		}
		if action == nil {
			waiting = append(waiting, at)
			return nil, nil
		}
		f := at.function()
		if action.Object == at.object && f.Contains(action.To) {
			return nil, invalid("a function cannot replace itself")
		}
		if err := s.engine.CheckRedirect(at.object, at.fn, action); err != nil {
			return nil, failure{err, syscall.EINVAL}
		}
		return []*detour.Hook{{Object: at.object, Addr: f.Start + uint64(f.Local), Action: action}}, nil
	}
	r.awaits = func(modules []module) (hooks []*detour.Hook, err error) {
		if action != nil {
			return nil, nil
		}
		if action, err = r.replacement(modules); action == nil {
			return nil, err
		}
		for _, at := range waiting {
			more, err := r.hook(at)
			if err != nil {
				return nil, err
			}
			hooks = append(hooks, more...)
		}
		return hooks, nil
	}
	return &r.point, s.target.Stop(func(spaces []target.Space) error {
		modules, err := s.modules(spaces)
		if err == nil {
			_, err = r.awaits(modules)
		}
		return err
	})
}

// replacement finds To, or returns nil if its module is not loaded.
func (r *Redirect) replacement(modules []module) (*detour.Redirect, error) {
	to, named := parsePlace(r.To), false
	for _, m := range modules {
		if to.module != "" && !names.IsModule(m.Object.Name(), to.module) {
			continue
		}
		named = true
		symbols := m.Object.Lookup(to.symbol)
		if len(symbols) == 0 {
			continue
		}
		if symbols[0].Kind != target.FuncSymbol {
			return nil, invalid("the replacement %s is data or an IFUNC, not a function", to)
		}
		action := &detour.Redirect{Object: m.Object, To: symbols[0].Addr}
		if r.Original == "" {
			return action, nil
		}
		variable := m.Object.Lookup(r.Original)
		if len(variable) == 0 || variable[0].Kind != target.DataSymbol || variable[0].Size != 8 && variable[0].Size != 0 {
			return nil, invalid("%s has no function pointer named %q", m.Object.Name(), r.Original)
		}
		action.Original = variable[0].Addr
		return action, nil
	}
	if !named {
		return nil, nil
	}
	return nil, fmt.Errorf("replacement %s: %w", to, unknownSymbol(to, modules))
}
