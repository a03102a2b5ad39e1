package ftrace

import (
	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/internal/detour"
	"github.com/ktext/ktext/target"
	"github.com/ktext/ktext/target/image"
)

// callees finds which function of an object a call or jump leads to, also by
// way of the PLT or the GOT.
type callees struct {
	prober arch.Prober
	all    []target.Func
	text   []arch.Code
	toc    uint64
	tables []slotTable
}

type slotTable struct {
	addr  uint64
	slots []uint64
}

func newCallees(o target.Object, prober arch.Prober) callees {
	c := callees{prober: prober, all: o.Funcs(), text: o.Text()}
	if file, ok := o.(*image.File); ok {
		c.toc = file.TOC()
		for _, name := range []string{".got", ".got.plt"} {
			if s := file.Section(name); s != nil {
				c.tables = append(c.tables, slotTable{s.Addr, file.Words(s.Range())})
			}
		}
	}
	return c
}

func (c *callees) decode(addr uint64) arch.Insn {
	in, _ := c.prober.Decode(target.BytesAt(c.text, addr), addr)
	return in
}

// destination returns the function that a call or jump enters, or -1. imported is
// set if it is for the loader to find that in another object.
func (c *callees) destination(in arch.Insn) (fn int, imported bool) {
	if in.Is(arch.Indirect) {
		return c.through(in.Ref)
	}
	if fn := c.entered(in.Target); fn >= 0 {
		return fn, false
	}
	for _, run := range c.text {
		if lead, ok := c.prober.Follow(run, in.Target, c.toc); ok && lead.Slot {
			fn, _ = c.through(lead.Addr)
			return fn, fn < 0
		} else if ok {
			return c.entered(lead.Addr), false
		}
	}
	return -1, false
}

func (c *callees) through(slot uint64) (fn int, imported bool) {
	for _, t := range c.tables {
		if i := (slot - t.addr) / 8; i < uint64(len(t.slots)) {
			fn = c.entered(t.slots[i])
			return fn, fn < 0
		}
	}
	return -1, false
}

func (c *callees) entered(addr uint64) int {
	fn := target.FuncAt(c.all, addr)
	if fn >= 0 && (addr == c.all[fn].Start || addr == c.all[fn].Start+uint64(c.all[fn].Local)) {
		return fn
	}
	return -1
}

// eachCall visits the callee of every wanted call, and the first instruction
// after it that can take a hook.
func (c *callees) eachCall(e *detour.Engine, o target.Object, wanted func(caller, callee int) bool, visit func(callee int, next uint64)) {
	var calls []arch.Insn
	for caller := range c.all {
		calls = e.Calls(calls[:0], o, caller)
		for _, call := range calls {
			callee, _ := c.destination(call)
			if callee < 0 || !wanted(caller, callee) {
				continue
			}
			next := c.decode(call.End())
			if next.Is(arch.Pinned) {
				next = c.decode(next.End())
			}
			if call.Flow == arch.Call && c.all[caller].Contains(next.Addr) {
				visit(callee, next.Addr)
			}
		}
	}
}
