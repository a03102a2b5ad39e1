package archtest

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/bits"
	"runtime"
	"slices"

	"github.com/ktext/ktext/arch"
)

// placed is a sample at an address, with its site found.
type placed struct {
	Sample
	text arch.Code
	site arch.Site
}

// place puts a copy of the sample at base, and finds its site.
func (p *Port) place(sample Sample, base uint64) (placed, error) {
	text := arch.Code{Addr: base, Bytes: slices.Clone(sample.Code)}
	s, st, ok := p.Backend.Recognize(text, sample.Query(base))
	var fault string
	switch {
	case !ok:
		fault = "finds no site"
	case s.Form == nil || s.Form.Size <= 0 || s.Form.Size > arch.MaxWindow || s.Form.Before < 0 || s.Form.Before >= s.Form.Size:
		fault = fmt.Sprintf("gives the form %+v; Before must be less than Size, and Size at most MaxWindow", s.Form)
	case s.Addr != base+uint64(sample.Site):
		fault = fmt.Sprintf("puts the site at offset %d, not %d", int64(s.Addr-base), sample.Site)
	case s.Func != 0 && s.Func != base+uint64(sample.Func):
		fault = fmt.Sprintf("puts the function at offset %d, not %d", int64(s.Func-base), sample.Func)
	case text.At(s.Window().Start, s.Form.Size) == nil:
		fault = "gives a window that is not within the function"
	case st.Kind == arch.Calling:
		fault = "reports a site as compiled to be calling"
	case !bytes.Equal(text.Bytes, sample.Code):
		fault = "changes the text"
	default:
		return placed{sample, text, s}, nil
	}
	return placed{}, fmt.Errorf("%s: Recognize %s, in %s", sample.Name, fault, p.show(base, sample.Code))
}

func (pl placed) window() []byte { return pl.text.At(pl.site.Window().Start, pl.site.Form.Size) }

// states returns a site's states, with targets that any branch reaches.
func (pl placed) states() []arch.State {
	const ops1, ops2 = 0x1122_3344_5566_7788, 0x8877_6655_4433_2210
	base := pl.text.Addr
	return []arch.State{
		{Kind: arch.Compiled},
		{Kind: arch.Off, Ops: ops1},
		{Kind: arch.Calling, Target: base + 0x12340, Ops: ops2},
		{Kind: arch.Calling, Target: base - 0x45670, Ops: ops1},
	}
}

func calling(target uint64) arch.State { return arch.State{Kind: arch.Calling, Target: target} }

func (p *Port) encode(s arch.Site, st arch.State) ([]byte, error) {
	window := make([]byte, s.Form.Size)
	return window, p.Backend.Encode(window, s, st)
}

// branch returns where a calling site goes, by the most independent means.
func (p *Port) branch(text arch.Code, s arch.Site, q arch.Query) (uint64, bool) {
	if p.Branch != nil {
		return p.Branch(text, s.Addr)
	}
	q.IsProfiler = func(uint64) bool { return false }
	_, st, ok := p.Backend.Recognize(text, q)
	return st.Target, ok && st.Kind == arch.Calling
}

func (c *checker) checkSample(sample Sample, base uint64) {
	pl, err := c.place(sample, base)
	if err != nil {
		c.Add("place "+sample.Name, err)
		return
	}
	for _, check := range []func(placed){c.checkStates, c.checkReach, c.checkStub, c.checkWrapper, c.checkLive, c.checkPatcher} {
		c.Guard(sample.Name, func() { check(pl) })
		copy(pl.text.Bytes, sample.Code)
	}
}

// checkStates takes the site to each state and recognises it there.
func (c *checker) checkStates(pl placed) {
	s, start, original := pl.site, pl.site.Window().Start, slices.Clone(pl.window())
	for _, st := range pl.states() {
		window, err := c.encode(s, st)
		if err != nil {
			c.Addf("%s: Encode fails for the %v state: %w", pl.Name, st.Kind, err)
			continue
		}
		copy(pl.window(), bytes.Repeat([]byte{0xff}, len(window)))
		if err := c.Backend.Encode(pl.window(), s, st); err != nil || !bytes.Equal(pl.window(), window) {
			c.Addf("%s: Encode of the %v state depends on what dst held; fill the whole window", pl.Name, st.Kind)
			continue
		}
		if allocates(func() { _ = c.Backend.Encode(window, s, st) }) {
			c.Addf("%s: Encode allocates, which a batch would pay for at every site", pl.Name)
		}
		if st.Kind == arch.Compiled {
			if !bytes.Equal(window, original) {
				c.Addf("%s: Encode gives %s for the compiled state, but the compiler left %s%s",
					pl.Name, c.show(start, window), c.show(start, original), orderHint(window, original))
			}
			continue
		}
		again, got, ok := c.Backend.Recognize(pl.text, pl.Query(pl.text.Addr))
		if !ok || again.Addr != s.Addr || got.Kind != st.Kind || got.Target != st.Target {
			c.Addf("%s: no round trip: Encode gives %s for %v %#x, which Recognize takes for %v %#x at %#x (found: %t)",
				pl.Name, c.show(start, window), st.Kind, st.Target, got.Kind, got.Target, again.Addr, ok)
		} else if same, err := c.encode(again, got); err != nil || again.Form.Size == s.Form.Size && !bytes.Equal(same, window) {
			c.Addf("%s: no round trip: Recognize of %s gives a form or Ops that encodes as %s",
				pl.Name, c.show(start, window), c.show(start, same))
		}
		if c.Branch != nil && st.Kind == arch.Off {
			if to, ok := c.Branch(pl.text, s.Addr); ok && to-s.Addr > arch.MaxWindow {
				c.Addf("%s: the off state, %s, still branches to %#x", pl.Name, c.show(start, window), to)
			}
		}
	}
}

