package kprobes

import (
	"slices"
	"syscall"

	"github.com/ktext/ktext/internal/detour"
	"github.com/ktext/ktext/target"
)

// function is one of the functions that a return probe's symbol names.
type function struct {
	*follower
	c     *convention
	salt  uint64
	exits []*detour.Hook
}

func (f *follower) hooksFor(at spot) ([]*detour.Hook, error) {
	if !at.entry {
		return nil, invalid("a return probe must be on the start of a function")
	}
	shape, err := f.engine.Shape(at.object, at.fn)
	if err != nil {
		return nil, failure{err, syscall.EINVAL}
	}
	fn := &function{follower: f, c: f.session.convention(at), salt: uint64(len(f.spots))}
	fn.exits = fn.exitHooks(at.object, shape, false)
	entry := &detour.Hook{Object: at.object, Addr: shape.Entry, Func: int32(at.fn), Action: handle(fn.c, fn.entered)}
	return append([]*detour.Hook{entry}, fn.exits...), nil
}

func handle(c *convention, f func(Hit)) *detour.Handler {
	return &detour.Handler{Pre: func(raw *detour.Hit) bool {
		f(Hit{raw, c})
		return false
	}}
}

// exitHooks returns the hooks for the exits of the function, or with foreign
// set, of one that it ends in and that others call too.
func (f *function) exitHooks(o target.Object, shape detour.Shape, foreign bool) []*detour.Hook {
	hooks := make([]*detour.Hook, 0, len(shape.Exits))
	for _, exit := range shape.Exits {
		if exit.Kind == detour.Again && foreign {
			continue
		}
		hooks = append(hooks, exitHook(o, exit, handle(f.c, func(h Hit) { f.exited(h, exit, foreign) })))
	}
	return hooks
}

// key names the call whose entry had the stack pointer sp. In Go that is the
// goroutine and the depth, which hold when the stack moves.
func (f *function) key(h Hit, sp uint64) uint64 {
	key := f.processKey(f.salt, h.PID())
	if f.c.moves {
		const stackHi = 8 // g.stack.hi, which cgo's assembly also relies on
		g := h.raw.Regs[f.c.abi.GoG]
		if hi, err := h.Word(g + stackHi); err == nil {
			return mix(mix(key, g), hi-sp)
		}
	}
	return mix(key, sp)
}

func (f *follower) processKey(salt uint64, pid int) uint64 {
	return mix(uint64(f.number.Load())<<32|salt, uint64(pid))
}

func (f *function) entered(h Hit) {
	returnAddr, err := h.ReturnAddr()
	key := f.key(h, h.SP())
	var under *pendingCall
	if slot := f.table.find(key); slot >= 0 {
		call := &f.table.calls[slot]
		defer call.handOver()
		switch {
		case call.flags&looping != 0:
			call.flags &^= looping
			return
		case call.flags&(leftByTail|unfollowed) == leftByTail && call.returnAddr == returnAddr:
			under, key = call, mix(key, uint64(call.stacked)+1)
		default:
			f.finish(h, key, slot, false) // something cut it short
		}
	}
	slot := -1
	if err == nil {
		slot = f.begin(h, key)
	}
	if slot < 0 {
		f.missed.Add(1)
		return
	}
	call := &f.table.calls[slot]
	defer call.handOver()
	call.returnAddr = returnAddr
	if f.Entry != nil && !f.Entry(h, f.view(call)) {
		f.end(slot)
		return
	}
	if under != nil {
		under.stacked++
		call.depth = under.stacked
	} else if (h.raw.Hook.Bypassed() || slices.ContainsFunc(f.exits, unplaced)) && !f.watchReturn(h, returnAddr) {
		f.giveUp(call)
	}
}

func unplaced(h *detour.Hook) bool {
	tier, _ := h.Placement()
	return tier == detour.Unplaced
}

// begin returns the slot for a new call, or -1.
func (f *function) begin(h Hit, key uint64) int {
	if f.MaxActive > 0 && f.active.Load() >= int64(f.MaxActive) {
		f.reap(h)
	}
	return f.claim(key, f.salt, h.PID(), h.TID(), h.SP())
}

