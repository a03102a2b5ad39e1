// Package archtest tests backends, as testing/fstest tests file systems.
//
// Describe the backend in a [Port], and then:
//
//	func TestConformance(t *testing.T) { archtest.Test(t, port) }
//	func FuzzSites(f *testing.F)       { archtest.FuzzSites(f, port) }
//
// Nothing here runs machine code, so it works on any host. Package exectest
// takes the same Port, and does run it.
package archtest

import (
	"errors"
	"fmt"
	"testing"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/arch/archtest/internal/report"
	"github.com/ktext/ktext/patch"
)

// Port is a backend, and what its tests must be told by someone else. Only
// Backend and Samples are required; each other field makes the tests sharper.
type Port struct {
	Backend arch.Backend
	// Samples has a function for each form of site.
	Samples []Sample
	// Insns are instructions to decode and move, such as one of each kind that
	// depends on its address. What they branch to or access is within 1 KiB.
	Insns [][]byte

	// Branch returns where the direct call or jump at addr goes, by a decoder
	// that is not the backend's, such as x/arch. text has the site's whole
	// window. Without it the backend is only checked against itself.
	Branch func(text arch.Code, addr uint64) (target uint64, ok bool)
	// Idle reports whether an instruction does no harm at a site, though it is
	// not a nop. Only such instructions may appear during a live change.
	Idle func(insn []byte) bool

	// The rest is for exectest, and names registers.

	// Flags gives, for each register of flags, the bits that may take any value.
	Flags map[string]uint64
	// Volatile lists the registers that a C function may change, other than
	// its arguments, result, link and flags. Live lists those among them that
	// may yet hold something on entry, such as a static chain.
	Volatile, Live []string
	// Vectors lists the registers of floating-point arguments, as an emulator's
	// GDB stub calls them. Those that the stub lacks are ignored.
	Vectors []string
}

// Sample is a function with one site, as a compiler leaves it. It uses no
// memory but its stack, calls nothing but the profiler, and returns. All other
// fields are offsets from the start of Code.
type Sample struct {
	Name string
	Code []byte
	// Func is the function's start, and Entry is what a site table would hold.
	Func, Entry int
	// Site is the instruction that becomes the call.
	Site int
	// Profiler is what the site calls, or calls through, or zero if it is nops.
	Profiler int
	// Module is set if it is part of a Linux module.
	Module bool
}

// Query returns the way to find the site when Code is at addr.
func (s Sample) Query(addr uint64) arch.Query {
	return arch.Query{
		Entry:      addr + uint64(s.Entry),
		Func:       arch.Range{Start: addr + uint64(s.Func), End: addr + uint64(len(s.Code))},
		Module:     s.Module,
		IsProfiler: func(to uint64) bool { return s.Profiler != 0 && to == addr+uint64(s.Profiler) },
	}
}

// Test fails t with every rule that the backend breaks.
func Test(t testing.TB, p Port) {
	t.Helper()
	report.Fail(t, Check(p))
}

// Check returns every rule that the backend breaks, one a line, or nil. It tests
// each optional interface that the backend has, and survives its panics.
func Check(p Port) error {
	if p.Backend == nil || len(p.Samples) == 0 {
		return errors.New("a Port needs a Backend, and a Sample for each form of site")
	}
	c := &checker{Port: p}
	if c.Guard("Info", c.checkInfo); c.Err() != nil {
		return c.Err()
	}
	for _, sample := range p.Samples {
		for _, base := range []uint64{userBase, kernelBase} {
			c.Guard(sample.Name, func() { c.checkSample(sample, base) })
		}
		c.Guard(sample.Name+", damaged", func() { c.checkDamaged(sample) })
	}
	c.Guard("Info.Relocs", c.checkRelocs)
	if b, ok := p.Backend.(arch.Prober); ok {
		c.checkProber(b)
	}
	if b, ok := p.Backend.(arch.Emitter); ok {
		c.Guard("Compile", func() { c.checkEmitter(b) })
	}
	return c.Err()
}

// Addresses for code. The first is too far from zero for any branch to wrap.
const (
	userBase   = 0x5555_5555_0000
	kernelBase = 0xffff_fff0_8100_0000
)

type checker struct {
	Port
	report.Report
}

// show returns bytes and their disassembly.
func (p *Port) show(addr uint64, code []byte) string {
	return fmt.Sprintf("[% x] (%s)", code, patch.Disassemble(p.Backend, addr, code))
}

func (c *checker) checkInfo() {
	switch info := c.Backend.Info(); {
	case info == nil || info.Name == "" || info.Machine == 0 || info.ByteOrder == nil:
		c.Addf("Info: set Name, Machine and ByteOrder")
	case info.Align <= 0 || info.Align&(info.Align-1) != 0:
		c.Addf("Info: Align is %d, and must be a power of two", info.Align)
	}
}

func (c *checker) checkRelocs() {
	for kind, r := range c.Backend.Info().Relocs {
		switch {
		case r.Kind != arch.RelocBranch:
		case r.Apply == nil:
			c.Addf("Info.Relocs: branch relocation %d has no Apply", kind)
		case r.Apply(nil, userBase, userBase+64) == nil:
			c.Addf("Info.Relocs: relocation %d is applied to an empty field; return an error", kind)
		case !errors.Is(r.Apply(make([]byte, 8), userBase, 2*userBase), arch.ErrReach):
			c.Addf("Info.Relocs: relocation %d does not fail with ErrReach for a distant symbol", kind)
		}
	}
}