// orderHint points out the likeliest reason for wrong bytes.
func orderHint(got, want []byte) string {
	for i := 0; i+4 <= len(got); i++ {
		word := slices.Clone(got[i : i+4])
		if slices.Reverse(word); bytes.Equal(word, want[i:i+4]) && !bytes.Equal(word, got[i:i+4]) {
			return "; the byte order is wrong"
		}
	}
	return ""
}

// allocates reports whether f always does. Unlike testing.AllocsPerRun it works
// beside other goroutines, whose allocations it takes for noise.
func allocates(f func()) bool {
	const runs = 64
	var before, after runtime.MemStats
	for range 20 {
		runtime.ReadMemStats(&before)
		for range runs {
			f()
		}
		if runtime.ReadMemStats(&after); after.Mallocs-before.Mallocs < runs {
			return false
		}
		runtime.Gosched()
	}
	return true
}

// checkReach finds the edges of the call's reach, and decodes the calls there.
func (c *checker) checkReach(pl placed) {
	s, align := pl.site, int64(c.Backend.Info().Align)
	q := pl.Query(pl.text.Addr)
	reaches := func(d int64) bool {
		target := s.Addr + uint64(d)
		err := c.Backend.Encode(pl.window(), s, calling(target))
		c.checkCallWord(pl, target, err == nil)
		if err != nil {
			if !errors.Is(err, arch.ErrReach) {
				c.Addf("%s: Encode of a call to site%+#x fails with %q; wrap arch.ErrReach, or no stub is tried", pl.Name, d, err.Error())
			}
			return false
		}
		if got, ok := c.branch(pl.text, s, q); !ok || got != target {
			advice := "check the displacement's base, scale and byte order"
			if d >= 1<<16 || d < -1<<16 {
				advice = "if nearer calls work, the reach is overstated: fail with arch.ErrReach"
			}
			c.Addf("%s: a call to site%+#x is encoded as %s, which goes to site%+#x (a branch: %t); %s",
				pl.Name, d, c.show(s.Window().Start, pl.window()), int64(got-s.Addr), ok, advice)
		}
		return true
	}
	const least = 256
	edge := func(sign int64) int64 {
		in := int64(least)
		for in < math.MaxInt64/4 && reaches(sign*in*2) {
			in *= 2
		}
		for step := in / 2; step >= align; step /= 2 {
			if reaches(sign * (in + step)) {
				in += step
			}
		}
		return in
	}
	if !reaches(least) || !reaches(-least) {
		c.Addf("%s: Encode refuses a call only %d bytes away", pl.Name, least)
		return
	}
	back, ahead := edge(-1), edge(1)
	span := uint64(back + ahead + align)
	if short := uint64(1)<<bits.Len64(span-1) - span; short != 0 && short <= 16 {
		c.Addf("%s: the reach, site-%#x to site+%#x, is understated by %d bytes; check the comparison at each edge", pl.Name, back, ahead, short)
	}
	for off := int64(1); off < align; off++ {
		if _, err := c.encode(s, calling(s.Addr+least+uint64(off))); !errors.Is(err, arch.ErrAlign) {
			c.Addf("%s: Encode of a call to a misaligned address gives the error %v; it must be arch.ErrAlign", pl.Name, err)
		}
	}
}

// checkCallWord compares a Sweeper's short cut with what Encode has just done.
func (c *checker) checkCallWord(pl placed, target uint64, encoded bool) {
	sweeper, ok := c.Backend.(arch.Sweeper)
	if !ok || sweeper.CallWord(pl.site.Form) == nil {
		return
	}
	var want [8]byte
	copy(want[:], pl.window())
	word, ok := sweeper.CallWord(pl.site.Form)(pl.site.Addr, target)
	if ok != encoded || ok && (word != binary.LittleEndian.Uint64(want[:]) || pl.site.Form.Size > 8) {
		c.Addf("%s: CallWord gives %#x, %t for a call to %#x, but Encode gives [% x], %t", pl.Name, word, ok, target, pl.window(), encoded)
	}
}