func (f *follower) claim(key, salt uint64, pid, tid int, sp uint64) int {
	slot, piece := -1, uint32(0)
	if n := f.active.Add(1); f.MaxActive <= 0 || n <= int64(f.MaxActive) {
		if f.data != nil {
			piece = f.data.get()
		}
		if f.data == nil || piece != 0 {
			slot = f.table.claim(key)
		}
	}
	if slot < 0 {
		f.release(piece)
		return -1
	}
	call := &f.table.calls[slot]
	call.sp, call.salt, call.data, call.stacked, call.depth, call.flags = sp, uint32(salt), piece, 0, 0, 0
	call.pid.Store(int32(pid))
	call.tid.Store(int32(tid))
	call.owner.Store(f.number.Load())
	return slot
}

// reap frees the calls of this thread that were cut short, as shown by another
// return address in their place on the stack.
func (f *function) reap(h Hit) {
	if f.c.pushed == 0 || f.c.moves {
		return
	}
	for slot := range f.table.calls {
		if call := &f.table.calls[slot]; call.owner.Load() != 0 && call.tid.Load() == int32(h.TID()) {
			if found, err := h.Word(call.sp); err != nil || found != call.returnAddr {
				f.end(slot)
			}
		}
	}
}

func (f *follower) end(slot int) {
	call := &f.table.calls[slot]
	if call.owner.Swap(0) != 0 {
		f.release(call.data)
		f.table.keys[slot].Store(0)
	}
}

func (f *follower) release(piece uint32) {
	if f.active.Add(-1); piece != 0 {
		f.data.put(piece)
	}
}

func (f *follower) view(call *pendingCall) Call {
	c := Call{ReturnAddr: call.returnAddr}
	if call.data != 0 {
		c.Data = f.data.piece(call.data, f.DataSize)
	}
	return c
}

// giveUp counts a call, and those that return with it, as missed for now.
func (f *follower) giveUp(call *pendingCall) {
	if call.flags&unfollowed == 0 {
		call.flags |= unfollowed
		f.missed.Add(1)
	}
}

func (f *function) exited(h Hit, exit detour.Exit, foreign bool) {
	key := f.key(h, h.SP())
	slot := f.table.find(key)
	if slot < 0 {
		return
	}
	call := &f.table.calls[slot]
	defer call.handOver()
	if foreign {
		if returnAddr, _ := h.ReturnAddr(); returnAddr != call.returnAddr || call.flags&leftByTail == 0 {
			return
		}
	}
	switch exit.Kind {
	case detour.Return:
		f.finish(h, key, slot, true)
	case detour.Again:
		call.flags |= looping
	default:
		call.flags |= leftByTail
		switch {
		case f.watchReturn(h, call.returnAddr):
		case exit.Kind == detour.Tail && f.watchCallee(h, h.Bias()+exit.Target):
			call.flags |= endsInCallee
		default:
			f.giveUp(call)
		}
	}
}

// finish ends a call and those that return with it, newest first.
func (f *function) finish(h Hit, key uint64, slot int, returned bool) {
	base := &f.table.calls[slot]
	if returned && base.flags&unfollowed != 0 {
		f.missed.Add(^uint64(0))
	}
	for n := int64(base.stacked); n >= 0; n-- {
		at := slot
		if n > 0 {
			if at = f.table.find(mix(key, uint64(n))); at < 0 {
				continue
			}
		}
		if returned {
			if f.hits.add(h.raw); f.Return != nil {
				f.Return(h, f.view(&f.table.calls[at]))
			}
		}
		f.end(at)
	}
}

// applied gives up the calls under way when the probe is disarmed, since their
// returns will pass unseen.
func (f *follower) applied() {
	if f.wanted() || f.active.Load() == 0 {
		return
	}
	old := f.number.Swap(followers.Add(1))
	for _, slot := range f.table.taken() {
		if f.table.calls[slot].owner.Load() == old {
			f.end(slot)
		}
	}
}
