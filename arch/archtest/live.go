package archtest

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ktext/ktext/arch"
)

// checkLive tries every change of state under every offer, at every alignment.
func (c *checker) checkLive(pl placed) {
	states := pl.states()
	for shift := uint64(0); shift < 8; shift += uint64(c.Backend.Info().Align) {
		s := pl.site.Moved(shift)
		for _, live := range []arch.Live{{AtomicStore: 8}, {AtomicStore: 4}, {AtomicStore: 1}, {AtomicStore: 8, Traps: true}, {AtomicStore: 1, Traps: true}} {
			for _, from := range states {
				for _, to := range states {
					what := fmt.Sprintf("%s: from %v to %v at %#x with %+v", pl.Name, from.Kind, to.Kind, s.Addr, live)
					c.checkSteps(what, s, from, to, live)
				}
			}
		}
	}
}

func (c *checker) checkSteps(what string, s arch.Site, fromState, toState arch.State, live arch.Live) {
	from, err1 := c.encode(s, fromState)
	to, err2 := c.encode(s, toState)
	if err1 != nil || err2 != nil {
		return // the form needs more alignment, or checkStates has reported it
	}
	start := s.Window().Start
	steps, err := c.Backend.Steps(nil, start, from, to, live)
	if err != nil {
		if !errors.Is(err, arch.ErrNeedsStop) {
			c.Addf("%s: Steps fails with %q; the only failure is arch.ErrNeedsStop", what, err.Error())
		}
		return
	}
	if s.Addr%8 == 0 && live == (arch.Live{AtomicStore: 8}) && fromState.Kind == arch.Off && allocates(func() { _, _ = c.Backend.Steps(steps[:0], start, from, to, live) }) {
		c.Addf("%s: Steps allocates although dst has room", what)
	}
	var phases [arch.Phases][]arch.Code
	for _, st := range steps {
		if st.Phase >= arch.Phases || st.Len > 8 || (arch.Code{Addr: start, Bytes: from}).At(st.Addr, int(st.Len)) == nil {
			c.Addf("%s: Steps gives %+v, which is outside the window or the phases", what, st)
			return
		}
		phases[st.Phase] = append(phases[st.Phase], atomicPieces(arch.Code{Addr: st.Addr, Bytes: st.Bytes[:st.Len]}, live)...)
	}
	// Within a phase, a core may see the writes in any order.
	for turn := range 2 * len(slices.Concat(phases[:]...)) {
		history := [][]byte{from}
		for _, writes := range phases {
			if len(writes) > 0 {
				first := turn / 2 % len(writes)
				writes = slices.Concat(writes[first:], writes[:first])
			}
			if turn%2 == 1 {
				slices.Reverse(writes)
			}
			for _, w := range writes {
				next := slices.Clone(history[len(history)-1])
				copy(next[w.Addr-start:], w.Bytes)
				history = append(history, next)
			}
		}
		if last := history[len(history)-1]; !bytes.Equal(last, to) {
			c.Addf("%s: the steps end with %s, not %s", what, c.show(start, last), c.show(start, to))
			return
		}
		if err := c.CheckHistory(s, live, from, to, history); err != nil {
			c.Addf("%s: unsafe live change: %w; reorder the writes, split them into phases, or fail with arch.ErrNeedsStop", what, err)
			return
		}
	}
	if len(steps) == 0 && !bytes.Equal(from, to) {
		c.Addf("%s: Steps gives no steps for a real change", what)
	}
}

// atomicPieces splits a write where the text might.
func atomicPieces(w arch.Code, live arch.Live) (pieces []arch.Code) {
	block := uint64(max(live.AtomicStore, 1))
	for len(w.Bytes) > 0 {
		n := min(block-w.Addr%block, uint64(len(w.Bytes)))
		pieces = append(pieces, arch.Code{Addr: w.Addr, Bytes: w.Bytes[:n]})
		w = arch.Code{Addr: w.Addr + n, Bytes: w.Bytes[n:]}
	}
	return pieces
}

// CheckHistory checks a live change of a site's window from one content to
// another. history has the window before the first write and after each.
//
// It follows threads that enter at any moment and pause for any time between
// instructions. Each must do what from does or what to does, nops apart.
func (p *Port) CheckHistory(s arch.Site, live arch.Live, from, to []byte, history [][]byte) error {
	m := model{Port: p, window: s.Window(), live: live, to: to}
	if m.entry = m.window.Start; m.window.Contains(s.Func) {
		m.entry = s.Func
	}
	was, will := m.whole(from), m.whole(to)
	data := m.entry - m.window.Start
	threads := map[thread]bool{{pc: m.entry}: true}
	for i, text := range history {
		if !bytes.Equal(text[:data], from[:data]) && !bytes.Equal(text[:data], to[:data]) {
			return fmt.Errorf("after write %d the pointer before the function is torn: [% x]", i, text[:data])
		}
		for _, t := range slices.SortedFunc(maps.Keys(threads), thread.compare) {
			for t.pc < m.window.End {
				if t = m.step(t, text); threads[t] {
					break
				}
				done := t.pc >= m.window.End
				if done && t.did != was && t.did != will || !strings.HasPrefix(was, t.did) && !strings.HasPrefix(will, t.did) {
					return fmt.Errorf("after write %d the window is %s, and a thread can do {%s}, which is neither the old {%s} nor the new {%s}",
						i, p.show(m.window.Start, text), t.did, was, will)
				}
				threads[t] = true
			}
		}
	}
	return nil
}

// thread is a place in a window, and what was done on the way there.
type thread struct {
	pc  uint64
	did string
}

func (t thread) compare(u thread) int {
	if t.pc != u.pc {
		return int(int64(t.pc - u.pc))
	}
	return strings.Compare(t.did, u.did)
}

// model runs threads through a window.
type model struct {
	*Port
	window arch.Range
	entry  uint64
	live   arch.Live
	to     []byte
}

// whole returns what a thread does in a window that does not change.
func (m *model) whole(text []byte) string {
	t := thread{pc: m.entry}
	for i := 0; t.pc < m.window.End && i < len(text); i++ {
		t = m.step(t, text)
	}
	return t.did
}

// step runs one instruction.
func (m *model) step(t thread, text []byte) thread {
	code := text[t.pc-m.window.Start:]
	prober, _ := m.Backend.(arch.Prober)
	if prober != nil && m.live.Traps && bytes.HasPrefix(code, prober.ABI().Trap) {
		code = m.to[t.pc-m.window.Start:]
	}
	asm, size := m.Backend.Disassemble(code, t.pc)
	in := arch.Insn{Addr: t.pc, Class: arch.Class{Len: uint8(min(max(size, 1), len(code)))}}
	if prober != nil {
		if decoded, ok := prober.Decode(code, t.pc); ok && decoded.Len > 0 && int(decoded.Len) <= len(code) {
			in = decoded
		}
	} else if strings.Contains(strings.ToLower(asm), "nop") {
		in.Traits = arch.Nop
	}
	switch code = code[:in.Len]; {
	case in.Is(arch.Nop) || m.Idle != nil && m.Idle(code):
		return thread{in.End(), t.did}
	case in.Flow == arch.Jump && !in.Is(arch.Conditional) && in.Target >= m.entry && in.Target <= m.window.End:
		return thread{in.Target, t.did}
	}
	t.did += fmt.Sprintf("+%d: %s [% x]; ", t.pc-m.window.Start, asm, code)
	if t.pc = in.End(); !in.FallsThrough() {
		t.pc = m.window.End
	}
	return t
}
