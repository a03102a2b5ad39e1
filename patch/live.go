package patch

import (
	"fmt"
	"slices"

	"github.com/ktext/ktext/arch"
)

// planSteps asks the backend how to make each change while threads run.
func (c *commit) planSteps(offer arch.Live) (err error) {
	steps, b, data, phases := c.steps[:0], c.p.backend, c.data, uint(0)
	for _, e := range c.sites {
		n, both := len(steps), data[e.off:][:2*e.n]
		from, to := both[:e.n:e.n], both[e.n:]
		if same(from, to) {
			continue
		}
		if steps, err = b.Steps(steps, e.addr, from, to, offer); err != nil {
			return fmt.Errorf("text at %#x, from %s to %s: %w", e.addr, Disassemble(b, e.addr, from), Disassemble(b, e.addr, to), err)
		}
		for i := n; i < len(steps); i++ {
			s := &steps[i]
			if off := s.Addr - e.addr; off >= uint64(e.n) || off+uint64(s.Len) > uint64(e.n) || s.Len > 8 || s.Phase >= arch.Phases {
				return fmt.Errorf("the %s backend's steps stray from the change at %#x", b.Info().Name, e.addr)
			}
			phases |= 1 << (s.Phase % arch.Phases)
		}
	}
	c.steps, c.phases = steps, phases
	return nil
}

// takeSteps changes a running text. The whole batch shares each phase's Sync.
func (c *commit) takeSteps() *mishap {
	for phase := range uint8(arch.Phases) {
		if c.phases&(1<<phase) == 0 {
			continue
		}
		if i, err := c.takePhase(phase); err != nil {
			return c.retreat(phase, i, err)
		}
		if err := c.sync(); err != nil {
			return c.retreat(phase, len(c.steps)-1, err)
		}
	}
	return nil
}

// takePhase returns the index of the step that failed, if one did.
func (c *commit) takePhase(phase uint8) (int, error) {
	if seg, ok := c.p.text.(*Segment); ok {
		return 0, seg.storePhase(c.steps, phase)
	}
	for i := range c.steps {
		if s := &c.steps[i]; s.Phase == phase {
			if err := c.p.text.Write(s.Addr, s.Bytes[:s.Len]); err != nil {
				return i, err
			}
		}
	}
	return 0, nil
}

// retreat takes back the steps up to and including c.steps[last] of a phase.
func (c *commit) retreat(phase uint8, last int, cause error) *mishap {
	// Replay the steps on our copy of the text, to learn what each overwrote.
	text := make([]arch.Code, len(c.sites))
	for i, e := range c.sites {
		text[i] = arch.Code{Addr: e.addr, Bytes: slices.Clone(c.before(e))}
	}
	var undo [arch.Phases][]arch.Code
	for ph := range phase + 1 {
		site := 0
		for i, s := range c.steps {
			for text[site].End() <= s.Addr {
				site++
			}
			if s.Phase == ph && (ph < phase || i <= last) {
				mem := text[site].At(s.Addr, int(s.Len))
				undo[ph] = append(undo[ph], arch.Code{Addr: s.Addr, Bytes: slices.Clone(mem)})
				copy(mem, s.Bytes[:])
			}
		}
	}
	m := &mishap{addr: c.steps[last].Addr, err: cause, exposed: true}
	// A phase may be undone only once all the later ones have been.
	for ph := int(phase); ph >= 0 && m.undo == nil; ph-- {
		slices.Reverse(undo[ph])
		m.undo = c.putBack(undo[ph])
	}
	return m
}
