//go:build linux && amd64

package main

import (
	"bytes"
	"runtime"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/arch/x86"
	"github.com/ktext/ktext/kprobes"
	"github.com/ktext/ktext/patch"
	"github.com/ktext/ktext/target/self"
)

var nop5 = []byte{0x0f, 0x1f, 0x44, 0, 0}

// patchSegment returns the time for a site of turning them all on in a live
// segment, at first and once again.
func (b *bench) patchSegment() (first, again float64) {
	const stride = 32
	function := append(nop5, bytes.Repeat([]byte{0xc3}, stride-len(nop5))...)
	n := b.functions()
	segment := must(patch.NewSegment((n + 1) * stride))
	defer segment.Close()
	start := segment.Range().Start
	check(segment.Write(start, bytes.Repeat(function, n+1)))
	p, sites, tracer := patch.New(segment, x86.Backend{}), make([]arch.Site, n), start+uint64(n*stride)
	for i := range sites {
		var err error
		sites[i], _, err = p.CallAdjust(start + uint64(i*stride))
		check(err)
	}
	turn := func(from, to arch.State) float64 {
		return timed(func() {
			batch := p.Batch()
			for _, s := range sites {
				batch.Set(s, from, to)
			}
			check(batch.Commit())
		}) / float64(n)
	}
	off, on := arch.State{Kind: arch.Off}, arch.State{Kind: arch.Calling, Target: tracer}
	runtime.GC()
	first = turn(off, on)
	turn(on, off)
	return first, turn(off, on)
}

// segmentHit returns the time of a loop's round, with a handler in it.
func (b *bench) segmentHit() float64 {
	hits := b.size(2_000_000)
	segment := must(patch.NewSegment(4096))
	defer segment.Close()
	t := must(self.New(segment))
	defer t.Close()
	loop := must(t.Load("loop", append(nop5, 0x48, 0xff, 0xcf, 0x75, 0xf6, 0xc3))) // dec %rdi; jne loop; ret
	p := &kprobes.Probe{Symbol: "loop", Pre: proceed}
	check(must(kprobes.New(t)).Register(p))
	took := timed(func() { must(t.Call(loop, uint64(hits))) })
	b.expect("hits", int(p.Hits()), hits)
	return took / float64(hits)
}

func segmentRows(b *bench) []row {
	theirFirst, theirAgain := measureBoth("XRay, unverified", func() (float64, float64) {
		out := output(b.withXRay(b.buildXRay("many.c")))
		return number(out, "first="), number(out, "again=")
	})
	first, again := measureBoth("", b.patchSegment)
	hit := measure("", b.segmentHit)
	b.interleave(theirFirst, theirAgain, first, again, hit)
	return []row{
		{work: "Verify and patch 50,000 sites in own memory, for a site", peer: theirFirst, ours: first, share: 1},
		{work: "The same, a second time", peer: theirAgain, ours: again},
		{work: "Run a Go handler in a segment", ours: hit, limit: 50},
	}
}
