package ftrace

import (
	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/ftrace/internal/recorder"
	"github.com/ktext/ktext/ftrace/tracefile"
	"github.com/ktext/ktext/internal/detour"
	"github.com/ktext/ktext/target"
)

// The bounds of a goroutine's stack are the first two words of runtime.g, where
// Go's linker and cgo also expect them.
const (
	goStackLow  = 0
	goStackHigh = 8
)

// actions is what a tracer's hooks do in each kind of function.
type actions struct {
	native, golang, goAssembly detour.Action
}

func (a actions) of(fn *target.Func) detour.Action {
	switch {
	case fn.Traits&target.GoAsm != 0:
		return a.goAssembly
	case fn.Traits&target.Go != 0:
		return a.golang
	}
	return a.native
}

func (tr *Tracer) newActions() actions {
	if !tr.engine.RunsActions() {
		return tr.handlers()
	}
	if tr.options.Mode == tracefile.Count {
		count := &detour.Count{}
		return actions{count, count, count}
	}
	g := tr.prober.ABI().GoG
	return actions{
		native:     &detour.Mark{Sink: tr.recorder},
		goAssembly: &detour.Record{Sink: tr.recorder},
		golang: &detour.Record{
			Sink: tr.recorder,
			Values: []detour.Value{
				recorder.GoG:         {Reg: g},
				recorder.GoStackLow:  {Reg: g, Loads: []int32{goStackLow}},
				recorder.GoStackHigh: {Reg: g, Loads: []int32{goStackHigh}},
			},
		},
	}
}

// handlers does in Go what a target cannot do by itself.
func (tr *Tracer) handlers() actions {
	abi, order := tr.prober.ABI(), tr.prober.Info().ByteOrder
	handler := func(g arch.Reg, isGo bool) detour.Action {
		return &detour.Handler{Pre: func(hit *detour.Hit) bool {
			thread := detour.ThreadID{PID: hit.Space.PID(), TID: hit.TID}
			event := detour.Event{Ticks: tr.now(), SP: hit.Regs[abi.SP], Tag: hit.Hook.Tag}
			var stack [16]byte
			switch {
			case !isGo:
				tr.recorder.Marks(thread, []detour.Event{event})
			case g != arch.NoReg && hit.Space.Read(hit.Regs[g], stack[:]) == nil:
				tr.recorder.Record(thread, event, []uint64{hit.Regs[g], order.Uint64(stack[goStackLow:]), order.Uint64(stack[goStackHigh:])})
			default:
				tr.recorder.Record(thread, event, nil)
			}
			return false
		}}
	}
	return actions{handler(arch.NoReg, false), handler(abi.GoG, true), handler(arch.NoReg, true)}
}
