//go:build linux && amd64

package main

import (
	"bytes"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"

	"github.com/ktext/ktext/ftrace/report"
	"github.com/ktext/ktext/ftrace/tracefile"
)

const ourTrace, theirTrace = "trace.ktext", "uftrace.data"

// trace and uftrace return commands that record the chosen functions of a
// workload. Removing the last trace is no part of them.
func (b *bench) trace(workload []string, flags ...string) *exec.Cmd {
	check(os.RemoveAll(b.path(ourTrace)))
	return b.ktext(slices.Concat([]string{"trace", "-o", ourTrace}, flags, []string{"--"}, workload)...)
}

func (b *bench) uftrace(workload []string, functions string) *exec.Cmd {
	check(os.RemoveAll(b.path(theirTrace)))
	return b.tool("uftrace", append([]string{"record", "--no-libcall", "--no-event", "-P", functions}, workload...)...)
}

// ourCalls and theirCalls return the calls in the last trace.
func (b *bench) ourCalls() (calls int) {
	file := must(os.Open(b.path(ourTrace)))
	defer file.Close()
	for _, r := range must(report.Summarize(must(tracefile.NewReader(file)), report.ByTotal)) {
		calls += int(r.Calls)
	}
	return calls
}

func (b *bench) theirCalls() (calls int) {
	out := output(b.tool("uftrace", "report", "--no-pager", "-f", "call"))
	for _, n := range regexp.MustCompile(`(?m)^ *\d+ `).FindAll(out, -1) {
		calls += must(strconv.Atoi(string(bytes.TrimSpace(n))))
	}
	return calls
}

// bytesOf returns the size of the files that match a pattern.
func (b *bench) bytesOf(pattern string) (size float64) {
	for _, name := range must(fs.Glob(os.DirFS(b.dir), pattern)) {
		size += float64(must(os.Stat(b.path(name))).Size())
	}
	return size
}

// eventSizes measures the last traces. Of uftrace's it takes only the events.
func (b *bench) eventSizes() (theirs, ours *figure) {
	return measure("uftrace", func() float64 { return b.bytesOf(filepath.Join(theirTrace, "*.dat")) / float64(2*b.theirCalls()) }),
		measure("", func() float64 { return b.bytesOf(ourTrace) / float64(2*b.ourCalls()) })
}

func recordRows(b *bench) []row {
	calls := b.size(5_000_000)
	hot := b.hot(calls)
	ours := func(mode string) *figure {
		return measure("", func() float64 {
			took := ownTime(b.trace(hot, "--mode", mode, "-f", "leaf"))
			b.expect("calls", b.ourCalls(), calls)
			return took
		})
	}
	peer := measure("uftrace", func() float64 { return ownTime(b.uftrace(hot, "leaf")) })
	bare, clock, entry, graph := b.untraced(hot), b.floor("clock reads", "clock"), ours("entry"), ours("graph")
	b.interleave(bare, clock, peer, entry, graph)
	if peer.err == nil {
		peer.err = b.try(func() { b.expect("calls", b.theirCalls(), calls) })
	}
	theirSize, ourSize := b.eventSizes()
	memory := func(name string, calls int) *figure {
		return measure(name, func() float64 { return b.peak(b.trace(b.hot(calls), "-f", "leaf")) })
	}
	small, large := memory("ktext, 5 million calls", calls), memory("", 10*calls)
	b.once(theirSize, ourSize, small, large)
	return []row{
		{work: "Record entry and exit, added to a call", peer: peer.minus(bare), floor: clock.times(2), ours: graph.minus(bare), share: 3},
		{work: "Record the entry only, added to a call", peer: peer.minus(bare), floor: clock, ours: entry.minus(bare), share: 5},
		{work: "Trace file, for an event", peer: theirSize, ours: ourSize, unit: octets, limit: 4},
		{work: "Tracer's memory at 50 million calls", peer: small, ours: large, unit: octets, share: flat},
	}
}

// flat is the share of a figure that must not grow: it allows for noise.
const flat = 1 / 1.25

// The two tracers cannot patch quite the same functions, so each one's added
// time is divided by the calls that it recorded.
func sqliteRows(b *bench) []row {
	workload := []string{b.build("gcc", "sqlite.c", "-l:libsqlite3.a", "-lm"), strconv.Itoa(b.size(30_000))}
	bare, clock := b.untraced(workload), b.floor("clock reads", "clock")
	peer := measure("uftrace", func() float64 { return ownTime(b.uftrace(workload, ".")) })
	ours := measure("", func() float64 { return ownTime(b.trace(workload)) })
	b.interleave(bare, clock, peer, ours)
	theirCalls := measure("", func() float64 { return float64(b.theirCalls()) })
	ourCalls := measure("", func() float64 { return float64(b.ourCalls()) })
	theirSize, ourSize := b.eventSizes()
	b.once(theirCalls, ourCalls, theirSize, ourSize)
	return []row{
		{work: "Record all of SQLite, added to a call", peer: peer.minus(bare).per(theirCalls), floor: clock.times(2), ours: ours.minus(bare).per(ourCalls), share: 3},
		{work: "Trace file of SQLite, for an event", peer: theirSize, ours: ourSize, unit: octets, limit: 4},
	}
}

func startRows(b *bench) []row {
	workload := []string{b.many()}
	peer := measure("uftrace", func() float64 { return wallTime(b.uftrace(workload, ".")) })
	ours := measure("", func() float64 {
		took := wallTime(b.trace(workload))
		if calls := b.ourCalls(); calls < b.functions() {
			b.Fatalf("only %d calls", calls)
		}
		return took
	})
	bare := measure("untraced", func() float64 { return wallTime(b.command(workload[0])) })
	b.interleave(bare, peer, ours)
	return []row{{work: "Start, trace 50,000 functions once, exit", peer: peer, floor: bare, ours: ours, share: 2}}
}

func reportRows(b *bench) []row {
	calls := b.size(5_000_000)
	hot := b.hot(calls)
	memory := func(name string, calls int) *figure {
		return measure(name, func() float64 {
			output(b.trace(b.hot(calls), "-f", "leaf"))
			return b.peak(b.ktext("report", ourTrace))
		})
	}
	large, small := memory("", 10*calls), memory("ktext, 5 million calls", calls)
	b.once(large, small)
	peer := measure("uftrace report", func() float64 { return wallTime(b.tool("uftrace", "report", "--no-pager")) })
	peer.err = b.try(func() { output(b.uftrace(hot, "leaf")) })
	ours := measure("", func() float64 { return wallTime(b.ktext("report", ourTrace)) })
	b.interleave(peer, ours)
	return []row{
		{work: "Summarise 5 million calls", peer: peer, ours: ours, share: 4},
		{work: "Summary's memory at 50 million calls", peer: small, ours: large, unit: octets, share: flat},
	}
}
