package self_test

import (
	"encoding/binary"
	"testing"

	"golang.org/x/sys/cpu"

	"github.com/ktext/ktext/kprobes"
)

func TestHitKeepsScalableRegisters(t *testing.T) {
	if !cpu.ARM64.HasSVE {
		t.Skip("this CPU has no SVE")
	}
	f := open(t)
	count := must(binary.Append(nil, binary.LittleEndian, []uint32{
		0x2518e3e0, // ptrue p0.b
		0x2538c020, // mov z0.b, 1
		0x04012001, // uaddv d1, p0, z0.b
		0x9e660020, // fmov x0, d1
		0xd65f03c0, // ret
	}))
	fn, unprobed := must(f.Load("count", count)), must(f.Load("unprobed", count))
	s := must(kprobes.New(f.Target))
	defer s.Close()
	p := &kprobes.Probe{Module: "count", Symbol: "count", Offset: 8, Pre: func(kprobes.Hit) kprobes.Verdict { return kprobes.Continue }}
	f.check(s.Register(p))
	// Nothing runs before the change, since qemu-user would keep its translation.
	if got, want := must(f.Call(fn)), must(f.Call(unprobed)); got != want || want < 16 || p.Hits() != 1 {
		t.Errorf("after %d hits a vector has %d bytes, and had %d", p.Hits(), got, want)
	}
}
