package kprobes

import (
	"maps"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/internal/detour"
	"github.com/ktext/ktext/internal/flow"
	"github.com/ktext/ktext/target"
)

// A call that leaves by a tail call returns from code that is only known at run
// time. It is caught where it returns to, or failing that at the callee's exits.

func (f *function) watchReturn(h Hit, addr uint64) bool {
	return f.watch(h, addr, (*function).returnSiteHooks)
}

func (f *function) watchCallee(h Hit, addr uint64) bool {
	return f.watch(h, addr, (*function).calleeHooks)
}

func (f *function) returnSiteHooks(at spot) []*detour.Hook {
	insns := f.engine.Insns(nil, at.object, at.fn)
	i, ok := flow.Index(insns, at.addr)
	if !ok {
		return nil
	}
	addr := at.addr
	if insns[i].Is(arch.Pinned) {
		addr = insns[i].End()
	}
	hook := func(addr uint64, flags detour.Flags, returned bool) *detour.Hook {
		return &detour.Hook{Object: at.object, Addr: addr, Flags: detour.Optional | flags, Action: handle(f.c, func(h Hit) {
			key := f.key(h, h.SP()-f.c.pushed)
			if slot := f.table.find(key); slot >= 0 && f.table.calls[slot].returnAddr == h.Bias()+at.addr {
				f.finish(h, key, slot, returned)
			}
		})}
	}
	hooks := []*detour.Hook{hook(addr, 0, true)}
	// A call that is still waited for when the next is made was cut short.
	if i > 0 && insns[i-1].Flow == arch.Call {
		hooks = append(hooks, hook(insns[i-1].Addr, detour.Last, false))
	}
	return hooks
}

func (f *function) calleeHooks(at spot) []*detour.Hook {
	shape, err := f.engine.Shape(at.object, at.fn)
	if err != nil {
		return nil
	}
	hooks := f.exitHooks(at.object, shape, true)
	if len(hooks) == 0 {
		return nil
	}
	// While the callee is redirected, its exits do not run.
	return append(hooks, &detour.Hook{Object: at.object, Addr: shape.Entry, Flags: detour.Optional, Action: handle(f.c, func(h Hit) {
		if !h.raw.Hook.Bypassed() {
			return
		}
		key := f.key(h, h.SP())
		if slot := f.table.find(key); slot >= 0 && f.table.calls[slot].flags&endsInCallee != 0 {
			f.giveUp(&f.table.calls[slot])
			f.finish(h, key, slot, false) // or a later call of the callee would seem to end it
		}
	})})
}

// watch has hook place hooks for a loaded address once, and returns whether it
// could. Only the first time costs a stop.
func (f *function) watch(h Hit, addr uint64, hook func(*function, spot) []*detour.Hook) bool {
	key := site{h.PID(), addr ^ f.salt<<56}
	if known := f.sites.Load(); known != nil {
		if ok, seen := (*known)[key]; seen {
			return ok
		}
	}
	return f.watchNew(h.Space(), key, addr, hook)
}

func (f *function) watchNew(space target.Space, key site, addr uint64, hook func(*function, spot) []*detour.Hook) (ok bool) {
	_ = f.engine.Do(func() error { // if the target has gone, so has the need
		if o, linked, found := locate(space, addr); found {
			at := spot{object: o, addr: linked, fn: target.FuncAt(o.Funcs(), linked)}
			id := spot{object: o, addr: linked, fn: int(f.salt)}
			if f.hooked[id] == nil && at.fn >= 0 {
				if hooks := hook(f, at); len(hooks) > 0 && f.attach(hooks...) == nil {
					if f.hooked == nil {
						f.hooked = map[spot]*detour.Hook{}
					}
					f.hooked[id] = hooks[0]
				}
			}
			ok = f.hooked[id] != nil && !unplaced(f.hooked[id])
		}
		known := map[site]bool{key: ok}
		if old := f.sites.Load(); old != nil && len(*old) < 1<<12 {
			maps.Copy(known, *old)
		}
		f.sites.Store(&known)
		return nil
	})
	return ok
}
