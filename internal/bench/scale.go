//go:build linux && amd64

package main

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
)

// These families have no targets from peers. They show through the command how
// costs grow with the job, and what the features cost that the others leave out.

func scaleRows(b *bench) []row {
	calls := b.size(10_000_000)
	threaded := []string{b.build("gcc", "-pthread", "threads.c"), strconv.Itoa(min(500, calls/100)), strconv.Itoa(calls)}
	theirThreads := measure("uftrace", func() float64 { return ownTime(b.uftrace(threaded, "leaf")) })
	ourThreads := measure("", func() float64 {
		took := ownTime(b.trace(threaded, "-f", "leaf"))
		b.expect("calls", b.ourCalls(), calls)
		return took
	})
	b.interleave(theirThreads, ourThreads)

	// each returns the time for a function, in a program of the usual size and in
	// one of ten times that.
	each := func(command func(program string, functions int) *exec.Cmd) (usual, large *figure) {
		of := func(name string, n int) *figure {
			program := b.build("gcc", fmt.Sprintf("-DCOUNT=%d", n), "crowd.S")
			return measure(name, func() float64 { return wallTime(command(program, n)) / float64(n) })
		}
		usual, large = of("ktext, 50,000", b.functions()), of("", 10*b.functions())
		b.interleave(usual, large)
		return usual, large
	}
	traced, tracedLarge := each(func(program string, _ int) *exec.Cmd { return b.trace([]string{program}) })
	probed, probedLarge := each(func(program string, functions int) *exec.Cmd {
		var specs []byte
		for n := range functions {
			specs = fmt.Appendf(specs, "p f%d\n", n)
		}
		check(os.WriteFile(b.path("specs"), specs, 0o600))
		return b.ktext("probe", "--count", "--event-file", "specs", "--", program)
	})
	return []row{
		{work: "Record a call among 500 threads", peer: theirThreads, ours: ourThreads},
		{work: "Trace 500,000 functions once, for each", peer: traced, ours: tracedLarge},
		{work: "Count 500,000 probes from a file, for each", peer: probed, ours: probedLarge},
	}
}

// clangRows traces two stripped C++ libraries, with 177,000 functions in clang 14.
func clangRows(b *bench) []row {
	compile := b.tool("clang", "-O2", "-c", "hot.c").Args
	trace := func() *exec.Cmd { return b.trace(compile, "-f", "*:mod:libLLVM*", "-f", "*:mod:libclang-cpp*") }
	ours := measure("", func() float64 { return wallTime(trace()) })
	memory := measure("", func() float64 { return b.peak(trace()) })
	b.interleave(ours)
	b.once(memory)
	return []row{{work: "Trace all of clang and LLVM through a compilation", ours: ours}, {work: "Its memory", ours: memory, unit: octets}}
}

func probeRows(b *bench) []row {
	pair := func(work string, calls int, time func(*exec.Cmd) float64, script string, flags ...string) row {
		workload := b.hotFrom(calls, pushFirst) // which the peer emulates, and need not step
		peer := measure("bpftrace", func() float64 {
			return time(b.tool("bpftrace", "-o", os.DevNull, "-e", fmt.Sprintf(script, workload[0]), "-c", strings.Join(workload, " ")))
		})
		ours := measure("", func() float64 {
			return time(b.ktext(slices.Concat([]string{"probe", "-o", os.DevNull}, flags, []string{"--"}, workload)...))
		})
		b.interleave(peer, ours)
		return row{work: work, peer: peer, ours: ours}
	}
	calls := b.size(500_000)
	return []row{
		pair("Start, count one probe once, exit", 1, wallTime, "uprobe:%s:leaf { @ = count() }", "--count", "-e", "p leaf"),
		pair("Print a hit with an argument", calls, ownTime, `uprobe:%s:leaf { printf("%%d\n", arg0) }`, "-e", "p leaf $arg1"),
		pair("Print a return with its value", calls, ownTime, `uretprobe:%s:leaf { printf("%%d\n", retval) }`, "-e", "r leaf $retval"),
	}
}

func formatRows(b *bench) (rows []row) {
	hot := b.hot(b.size(1_000_000))
	output(b.trace(hot, "-f", "leaf"))
	recorded := b.try(func() { output(b.uftrace(hot, "leaf")) })
	for _, f := range []struct{ ours, theirs string }{{"text", "replay"}, {"json", "report"}, {"chrome", "dump --chrome"}, {"pprof", "dump --flame-graph"}} {
		peer := measure("uftrace "+f.theirs, func() float64 {
			return wallTime(b.tool("uftrace", append(strings.Fields(f.theirs), "--no-pager")...))
		})
		peer.err = recorded
		ours := measure("", func() float64 { return wallTime(b.ktext("report", "--format", f.ours, ourTrace)) })
		b.interleave(peer, ours)
		rows = append(rows, row{work: "Report a million calls as " + f.ours, peer: peer, ours: ours})
	}
	return rows
}
