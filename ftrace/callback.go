package ftrace

import (
	"sync"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/internal/detour"
	"github.com/ktext/ktext/target"
)

// Call is a thread at the start of a function. It is valid until the callback
// returns, and the thread waits for that.
type Call struct {
	Function, Module string
	// Addr is the start of the function, where it is loaded.
	Addr uint64
	// Regs is the thread's registers, as the backend's [arch.ABI] numbers them.
	// Changes take effect with the flag [Regs], and to PC and SP with [IPModify].
	Regs  *arch.Regs
	Space target.Space
	// TID is the thread, or in a kernel the CPU.
	TID int

	live *live
	args []arch.Reg
	// copied is Regs where changes must not take effect.
	copied arch.Regs
}

// Arg returns an integer argument, counting from 0. One that is not passed in a
// register reads as zero.
func (c *Call) Arg(n int) uint64 {
	if n < 0 || n >= len(c.args) {
		return 0
	}
	return c.Regs[c.args[n]]
}

// ReturnAddr returns where the call will return to: Linux's parent_ip.
func (c *Call) ReturnAddr() (uint64, error) {
	abi := c.live.abi
	if abi.Link != arch.NoReg {
		return c.Regs[abi.Link], nil
	}
	var word [8]byte
	err := c.Space.Read(c.Regs[abi.SP], word[:])
	return c.live.prober.Info().ByteOrder.Uint64(word[:]), err
}

// planCallbacks makes the hooks of a user.
func (l *live) planCallbacks(m *Module, u *user) error {
	o, abi := m.loaded.Object, l.abi
	count := 0
	for _, on := range u.on {
		if on {
			count++
		}
	}
	funcs, entries := make([]*target.Func, 0, count), make([]detour.Hook, count)
	u.hooks = make([]*detour.Hook, 0, count)
	var loops sync.Map // of threads that are on their way back to an entry
	type loop struct {
		tid int
		tag uint32
		sp  uint64
	}
	again := &detour.Handler{Pre: func(hit *detour.Hit) bool {
		loops.Store(loop{hit.TID, hit.Hook.Tag, hit.Regs[abi.SP]}, nil)
		return false
	}}
	enter := &detour.Handler{Pre: func(hit *detour.Hit) bool { return l.call(&u.ops, hit, funcs[hit.Hook.Tag], m.name) }}
	enterOrLoop := &detour.Handler{Pre: func(hit *detour.Hit) bool {
		_, looped := loops.LoadAndDelete(loop{hit.TID, hit.Hook.Tag, hit.Regs[abi.SP]})
		return !looped && enter.Pre(hit)
	}}
	var flags detour.Flags
	if u.optional {
		flags = detour.Optional
	}
	if u.ops.Flags&IPModify != 0 {
		flags |= detour.Last // so that the others see the calls that it diverts
	}
	for i, r := range m.records {
		if !u.on[i] {
			continue
		}
		entry := &entries[len(funcs)]
		*entry = detour.Hook{Object: o, Addr: r.site.Addr, Action: enter, Tag: uint32(len(funcs)), Flags: flags}
		if r.site.Form == nil || r.site.Form.Late {
			shape, err := l.engine.Shape(o, target.FuncAt(o.Funcs(), r.fn.Start))
			if err != nil && u.optional {
				continue
			} else if err != nil {
				return cannotTrace(r.fn.Name, err)
			}
			entry.Addr = shape.Entry
			for _, exit := range shape.Exits {
				if exit.Kind == detour.Again {
					entry.Action = enterOrLoop
					u.hooks = append(u.hooks, &detour.Hook{Object: o, Addr: exit.Addr, Action: again, Tag: entry.Tag, Flags: flags | exitFlags(exit)})
				}
			}
		}
		funcs, u.hooks = append(funcs, r.fn), append(u.hooks, entry)
	}
	return nil
}

// calls holds spare ones, since a Call escapes to its callback.
var calls = sync.Pool{New: func() any { return new(Call) }}

// call runs a callback, and reports whether it has sent the thread elsewhere.
func (l *live) call(ops *Ops, hit *detour.Hit, fn *target.Func, module string) bool {
	abi, c := l.abi, calls.Get().(*Call)
	c.Function, c.Module, c.Addr, c.Regs, c.Space, c.TID = fn.Name, module, fn.Start+hit.Bias, hit.Regs, hit.Space, hit.TID
	if c.live, c.args = l, abi.Args; fn.Traits&target.Go != 0 {
		c.args = abi.GoArgs
	}
	if ops.Flags == 0 {
		copy(c.copied[:], hit.Regs[:len(abi.Regs)])
		c.Regs = &c.copied
	}
	pc := hit.Regs[abi.PC]
	ops.Func(c)
	calls.Put(c)
	return ops.Flags&IPModify != 0 && hit.Regs[abi.PC] != pc
}
