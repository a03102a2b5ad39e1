//go:build linux && amd64

package main

import (
	"bytes"
	"strconv"
	"strings"

	"github.com/ktext/ktext/kprobes"
	"github.com/ktext/ktext/target/process"
)

// probed returns the time of a call of leaf with a probe on it.
func (b *bench) probed(calls int, p *kprobes.Probe, want kprobes.Mode) float64 {
	var out bytes.Buffer
	hot := b.hot(calls)
	cmd := b.command(hot[0], hot[1:]...)
	cmd.Stdout = &out
	t := must(process.Launch(cmd))
	defer t.Close()
	p.Symbol = "leaf"
	check(must(kprobes.New(t)).Register(p))
	if mode, _ := p.Mode(); mode != want {
		b.Fatalf("the probe is a %v", mode)
	}
	check(t.Resume())
	b.expect("as exit status", int(must(t.Wait())), 0)
	b.expect("hits", int(p.Hits()), calls)
	return number(out.Bytes(), "ns=")
}

func proceed(kprobes.Hit) kprobes.Verdict { return kprobes.Continue }

func countRows(b *bench) []row {
	calls := b.size(30_000_000)
	n := strconv.Itoa(calls)
	bare := b.untraced(b.hot(calls))
	sleds := measure("", func() float64 { return ownTime(b.command(b.buildXRay("hot.c"), n)) })
	peer := measure("XRay, empty handler", func() float64 { return ownTime(b.withXRay(b.buildXRay("hot.c"), n)) })
	ours := measure("", func() float64 { return b.probed(calls, &kprobes.Probe{}, kprobes.JumpToAction) })
	b.interleave(bare, sleds, peer, ours)
	// XRay's handler runs at the entry and at the exit.
	return []row{{work: "Count a hit, added for an event", peer: peer.minus(sleds).times(0.5), ours: ours.minus(bare), share: 2}}
}

func handlerRows(b *bench) []row {
	calls := b.size(300_000)
	// What a uprobe costs depends on the instruction. Linux emulates these, and
	// recent kernels turn one of the nops into a call.
	uprobe := func(name, first string) *figure {
		return measure("bpftrace, uprobe on "+name, func() float64 {
			hot := b.hotFrom(calls, first)
			out := output(b.tool("bpftrace", "-e", "uprobe:"+hot[0]+":leaf /pid == cpid/ { @hits = count() }", "-c", strings.Join(hot, " ")))
			b.expect("hits", int(number(out, "@hits: ")), calls)
			return number(out, "ns=")
		})
	}
	nop5 := uprobe("a 5-byte nop", ".byte 0x0f,0x1f,0x44,0,0")
	nop10 := uprobe("a 10-byte nop", ".byte 0x66,0x2e,0x0f,0x1f,0x84,0,0,0,0,0")
	push := uprobe("a push", pushFirst)
	b.once(nop5, nop10, push)
	peer := least(nop5, nop10, push)
	peer.samples = nil

	bare, line := b.untraced(b.hot(calls)), b.floor("a cache line there and back", "line")
	// The probe counts its hits, as the peer does.
	ours := measure("", func() float64 { return b.probed(calls, &kprobes.Probe{Pre: proceed}, kprobes.JumpToHandler) })
	b.interleave(bare, peer, line, ours)
	return []row{
		{work: "Run a Go handler, added to a hit", peer: peer.minus(bare), floor: line, ours: ours.minus(bare), share: 2},
		{work: "The same, best run of each", peer: peer.best().minus(bare), floor: line.best(), ours: ours.best().minus(bare), share: 2},
	}
}

func trapRows(b *bench) []row {
	calls := b.size(4000)
	peer := measure("gdb, false condition", func() float64 {
		return ownTime(b.tool("gdb", append([]string{"-nx", "-batch", "-ex", "break leaf if $sp == 0", "-ex", "run", "--args"}, b.hot(calls)...)...))
	})
	ours := measure("", func() float64 {
		return b.probed(calls, &kprobes.Probe{Pre: proceed, Traps: kprobes.TrapsAlways}, kprobes.Trap)
	})
	stop := b.floor("a bare ptrace stop", "trap")
	b.interleave(peer, stop, ours)
	return []row{{work: "Take a trap", peer: peer, floor: stop, ours: ours, share: 4}}
}
