package detour

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/target"
)

// redirects is what a space needs for redirects between TOCs; see docs/toc.md.
type redirects struct {
	// area holds unwinding rules, and then the return stubs that they describe.
	// It is never freed: no search could prove that no saved context leads there.
	area  arch.Range
	next  uint64
	llvm  uint64 // the rules for LLVM's libunwind
	stubs map[callers]uint64

	// unwinders has every loaded module, and how far it is with those rules.
	unwinders map[instance]unwinderState

	// diversions maps a diversion to the address that carries it out.
	diversions sync.Map
}

// callers is the code that one return stub serves.
type callers struct {
	text arch.Range
	toc  uint64
}

type instance struct {
	object target.Object
	bias   uint64
}

type unwinderState uint8

const (
	callable unwinderState = iota
	// unrelocated is for a module that dlopen has announced. The loader does
	// that before it relocates, and says nothing afterwards.
	unrelocated
	watched // unrelocated, and has a hook that shows when it first unwinds
	told
)

const (
	// returnArea has room for the stubs of over a thousand modules.
	returnArea = 64 << 10
	// unwinderRecord is more than libgcc's struct object.
	unwinderRecord = 256
)

func (r *redirects) inherit(parent *redirects) {
	r.area, r.next, r.llvm = parent.area, parent.next, parent.llvm
	r.stubs, r.unwinders = maps.Clone(parent.stubs), maps.Clone(parent.unwinders)
}

// returnStub returns the address of the module's return stub.
func (l *loaded) returnStub(b arch.TOCRedirector) (uint64, error) {
	s, r, key := l.space, &l.space.redirects, callers{l.Range, l.TOC}
	add := func(code []byte) error {
		if r.area.End-r.next < uint64(len(code)) {
			return errors.New("too many modules have had a function redirected to another")
		}
		err := s.Write(r.next, code)
		if err == nil {
			r.next += uint64(len(code))
		}
		return err
	}
	if r.stubs == nil {
		region, err := s.Alloc(target.Request{Use: target.Executable, Size: returnArea})
		if err != nil {
			return 0, err
		}
		rules, llvm := b.AppendUnwindInfo(nil, region.Range)
		r.area, r.next, r.llvm = region.Range, region.Start, region.Start+llvm
		if err := add(rules); err != nil {
			return 0, errors.Join(err, s.Free(region))
		}
		r.stubs = map[callers]uint64{}
	}
	if r.stubs[key] == 0 {
		addr := r.next
		if err := add(b.AppendReturnStub(nil, l.Range, l.TOC)); err != nil {
			return 0, err
		}
		r.stubs[key] = addr
	}
	return r.stubs[key], s.tellUnwinders()
}

// reviewUnwinders follows a change in the list of modules.
func (s *space) reviewUnwinders() {
	if _, ok := s.engine.prober.(arch.TOCRedirector); !ok || s.engine.caps.Kernel {
		return
	}
	before, now := s.redirects.unwinders, map[instance]unwinderState{}
	for _, l := range s.modules {
		key := instance{l.Object, l.Bias}
		switch state, known := before[key]; {
		case !known && before != nil:
			now[key] = unrelocated
		case state == unrelocated:
			now[key] = callable // the loader has gone on to something else
		default:
			now[key] = state
		}
	}
	s.redirects.unwinders = now
	s.engine.note(s.tellUnwinders())
}

// tellUnwinders gives each unwinder the rules for the return stubs.
func (s *space) tellUnwinders() error {
	if s.redirects.stubs == nil {
		return nil
	}
	for _, l := range s.modules {
		key := instance{l.Object, l.Bias}
		switch state, known := s.redirects.unwinders[key]; {
		case !known || l.unloaded:
		case state == callable:
			if err := l.tellUnwinder(); err != nil {
				return err
			}
		case state == unrelocated:
			if err := l.watchUnwinder(); err != nil {
				return err
			}
		}
	}
	return nil
}

// function returns the address, as linked, of a function that the module has.
func (l *loaded) function(name string) (uint64, bool) {
	symbols := l.Object.Lookup(name)
	i := slices.IndexFunc(symbols, func(s target.Symbol) bool { return s.Kind == target.FuncSymbol })
	if i < 0 {
		return 0, false
	}
	return symbols[i].Addr, true
}

