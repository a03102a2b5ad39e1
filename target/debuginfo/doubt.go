package debuginfo

import (
	"errors"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/internal/flow"
	"github.com/ktext/ktext/target"
)

var (
	errLoops     = errors.New("it starts with a loop, so a probe would fire at each turn")
	errJoined    = errors.New("it starts where paths meet, so a probe might fire without a call")
	errScattered = errors.New("it may have several ways in, and the compiler has not marked them")
)

// code is the instructions of a function, up to the first that is unknown.
type code struct {
	fn    *target.Func
	insns []arch.Insn
	// jumps is those of them that are direct jumps.
	jumps []arch.Insn
}

func (d *dwarfSource) codeOf(fn *target.Func) *code {
	if c := d.recent.Load(); c != nil && c.fn.Range == fn.Range {
		return c
	}
	c, prober := &code{fn: fn}, d.info.file.Backend().(arch.Prober)
	text := arch.Code{Addr: fn.Start, Bytes: target.BytesAt(d.info.file.Text(), fn.Start)}
	for addr := fn.Start; addr < fn.End; {
		in, ok := prober.Decode(text.From(addr), addr)
		if !ok {
			break
		}
		if c.insns, addr = append(c.insns, in), in.End(); in.Flow == arch.Jump && !in.Is(arch.Indirect) {
			c.jumps = append(c.jumps, in)
		}
	}
	d.recent.Store(c)
	return c
}

// doubt looks for a reason why pc does not run just once for each call of a copy.
// A marked entry is right, unless it shares its address with a label after it.
// Any other is merely the first instruction that came from the function.
func (c *code) doubt(in *inlining, pc uint64, marked bool) error {
	if !marked && len(in.parts) > 1 {
		return errScattered
	}
	for _, jump := range c.jumps {
		switch inside := in.has(jump.Addr); {
		case jump.Target == pc && inside && c.fallsInto(pc):
			return errLoops
		case jump.Target == pc && !in.has(pc) && c.fallsInto(pc):
			return errJoined
		case jump.Target != pc && !inside && !marked && in.has(jump.Target):
			return errScattered
		}
	}
	return nil
}

// fallsInto reports whether addr may be reached other than by a jump.
func (c *code) fallsInto(addr uint64) bool {
	i, _ := flow.Index(c.insns, addr)
	for i > 0 && c.insns[i-1].Is(arch.Filler) {
		i--
	}
	return i == 0 || c.insns[i-1].FallsThrough()
}
