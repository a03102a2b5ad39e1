//go:build linux && amd64

package main

import (
	"debug/elf"
	"fmt"
	"path/filepath"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"

	"github.com/ktext/ktext/ftrace"
	"github.com/ktext/ktext/kprobes"
	"github.com/ktext/ktext/target/process"
)

// many returns a program of many functions, none of which has a site.
func (b *bench) many() string { return b.build("gcc", "many.c") }

// waiting starts such a program, and returns once it is loaded. It never goes on.
func (b *bench) waiting(program string) (pid int) {
	cmd := b.command(program, "wait")
	must(cmd.StdinPipe())
	stdout := must(cmd.StdoutPipe())
	check(cmd.Start())
	b.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	must(stdout.Read(make([]byte, 1)))
	return cmd.Process.Pid
}

// addresses returns those of the program's numbered functions, as linked. In a
// position-independent program they are also offsets in its file.
func addresses(program string) (addrs []uint64) {
	file := must(elf.Open(program))
	defer file.Close()
	for _, s := range must(file.Symbols()) {
		if _, err := fmt.Sscanf(s.Name, "f%d", new(int)); err == nil {
			addrs = append(addrs, s.Value)
		}
	}
	return addrs
}

// switchUprobes, switchSites and switchProbes return the times to turn something
// on at every function of a running program, and off again.
func (b *bench) switchUprobes() (on, off float64) {
	pid := b.waiting(b.many())
	handler := must(ebpf.NewProgram(&ebpf.ProgramSpec{
		Type: ebpf.Kprobe, AttachType: ebpf.AttachTraceUprobeMulti, License: "MIT",
		Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, 0), asm.Return()},
	}))
	defer handler.Close()
	file, options := must(link.OpenExecutable(b.many())), &link.UprobeMultiOptions{Addresses: addresses(b.many()), PID: uint32(pid)}
	var attached link.Link
	on = timed(func() { attached = must(file.UprobeMulti(nil, handler, options)) })
	return on, timed(func() { check(attached.Close()) })
}

func (b *bench) switchSites() (on, off float64) {
	program := b.build("gcc", "-pg", "-mfentry", "-mnop-mcount", "-mrecord-mcount", "-fno-pie", "-no-pie", "-fcf-protection=none", "many.c")
	pid := b.waiting(program)
	t := must(process.Attach(pid))
	defer t.Close()
	f := must(ftrace.Attach(t, ftrace.Trampolines{}))
	ops := ftrace.Ops{Filter: []string{"f[0-9]*:mod:" + filepath.Base(program)}}
	for _, r := range f.Records() {
		if r.Function == "hook" {
			ops.Trampoline = r.Addr
		}
	}
	var handle *ftrace.Handle
	on = timed(func() { handle = must(f.Register(ops)) })
	calling := 0
	for _, r := range f.Records() {
		if r.State.Target == ops.Trampoline {
			calling++
		}
	}
	b.expect("sites on", calling, b.functions())
	return on, timed(func() { check(handle.Close()) })
}

func (b *bench) switchProbes() (on, off float64) {
	pid := b.waiting(b.many())
	t := must(process.Attach(pid))
	defer t.Close()
	var points []kprobes.Point
	module := filepath.Base(b.many())
	for _, addr := range addresses(b.many()) {
		points = append(points, &kprobes.Probe{Module: module, Addr: addr})
	}
	var session *kprobes.Session
	on = timed(func() {
		session = must(kprobes.New(t))
		check(session.Register(points...))
	})
	jumps := 0
	for _, c := range kprobes.Counts(points...) {
		if c.Mode == kprobes.JumpToAction {
			jumps++
		}
	}
	b.expect("jumps", jumps, b.functions())
	return on, timed(func() { check(session.Unregister(points...)) })
}

func processRows(b *bench) []row {
	theirOn, theirOff := measureBoth("uprobe_multi", b.switchUprobes)
	sitesOn, sitesOff := measureBoth("", b.switchSites)
	probesOn, probesOff := measureBoth("", b.switchProbes)
	b.interleave(theirOn, theirOff, sitesOn, sitesOff, probesOn, probesOff)
	return []row{
		{work: "Turn on 50,000 sites in another process", peer: theirOn, ours: sitesOn, share: 10},
		{work: "The same, against the clock", ours: sitesOn, limit: 20e6},
		{work: "Turn them off", peer: theirOff, ours: sitesOff, share: 10},
		{work: "Register 50,000 probes in one batch", peer: theirOn, ours: probesOn, share: 2},
		{work: "Unregister them", peer: theirOff, ours: probesOff, share: 2},
	}
}