// tellUnwinder provides libgcc's record itself, since __register_frame would
// call malloc on a thread that may be inside it.
func (l *loaded) tellUnwinder() error {
	s := l.space
	var err error
	if add, ok := l.function("__unw_add_dynamic_fde"); ok {
		_, err = s.Call(arch.Callee{Addr: l.Bias + add, TOC: l.TOC}, s.redirects.llvm)
	} else if register, ok := l.function("__register_frame_info"); ok {
		var record target.Region
		if record, err = s.Alloc(target.Request{Use: target.Plain, Size: unwinderRecord}); err == nil {
			_, err = s.Call(arch.Callee{Addr: l.Bias + register, TOC: l.TOC}, s.redirects.area.Start, record.Start)
		}
	}
	if err != nil {
		return fmt.Errorf("let the exceptions of %s pass redirects: %w", l.Object.Name(), err)
	}
	s.redirects.unwinders[instance{l.Object, l.Bias}] = told
	return nil
}

// watchUnwinder puts off tellUnwinder until the module first looks for rules.
func (l *loaded) watchUnwinder() error {
	e, key := l.space.engine, instance{l.Object, l.Bias}
	l.space.redirects.unwinders[key] = watched
	find, ok := l.function("unw_init_local")
	if !ok {
		find, ok = l.function("_Unwind_Find_FDE")
	}
	fn := target.FuncAt(l.Object.Funcs(), find)
	if !ok || fn < 0 {
		return nil
	}
	h := &Hook{Object: l.Object, Addr: find + uint64(l.Object.Funcs()[fn].Local), Flags: Optional}
	h.Action = &Handler{Pre: func(hit *Hit) bool {
		e.note(e.Do(func() (err error) {
			waiting := false
			for _, s := range e.spaces {
				if s.redirects.unwinders[key] != watched {
					continue
				}
				if m := s.moduleAt(key.bias + find); m != nil && s.Space == hit.Space {
					err = m.tellUnwinder()
				} else {
					waiting = true // a fork of it
				}
			}
			if waiting {
				return err
			}
			return errors.Join(err, e.change(nil, []*Hook{h}))
		}))
		return false
	}}
	e.planner.again = true
	_, err := e.attach([]*Hook{h})
	return err
}

// diversion is a handler's sending a thread from one module to an address.
type diversion struct {
	from instance
	to   uint64
}

// acrossTOCs makes a redirect of a handler's sending a thread to the entry of
// a function, so that the handler need not know about TOCs.
func (e *Engine) acrossTOCs(hit *Hit) {
	pc := &hit.Regs[e.abi.PC]
	if _, ok := e.prober.(arch.TOCRedirector); !ok || *pc == hit.Regs[e.abi.Link] {
		return
	}
	e.mu.Lock()
	s := e.space(hit.Space)
	e.mu.Unlock()
	if s == nil {
		return
	}
	key := diversion{instance{hit.Hook.Object, hit.Bias}, *pc}
	if via, ok := s.redirects.diversions.Load(key); ok {
		*pc = via.(uint64)
		return
	}
	err := e.Do(func() error {
		via, err := s.divert(hit.Hook, key)
		if err == nil {
			s.redirects.diversions.Store(key, via)
			*pc, err = via, e.reconcile(nil) // for the hook of watchUnwinder
		}
		return err
	})
	if err = ignoreGone(err); err != nil {
		e.fail(fmt.Errorf("cannot send a thread to %#x: %w", key.to, err))
	}
}

// divert returns where a thread must go in order to arrive at d.to.
func (s *space) divert(h *Hook, d diversion) (uint64, error) {
	from, to := s.moduleAt(d.from.bias+h.Addr), s.moduleAt(d.to)
	if from == nil || to == nil {
		return d.to, nil
	}
	i := target.FuncAt(to.Object.Funcs(), d.to-to.Bias)
	if i < 0 || from == to && i == int(h.Func) {
		return d.to, nil
	}
	fn := &to.Object.Funcs()[i]
	if offset := d.to - to.Bias - fn.Start; offset != 0 && offset != uint64(fn.Local) || fn.Traits&target.Fragment != 0 {
		return d.to, nil
	}
	return s.keepCode(d.from.bias+h.Addr, func(at uint64) ([]byte, error) {
		return from.appendRedirect(nil, at, h.Func, to.Object, fn.Start, moduleKey{true, to.Bias, to.TOC})
	})
}