// appended calls an Append method with and without bytes in dst.
func (c *checker) appended(what string, add func(dst []byte) ([]byte, error)) ([]byte, error) {
	code, err := add(nil)
	if err != nil {
		return nil, err
	}
	prefix := []byte("kept bytes..")
	if longer, err := add(slices.Clone(prefix)); err != nil || !bytes.Equal(longer, append(prefix, code...)) {
		c.Addf("%s: the result depends on dst; keep its bytes, and take at to be the address of the first added byte", what)
	}
	return code, nil
}

// tocFor returns a TOC pointer for code at base, or zero if the ABI has none.
func (p *Port) tocFor(base uint64) uint64 {
	if bias := p.Backend.Info().TOCBias; bias != 0 {
		return base + 0x10000 + bias
	}
	return 0
}

func (c *checker) checkStub(pl placed) {
	base := pl.text.Addr
	toc := c.tocFor(base)
	for _, target := range []uint64{base + 0x4000, base + 1<<33, 0x40_1000, 0xc008_0000_dead_bee0, 0x7fff_8000_fff0} {
		at, to := base+0x1008, arch.Callee{Addr: target, TOC: c.tocFor(target)}
		code, err := c.appended("AppendStub", func(dst []byte) ([]byte, error) {
			return c.Backend.AppendStub(dst, at, pl.site, toc, to)
		})
		if err != nil {
			c.Addf("%s: AppendStub fails for %#x: %w", pl.Name, target, err)
			continue
		}
		stub := arch.Code{Addr: at, Bytes: code}
		if lead, ok := c.Backend.Follow(stub, at, toc); !ok || lead.Slot || lead.Addr != target || lead.Size != len(code) {
			c.Addf("%s: AppendStub gives %d bytes that should lead to %#x, %s, but Follow says %#x in %d bytes (found: %t, slot: %t)",
				pl.Name, len(code), target, c.show(at, code), lead.Addr, lead.Size, ok, lead.Slot)
		}
		for n := range code {
			if lead, ok := c.Backend.Follow(arch.Code{Addr: at, Bytes: code[:n:n]}, at, toc); ok && lead.Size > n {
				c.Addf("%s: Follow finds a stub of %d bytes in a text of %d", pl.Name, lead.Size, n)
			}
		}
	}
	if _, ok := c.Backend.Follow(arch.Code{Addr: base, Bytes: make([]byte, 64)}, base, toc); ok {
		c.Addf("Follow takes zeros for a stub")
	}
}

func (c *checker) checkWrapper(pl placed) {
	w, ok := c.Backend.(arch.Wrapper)
	if !ok {
		return
	}
	base := pl.text.Addr
	toc := c.tocFor(base)
	_, err := c.appended("AppendWrapper", func(dst []byte) ([]byte, error) {
		return w.AppendWrapper(dst, base+0x1000, pl.site.Form, toc, arch.Callee{Addr: base + 0x4000, TOC: toc})
	})
	if err != nil && !errors.Is(err, errors.ErrUnsupported) {
		c.Addf("%s: AppendWrapper fails: %w", pl.Name, err)
	}
}

// checkDamaged feeds the backend every truncation of a sample, and sites that
// are not its own.
func (c *checker) checkDamaged(sample Sample) {
	for n := range len(sample.Code) {
		for _, text := range []arch.Code{{Addr: userBase, Bytes: sample.Code[:n:n]}, {Addr: userBase + uint64(n), Bytes: sample.Code[n:]}} {
			full := sample.Query(userBase)
			for _, q := range []arch.Query{full, {Entry: full.Entry}, {Func: full.Func, IsProfiler: full.IsProfiler}, {Entry: ^uint64(0)}} {
				if s, _, ok := c.Backend.Recognize(text, q); ok && text.At(s.Window().Start, s.Form.Size) == nil {
					c.Addf("%s: Recognize finds a site whose window is not all in the text", sample.Name)
				}
			}
			c.Backend.Follow(text, userBase, 0)
			if len(text.Bytes) == 0 {
				continue
			}
			if asm, size := c.Backend.Disassemble(text.Bytes, text.Addr); asm == "" || size < 1 {
				c.Addf("Disassemble of [% x] gives %q and size %d; give some text and at least 1", text.Bytes, asm, size)
			}
			_, _ = c.Backend.Steps(nil, text.Addr, text.Bytes, make([]byte, len(text.Bytes)), arch.Live{AtomicStore: 8})
		}
	}
	if c.Backend.Encode(make([]byte, 4), arch.Site{Addr: userBase, Form: &arch.Form{Name: "foreign", Size: 4}}, calling(userBase)) == nil {
		c.Addf("Encode accepts a form that is not the backend's; tell forms apart by pointer")
	}
}
