//go:build linux && amd64

package main

import (
	"bytes"
	"runtime"
	"unsafe"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/arch/x86"
	"github.com/ktext/ktext/ftrace"
	"github.com/ktext/ktext/kprobes"
	"github.com/ktext/ktext/patch"
	"github.com/ktext/ktext/target"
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

// inSegment measures a call from a loop in a segment. prepare returns what to
// call, and the count of its hits.
func (b *bench) inSegment(name string, prepare func(t *self.Target) (callee uint64, hits func() int)) *figure {
	return measure(name, func() float64 {
		rounds := b.size(2_000_000)
		segment := must(patch.NewSegment(4096))
		defer segment.Close()
		t := must(self.New(segment))
		defer t.Close()
		loop := must(t.Load("loop", []byte{0xff, 0xd6, 0x48, 0xff, 0xcf, 0x75, 0xf9, 0xc3})) // call *%rsi; dec %rdi; jne loop; ret
		callee, hits := prepare(t)
		took := timed(func() { must(t.Call(loop, uint64(rounds), callee)) })
		b.expect("hits", hits(), rounds)
		return took / float64(rounds)
	})
}

func (b *bench) segmentHits() (floor, probe, callback *figure) {
	leaf := func(t *self.Target) uint64 { return must(t.Load("leaf", append(nop5, 0xc3))) }
	floor = b.inSegment("into Go and back", func(t *self.Target) (upcall uint64, _ func() int) {
		hits := 0
		check(t.Stop(func(spaces []target.Space) error {
			upcall = spaces[0].(target.Host).Upcall(func() target.Server { return func(unsafe.Pointer, bool) { hits++ } })
			return nil
		}))
		return upcall, func() int { return hits }
	})
	probe = b.inSegment("", func(t *self.Target) (uint64, func() int) {
		addr, p := leaf(t), &kprobes.Probe{Symbol: "leaf", Pre: proceed}
		check(must(kprobes.New(t)).Register(p))
		return addr, func() int { return int(p.Hits()) }
	})
	callback = b.inSegment("", func(t *self.Target) (uint64, func() int) {
		addr, hits := leaf(t), 0
		must(must(ftrace.Attach(t, ftrace.Trampolines{})).Register(ftrace.Ops{Filter: []string{"leaf"}, Func: func(*ftrace.Call) { hits++ }}))
		return addr, func() int { return hits }
	})
	return floor, probe, callback
}

func segmentRows(b *bench) []row {
	theirFirst, theirAgain := measureBoth("XRay, unverified", func() (float64, float64) {
		out := output(b.withXRay(b.buildXRay("many.c")))
		return number(out, "first="), number(out, "again=")
	})
	first, again := measureBoth("", b.patchSegment)
	upcall, hit, callback := b.segmentHits()
	b.interleave(theirFirst, theirAgain, first, again, upcall, hit, callback)
	return []row{
		{work: "Verify and patch 50,000 sites in own memory, for a site", peer: theirFirst, ours: first, share: 1},
		{work: "The same, a second time", peer: theirAgain, ours: again},
		{work: "Run a probe's handler in a segment", floor: upcall, ours: hit, limit: 50},
		{work: "Run an ftrace callback in a segment", floor: upcall, ours: callback, limit: 50},
	}
}
