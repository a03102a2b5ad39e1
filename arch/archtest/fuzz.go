package archtest

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/patch"
)

// maxFuzzCode is how much of an input's code is used. Sites are far smaller.
const maxFuzzCode = 1024

// SiteInput is one input of the site harness. Every value is valid.
type SiteInput struct {
	Code []byte
	Addr uint64
	// Func, Entry and Profiler are offsets from Addr, as in a [Sample].
	Func, Entry, Profiler int16
	Module                bool
	// First and Second are the distances from Addr of the two callees.
	First, Second int64
}

// SiteSeeds returns inputs made of the port's samples.
func (p *Port) SiteSeeds() (seeds []SiteInput) {
	for _, s := range p.Samples {
		in := SiteInput{s.Code, userBase, int16(s.Func), int16(s.Entry), int16(s.Profiler), s.Module, 0x4000, -0x8000}
		seeds = append(seeds, in)
		in.Addr, in.Second = kernelBase, 1<<35
		seeds = append(seeds, in)
	}
	return seeds
}

// FuzzSites is a fuzz target for [Port.CheckSite].
func FuzzSites(f *testing.F, p Port) {
	for _, s := range p.SiteSeeds() {
		f.Add(s.Code, s.Addr, s.Func, s.Entry, s.Profiler, s.Module, s.First, s.Second)
	}
	f.Fuzz(func(t *testing.T, code []byte, addr uint64, fn, entry, profiler int16, module bool, first, second int64) {
		if err := p.CheckSite(SiteInput{code, addr, fn, entry, profiler, module, first, second}); err != nil {
			t.Fatal(err)
		}
	})
}

// module describes mem, which has room for stubs from room on.
func (p *Port) module(mem patch.Bytes, room uint64) *patch.Module {
	end := arch.Code(mem).End()
	return &patch.Module{Name: "sample", Range: arch.Range{Start: mem.Addr, End: end}, TOC: p.tocFor(mem.Addr), Room: []arch.Range{{Start: room, End: end}}}
}

// CheckSite looks for a site in arbitrary code, and takes it through InitNop,
// MakeCall, ModifyCall and MakeNop. A failure must change nothing. A success
// must change only the site's window and the room for stubs, and leave a call
// that reaches its target.
func (p *Port) CheckSite(in SiteInput) error {
	const roomSize = 256
	code := in.Code[:min(len(in.Code), maxFuzzCode)]
	size := len(code) + roomSize
	if in.Addr+uint64(size) < in.Addr {
		in.Addr -= uint64(size)
	}
	buf := make([]byte, 2*size)
	mem, before := arch.Code{Addr: in.Addr, Bytes: buf[:size:size]}, buf[size:]
	copy(mem.Bytes, code)
	q := Sample{Code: code, Func: int(in.Func), Entry: int(in.Entry), Profiler: int(in.Profiler), Module: in.Module}.Query(in.Addr)
	text := arch.Code{Addr: in.Addr, Bytes: mem.Bytes[:len(code):len(code)]}
	s, st, ok := p.Backend.Recognize(text, q)
	if !ok {
		return nil
	}
	start := s.Window().Start
	window := text.At(start, s.Form.Size)
	if window == nil {
		return fmt.Errorf("the site that Recognize finds at %#x is not all in the text", s.Addr)
	}

	patcher := patch.New(patch.Bytes(mem), p.Backend)
	mod := p.module(patch.Bytes(mem), text.End())
	if err := patcher.AddModule(mod); err != nil {
		return err
	}
	// try makes a change that is sure to find what it expects.
	try := func(name string, to arch.State, change func() error) (bool, error) {
		copy(before, mem.Bytes)
		err := change()
		was, off := before[start-in.Addr:][:len(window)], start-in.Addr
		var fault string
		switch {
		case err != nil && !bytes.Equal(before, mem.Bytes):
			fault = fmt.Sprintf("fails (%v), yet changes the text", err)
		case errors.Is(err, arch.ErrReach) || errors.Is(err, arch.ErrAlign):
			return false, nil
		case err != nil:
			fault = fmt.Sprintf("fails: %v", err)
		case !bytes.Equal(before[:off], text.Bytes[:off]) || !bytes.Equal(before[off+uint64(len(window)):len(code)], text.Bytes[off+uint64(len(window)):]):
			fault = "changes bytes outside the window"
		case to.Kind == arch.Calling && !p.reaches(mem, s, q, mod, to.Target):
			fault = fmt.Sprintf("leaves a call that does not reach %#x", to.Target)
		default:
			return true, nil
		}
		return false, fmt.Errorf("%s of the %s site at %#x %s; it was %s and is %s", name, s.Form.Name, s.Addr, fault, p.show(start, was), p.show(start, window))
	}

	off := arch.State{Kind: arch.Off}
	if st.Kind == arch.Compiled {
		ok, err := try("InitNop", off, func() error { return patcher.InitNop(mod, s) })
		if !ok {
			return err
		}
	} else if ok, err := try("Set", off, func() error { return patcher.Set(s, st, off) }); !ok {
		return err
	}
	first, second := in.Addr+uint64(in.First), in.Addr+uint64(in.Second)
	if ok, err := try("MakeCall", calling(first), func() error { return patcher.MakeCall(s, first) }); !ok {
		return err
	}
	ok, err := try("ModifyCall", calling(second), func() error { return patcher.ModifyCall(s, first, second) })
	if err != nil {
		return err
	} else if !ok {
		second = first
	}
	if ok, err = try("MakeNop", off, func() error { return patcher.MakeNop(mod, s, second) }); !ok && err == nil {
		err = fmt.Errorf("the %s site at %#x cannot be turned off again", s.Form.Name, s.Addr)
	}
	return err
}

