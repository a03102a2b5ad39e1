//go:build linux && amd64

package main

import (
	"bufio"
	"flag"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/ftrace"
	"github.com/ktext/ktext/ftrace/tracefile"
	"github.com/ktext/ktext/internal/rsp"
	"github.com/ktext/ktext/internal/testkernel"
	"github.com/ktext/ktext/kprobes"
	"github.com/ktext/ktext/target"
	"github.com/ktext/ktext/target/kernel"
)

var guestName = flag.String("guest", linux.String(), "which kernel the kernel family boots")

// guest is an emulated kernel. Its times are taken on the host.
type guest struct {
	*testkernel.Guest
	build testkernel.Kernel
	b     *bench
}

// copyBytes returns the time of n reads and n writes of one byte.
func (g guest) copyBytes(n int) float64 {
	return timed(func() { g.Run(fmt.Sprintf("dd if=/dev/zero of=/dev/null bs=1 count=%d 2>/dev/null", n)) })
}

func (g guest) dial() *kernel.Kernel {
	k := must(kernel.Dial(g.GDB, g.build.Image(g.b)))
	g.b.Cleanup(func() { _ = k.Close() }) // The next figure fails if this does.
	return k
}

// countedHit probes several functions, since one would be lost in the noise.
func (g guest) countedHit() float64 {
	n := g.b.size(100_000)
	var points []kprobes.Point
	for _, name := range strings.Fields("ksys_read vfs_read read_zero ksys_write vfs_write write_null rw_verify_area security_file_permission") {
		points = append(points, &kprobes.Probe{Symbol: name})
	}
	session := must(kprobes.New(g.dial()))
	bare := g.copyBytes(n)
	check(session.Register(points...))
	took, hits := g.copyBytes(n), 0.0
	for _, c := range kprobes.Counts(points...) {
		hits += float64(c.Hits)
	}
	return (took - bare) / hits
}

func (g guest) breakpoint() float64 {
	if g.build.Arch != "amd64" {
		g.b.Fatal("the host's gdb would leave a foreign guest stopped")
	}
	n := g.b.size(200)
	bare := g.copyBytes(n)
	addr := strings.Fields(g.Run("grep -m1 ' read_zero$' /proc/kallsyms"))[0]
	gdb := g.b.tool("gdb", "-nx", "-batch", "-ex", "target remote "+g.GDB, "-ex", "break *0x"+addr+" if $sp == 0",
		"-ex", `echo ready\n`, "-ex", "continue", "-ex", "delete", "-ex", "detach")
	lines := bufio.NewScanner(must(gdb.StdoutPipe()))
	check(gdb.Start())
	defer func() {
		_ = gdb.Process.Signal(os.Interrupt) // It may have failed.
		_ = gdb.Wait()
	}()
	for lines.Text() != "ready" {
		if !lines.Scan() {
			g.b.Fatal("gdb did not set its breakpoint")
		}
	}
	g.Run("true")
	return (g.copyBytes(n) - bare) / float64(n)
}

func (g guest) theirSites() float64 {
	const tracer = " >/sys/kernel/tracing/current_tracer"
	defer g.Run("echo nop" + tracer)
	return timed(func() { g.Run("echo function" + tracer) })
}

func (g guest) ourSites() float64 {
	k := g.dial()
	return timed(func() { must(ftrace.Trace(k, io.Discard, ftrace.Options{Mode: tracefile.Count})) })
}

// stubSites returns the time that the stub takes to read the text, which must be
// known before it is changed, and to write a jump's worth of bytes at each site.
func (g guest) stubSites() float64 {
	k := g.dial()
	size := k.Backend().(arch.Prober).ABI().Jump.Len
	var text arch.Code
	var sites []arch.Code
	check(k.Stop(func(spaces []target.Space) error {
		m := must(spaces[0].Modules())[0]
		text = arch.Code{Addr: m.Start, Bytes: make([]byte, m.Len())}
		for _, site := range must(m.Object.Sites()) {
			start, end := site.Addr+m.Bias, site.Addr+m.Bias+uint64(size)
			// For sites this close, one request is quicker than two.
			if n := len(sites); n > 0 && start-sites[n-1].End() <= 160 {
				start, sites = sites[n-1].Addr, sites[:n-1]
			}
			sites = append(sites, arch.Code{Addr: start, Bytes: text.At(start, int(end-start))})
		}
		return nil
	}))
	check(k.Close())
	stub := must(rsp.Dial(g.GDB))
	defer func() { check(stub.Detach()) }()
	return timed(func() {
		check(stub.Read(text.Addr, text.Bytes))
		check(stub.WriteRuns(sites))
	})
}

// firstEvent returns the time from starting the command to its first line, and
// its peak memory by then.
func (g guest) firstEvent(image string) (took, memory float64) {
	g.Run("while :; do /bin/usleep 20000; done & echo $! >/tmp/pid")
	defer g.Run("kill $(cat /tmp/pid)")
	cmd := g.b.ktext("probe", "-e", "process.*", "--gdb", g.GDB, "--image", image, "--duration", "30s")
	out := bufio.NewReader(must(cmd.StdoutPipe()))
	var stderr strings.Builder
	cmd.Stderr = &stderr
	var err error
	took = timed(func() {
		check(cmd.Start())
		_, err = out.ReadString('\n')
	})
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", cmd.Process.Pid))
	_ = cmd.Process.Signal(os.Interrupt) // It may have failed.
	must(io.Copy(io.Discard, out))
	if cmd.Wait() != nil || err != nil {
		g.b.Fatal("no event: ", stderr.String())
	}
	return took, 1024 * number(status, `VmHWM:\s+`)
}

func kernelRows(b *bench) []row {
	i := slices.IndexFunc(testkernel.All, func(k testkernel.Kernel) bool { return k.String() == *guestName })
	if i < 0 {
		b.Fatal("-guest takes one of ", testkernel.All)
	}
	g := guest{testkernel.All[i].Boot(b, testkernel.Options{GDB: true}), testkernel.All[i], b}
	gdb, counted := measure("gdb, false condition", g.breakpoint), measure("", g.countedHit)
	theirs, ours := measure("its own ftrace", g.theirSites), measure("", g.ourSites)
	stub := measure("the stub's transfers", g.stubSites)
	stock, stockMemory := measureBoth("", func() (float64, float64) { return g.firstEvent(g.build.Image(b)) })
	dwarf, dwarfMemory := measureBoth("", func() (float64, float64) { return g.firstEvent(g.build.Vmlinux(b)) })
	b.interleave(gdb, counted, theirs, stub, ours, stock, stockMemory, dwarf, dwarfMemory)
	return []row{
		{work: "Count a hit in an emulated kernel, added", peer: gdb, ours: counted, share: 1000},
		{work: "Turn on every site of that kernel", peer: theirs, floor: stub, ours: ours, share: 2},
		{work: "Start to first event, stock image", ours: stock, limit: 2e9},
		{work: "Its memory", ours: stockMemory, unit: octets, limit: 1e9},
		{work: "Start to first event, with DWARF", ours: dwarf, limit: 5e9},
		{work: "Its memory", ours: dwarfMemory, unit: octets, limit: 1e9},
	}
}
