package kprobes

import (
	"errors"
	"fmt"
	"slices"
	"syscall"

	"github.com/ktext/ktext/internal/detour"
	"github.com/ktext/ktext/internal/names"
	"github.com/ktext/ktext/target"
)

// place is where the user wants a probe.
type place struct {
	module, symbol string
	offset, addr   uint64
	// object, unless nil, is the only one that module names.
	object target.Object
}

// within narrows a place to one object, unless that is nil.
func (p place) within(o target.Object) place {
	if o != nil {
		p.module, p.object = o.Name(), o
	}
	return p
}

// excludes reports whether the place names a module, and o is another.
func (p place) excludes(o target.Object) bool {
	if p.object != nil {
		return o != p.object
	}
	return p.module != "" && !names.IsModule(o.Name(), p.module)
}

// spot is an instruction of an object, as linked.
type spot struct {
	object target.Object
	addr   uint64
	// fn is the index of its function, or -1.
	fn int
	// entry is set if the place is the function itself.
	entry bool
}

func (at spot) function() target.Func { return at.object.Funcs()[at.fn] }

func (p place) String() string {
	s := p.symbol
	switch {
	case s == "":
		s = fmt.Sprintf("%#x", p.addr+p.offset)
	case p.offset != 0:
		s += fmt.Sprintf("+%#x", p.offset)
	}
	if p.module != "" {
		s = p.module + ":" + s
	}
	return names.Printable(s)
}

func (p place) check() error {
	if (p.symbol == "") == (p.addr == 0) {
		return invalid("give either a symbol or an address")
	}
	return nil
}

// module is a module, and a space that has it.
type module struct {
	target.Module
	space target.Space
	main  bool
	// fresh is set while the loader may not have relocated it yet.
	fresh bool
}

func (s *Session) modules(spaces []target.Space) ([]module, error) {
	if s.closed || len(spaces) == 0 {
		return nil, target.ErrGone
	}
	var all []module
	gone := target.ErrGone
	for _, space := range spaces {
		modules, err := space.Modules()
		if err == nil {
			gone = nil
		} else if !errors.Is(err, target.ErrGone) {
			return nil, err
		}
		for i, m := range modules {
			all = append(all, module{Module: m, space: space, main: i == 0})
		}
	}
	return all, gone
}

// bindFirst looks a point's place up among the modules that are loaded. Without
// the name of a module, the first that has the symbol wins, as with dlsym.
func (p *point) bindFirst(modules []module) error {
	at, named := p.place, false
	for _, m := range modules {
		if at.excludes(m.Object) || slices.Contains(p.objects, m.Object) {
			continue
		}
		named = true
		hooks, err := p.bind(m)
		if p.hooks = join(p.hooks, hooks); err != nil || len(p.objects) > 0 && at.module == "" {
			return err
		}
	}
	switch {
	case len(p.objects) > 0 || at.module != "" && !named:
		return nil
	case at.symbol == "":
		return invalid("the address is not in the text of any module")
	}
	return unknownSymbol(at, modules)
}

func unknownSymbol(at place, modules []module) error {
	var within []target.Object
	for _, m := range modules {
		if !at.excludes(m.Object) {
			within = append(within, m.Object)
		}
	}
	hint := names.Suggest(at.symbol, names.OfFuncs(within...))
	if hint == "" && at.module == "" {
		hint = "; if it is in a library that loads later, name that too"
	}
	return failure{fmt.Errorf("no such symbol%s", hint), syscall.ENOENT}
}

// bind returns the hooks for a point's place in one module, if it is there.
func (p *point) bind(m module) (hooks []*detour.Hook, err error) {
	at := p.place
	symbols := []target.Symbol{{Addr: at.addr, Kind: target.FuncSymbol}}
	switch {
	case at.symbol != "":
		symbols = m.Object.Lookup(at.symbol)
	case at.module != "":
	case m.Contains(at.addr):
		symbols[0].Addr -= m.Bias
	default:
		symbols = nil
	}
	if len(symbols) == 0 {
		return nil, nil
	}
	p.objects = append(p.objects, m.Object)
	if !slices.ContainsFunc(symbols, func(s target.Symbol) bool { return s.Kind != target.DataSymbol }) {
		return nil, invalid("the symbol names data, not code")
	}
	for _, symbol := range symbols {
		var more []*detour.Hook
		switch symbol.Kind {
		case target.FuncSymbol:
			more, err = p.hooksAt(m.Object, symbol.Addr)
		case target.ResolverSymbol:
			more, err = p.bindIndirect(m, symbol.Addr)
		}
		if err != nil {
			return nil, err
		}
		hooks = join(hooks, more)
	}
	return hooks, nil
}

// join is append for a list that nobody else has, and mostly saves its copy.
func join(hooks, more []*detour.Hook) []*detour.Hook {
	if hooks == nil {
		return more
	}
	return append(hooks, more...)
}

// hooksAt returns the hooks for one definition of the point's symbol.
func (p *point) hooksAt(o target.Object, addr uint64) ([]*detour.Hook, error) {
	at := spot{object: o, addr: addr + p.place.offset}
	at.fn = target.FuncAt(o.Funcs(), at.addr)
	if at.fn >= 0 && p.place.offset == 0 {
		f := at.function()
		at.entry = addr == f.Start || addr == f.Start+uint64(f.Local)
	}
	if slices.Contains(p.spots, at) {
		return nil, nil
	}
	if list, ok := o.(target.Blacklister); ok {
		if listed, err := list.Blacklisted(at.addr); err != nil {
			return nil, err
		} else if listed {
			return nil, invalid("the address is on the kernel's kprobe blacklist")
		}
	}
	p.spots = append(p.spots, at)
	return p.hook(at)
}

// locate returns the object that has a loaded address, and the address in it.
func locate(space target.Space, addr uint64) (o target.Object, linked uint64, ok bool) {
	modules, _ := space.Modules() // a space that has gone has none
	for _, m := range modules {
		if m.Contains(addr) {
			return m.Object, addr - m.Bias, true
		}
	}
	return nil, 0, false
}

func exitHook(o target.Object, exit detour.Exit, a detour.Action) *detour.Hook {
	h := &detour.Hook{Object: o, Addr: exit.Addr, Action: a, Flags: detour.Optional | detour.Last}
	if exit.Conditional {
		h.Flags |= detour.IfTaken
	}
	return h
}

// gone reports whether all the code that a point has been in is unloaded.
func (p *point) gone(modules []module) bool {
	return len(p.objects) > 0 && !slices.ContainsFunc(modules, func(m module) bool { return slices.Contains(p.objects, m.Object) })
}