// reaches follows a site's call, through a stub in the module's room if need be.
func (p *Port) reaches(mem arch.Code, s arch.Site, q arch.Query, mod *patch.Module, target uint64) bool {
	to, ok := p.branch(mem, s, q)
	if !ok || to == target {
		return ok
	}
	if local := p.Backend.Info().LocalEntry; local != nil && to == target+uint64(local(0, mem.From(target))) {
		return true
	}
	lead, ok := p.Backend.Follow(mem, to, mod.TOC)
	return ok && mod.Room[0].Contains(to) && !lead.Slot && lead.Addr == target
}

// FuzzMoves is a fuzz target for relocation, for a backend that is an
// [arch.Prober]: a moved instruction must keep its operation and its targets.
func FuzzMoves(f *testing.F, p Port) {
	b, ok := p.Backend.(arch.Prober)
	if !ok {
		f.Fatal("FuzzMoves needs a backend that is an arch.Prober")
	}
	for _, insn := range p.Insns {
		f.Add(insn, uint64(userBase), int64(0x3000))
		f.Add(insn, uint64(kernelBase), int64(-1<<28))
	}
	f.Fuzz(func(t *testing.T, code []byte, addr uint64, distance int64) {
		mask := uint64(b.Info().Align - 1)
		if err := p.checkMove(b, arch.Code{Addr: addr &^ mask, Bytes: code}, (addr+uint64(distance))&^mask); err != nil {
			t.Fatal(err)
		}
	})
}

// FuzzBatches is a fuzz target for [Port.CheckBatches].
func FuzzBatches(f *testing.F, p Port) {
	for i := range uint64(16) {
		var script []byte
		for j := range uint64(12) {
			script = binary.LittleEndian.AppendUint64(script, (i*12+j+1)*0x9e37_79b9_7f4a_7c15)
		}
		f.Add(script)
	}
	f.Fuzz(func(t *testing.T, script []byte) {
		if err := p.CheckBatches(script); err != nil {
			t.Fatal(err)
		}
	})
}

// CheckBatches reads a script, in which any bytes mean something, as batches of
// changes to the port's samples and faults to inject. It compares the text
// after each with a model in which a batch happens whole or not at all.
func (p *Port) CheckBatches(script []byte) error {
	w, err := p.newWorld()
	if err != nil {
		return err
	}
	w.script = slices.Clone(script[:min(len(script), maxFuzzCode)])
	for n := 1; len(w.script) > 0; n++ {
		if err := w.batch(); err != nil {
			return fmt.Errorf("batch %d: %w", n, err)
		}
	}
	return nil
}
