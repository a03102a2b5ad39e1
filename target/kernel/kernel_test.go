package kernel_test

import (
	"bytes"
	"cmp"
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/internal/testenv"
	"github.com/ktext/ktext/internal/testkernel"
	"github.com/ktext/ktext/kprobes"
	"github.com/ktext/ktext/target"
	"github.com/ktext/ktext/target/kernel"
)

// observer hears only what a kernel reports.
type observer struct {
	target.Observer
	trap    func(target.Thread, uint64) bool
	modules func(target.Space)
}

func (o *observer) Trap(t target.Thread, addr uint64) bool { return o.trap(t, addr) }
func (o *observer) ModulesChanged(s target.Space)          { o.modules(s) }
func (*observer) Closing() error                           { return nil }

// session is a guest that several subtests share.
type session struct {
	build testkernel.Kernel
	g     *testkernel.Guest
	image string
}

func boot(t testing.TB, build testkernel.Kernel) session {
	return session{build, build.Boot(t, testkernel.Options{GDB: true, Script: "dmesg -c >/dev/null"}), imageFor(t, build)}
}

func TestKernel(t *testing.T) {
	testkernel.Each(t, func(t *testing.T, build testkernel.Kernel) {
		s := boot(t, build)
		for _, test := range []struct {
			name string
			run  func(session, *testing.T)
		}{
			{"WrongImage", session.wrongImage},
			{"Layout", session.layout},
			{"Guards", session.guards},
			{"Traps", session.traps},
			{"Modules", session.modules},
			{"Memory", session.memory},
			{"CountsEqualLinux", session.countsEqualLinux},
			{"Modes", session.modes},
			{"FullRing", session.fullRing},
			{"EverySite", session.everySite},
			{"HandBack", session.handBack},
			{"ModuleSites", session.moduleSites},
			{"Redirect", session.redirect},
			{"Command", session.command},
			{"KilledTracer", session.killedTracer},
			{"PowerOff", session.powerOff},
		} {
			// A failure may have left the guest in any state.
			if !t.Run(test.name, func(t *testing.T) {
				s.g.For(t)
				test.run(s, t)
			}) {
				return
			}
		}
	})
}

func (s session) wrongImage(t *testing.T) {
	for _, other := range testkernel.Wanted() {
		if other == s.build {
			continue
		}
		if k, err := kernel.Dial(s.g.GDB, other.Image(t)); err == nil {
			k.Close()
			t.Errorf("the image of %s was taken", other)
		} else if strings.Contains(err.Error(), "\n") {
			t.Errorf("the error has several lines: %v", err)
		}
	}
	s.g.Run("true")
}

func (s session) layout(t *testing.T) {
	k := dial(t, s.g, s.image)
	m := modules(t, k)[0]
	if got, want := m.Object.Lookup("vfs_read")[0].Addr+m.Bias, number(t, s.g, "grep -m1 ' vfs_read$' /proc/kallsyms", 16); got != want {
		t.Errorf("vfs_read is at %#x, not %#x", want, got)
	}
	// On amd64, one boot in some hundreds happens to stay in place, and ppc64 always does.
	if s.build.Arch == "arm64" && m.Bias == 0 {
		t.Error("KASLR has not moved the kernel")
	}
	sites, err := m.Object.Sites()
	check(t, err)
	inFile, err := k.Image().Sites()
	check(t, err)
	inFile = slices.DeleteFunc(slices.Clone(inFile), func(s target.Site) bool { return !m.Contains(s.Addr + m.Bias) })
	// Forms that differ only as compiled, such as ppc64's mprofile and patchable,
	// cannot be told apart in a kernel that has booted.
	bytesOf := func(s target.Site) string {
		off, on := make([]byte, s.Form.Size), make([]byte, s.Form.Size)
		check(t, k.Backend().Encode(off, s.Site, arch.State{Kind: arch.Off}))
		check(t, k.Backend().Encode(on, s.Site, arch.State{Kind: arch.Calling, Target: s.Addr + 64}))
		return string(off) + string(on)
	}
	if !slices.EqualFunc(sites, inFile, func(a, b target.Site) bool {
		return a.Addr == b.Addr && a.Window() == b.Window() && bytesOf(a) == bytesOf(b)
	}) {
		t.Errorf("%d sites, and the image has %d", len(sites), len(inFile))
	}
	// Except on amd64, Linux may also list the sites of weak functions that were overridden.
	listed := int(number(t, s.g, "grep -vc __ftrace_invalid /sys/kernel/tracing/available_filter_functions", 10))
	if extra := listed - len(sites); extra < 0 || extra > 0 && (s.build.Arch == "amd64" || extra > listed/100) {
		t.Errorf("%d sites, and the kernel lists %d", len(sites), listed)
	}

	for line := range strings.Lines(s.g.Run("awk 'NR%25==0' /sys/kernel/debug/kprobes/blacklist")) {
		addr, _ := strconv.ParseUint(line[:strings.Index(line, "-")], 0, 64)
		if listed, err := m.Object.(target.Blacklister).Blacklisted(addr - m.Bias); m.Contains(addr) && (err != nil || !listed) {
			t.Errorf("not blacklisted (%v): %s", err, line)
		}
	}
	if listed, _ := m.Object.(target.Blacklister).Blacklisted(entry(t, m.Object, "vfs_read")); listed {
		t.Error("vfs_read is blacklisted")
	}

	clock, err := k.Clock()
	check(t, err)
	if now := number(t, s.g, "cut -d. -f1 /proc/uptime", 10); clock.Hz < 1e6 || clock.Nanos <= 0 || uint64(clock.Nanos/1e9) > now {
		t.Errorf("the clock is %+v after %d s", clock, now)
	}
}

func (s session) guards(t *testing.T) {
	k := dial(t, s.g, s.image)
	m := modules(t, k)[0]
	guards, err := m.Object.(target.Guarded).Guards()
	check(t, err)
	session := probe(t, k)
	for _, reason := range []string{"a jump label", "an instruction of the exception table", "a BUG or WARN site"} {
		own := slices.DeleteFunc(slices.Clone(guards), func(g target.Guard) bool { return g.Reason != reason })
		if len(own) < 100 {
			t.Fatalf("%d guards for %s", len(own), reason)
		}
		if err := session.Register(&kprobes.Probe{Addr: own[len(own)/2].Start + m.Bias}); err == nil {
			t.Errorf("a probe on %s was placed", reason)
		}
	}
	check(t, k.Close())
	if !testenv.Full() {
		return
	}
	// The debug vmlinux names every table, and has DWARF in place of BTF.
	debug := modules(t, dial(t, s.g, s.build.Vmlinux(t)))[0]
	named, err := debug.Object.(target.Guarded).Guards()
	check(t, err)
	for _, g := range named {
		at := g.Start + debug.Bias - m.Bias
		i, found := slices.BinarySearchFunc(guards, at, func(g target.Guard, at uint64) int { return cmp.Compare(g.Start, at) })
		if g.Len() < 16 && !found && (i == 0 || !guards[i-1].Contains(at)) {
			t.Errorf("the stock image leaves %s at %#x unguarded", g.Reason, g.Start)
		}
	}
}

func (s session) traps(t *testing.T) {
	k := dial(t, s.g, s.image)
	m := modules(t, k)[0]
	addr := entry(t, m.Object, "do_exit") + m.Bias
	abi := k.Backend().(arch.Prober).ABI()
	exits := make(chan target.Task, 100)
	k.Observe(&observer{trap: func(cpu target.Thread, at uint64) bool {
		var regs arch.Regs
		task, err := k.Guest().Current(cpu.ID())
		if err := errors.Join(err, cpu.Regs(&regs)); err != nil || at != addr {
			t.Errorf("a trap at %#x: %v", at, err)
		}
		if regs[abi.Args[0]] == 42<<8 {
			exits <- task
		}
		return false
	}})
	check(t, k.Stop(func(s []target.Space) error { return s[0].(target.Breaker).SetTrap(addr) }))
	for _, cpus := range []string{"1", "2"} {
		pid := number(t, s.g, "taskset "+cpus+" sh -c 'echo $$; exit 42' || true", 10)
		if len(exits) != 1 {
			t.Fatalf("%d hits for one exit", len(exits))
		}
		if task := <-exits; task.PID != int(pid) || task.TID != int(pid) || task.Comm != "sh" {
			t.Errorf("the task of sh %d is %+v", pid, task)
		}
	}
}

func (s session) modules(t *testing.T) {
	traceable := strings.Fields(s.g.Run(`insmod /dummy.ko; tail -n 50 /sys/kernel/tracing/available_filter_functions | sed -n 's/ \[dummy\]//p'`))
	btfSize := number(t, s.g, "(cat /sys/kernel/btf/dummy 2>/dev/null) | wc -c; rmmod dummy", 10)
	// CPUs that run programs hide the kernel from the stub.
	stop := s.load("i=$((i+1))")
	k := dial(t, s.g, s.image)
	changes := make(chan []target.Module, 10)
	k.Observe(&observer{modules: func(s target.Space) {
		list, err := s.Modules()
		if err != nil {
			t.Error(err)
		}
		changes <- list
	}})
	s.g.Run("insmod /dummy.ko")
	if len(changes) != 1 {
		t.Fatalf("%d changes for one module", len(changes))
	}
	s.checkDummy(t, k, <-changes, traceable, btfSize)
	check(t, k.Close())

	k = dial(t, s.g, s.image)
	s.checkDummy(t, k, modules(t, k), traceable, btfSize)
	stop()
	s.g.Run("rmmod dummy")
	if list := modules(t, k); len(list) != 1 {
		t.Errorf("%d modules after rmmod", len(list))
	}
}

func (s session) checkDummy(t *testing.T, k *kernel.Kernel, list []target.Module, want []string, btfSize uint64) {
	if len(list) != 2 || list[1].Object.Name() != "dummy" {
		t.Fatalf("the modules are %v", list)
	}
	o := list[1].Object.(*kernel.Object)
	sites, err := o.Sites()
	check(t, err)
	var got []string
	for _, site := range sites {
		got = append(got, o.Funcs()[target.FuncAt(o.Funcs(), site.Addr)].Name)
	}
	if len(got) == 0 || !slices.Equal(got, want) {
		t.Errorf("the module's sites are in %v, want %v", got, want)
	}
	_, err = o.Guards()
	check(t, err)
	types, err := o.BTF()
	check(t, err)
	if uint64(len(types)) != btfSize {
		t.Errorf("%d bytes of BTF, want %d", len(types), btfSize)
	}
	check(t, k.Stop(func(s []target.Space) error {
		reach := k.Backend().(arch.Prober).ABI().Jump.Reach
		within := arch.Range{Start: list[1].End - reach, End: min(list[1].Start, math.MaxUint64-reach) + reach}
		_, err := s[0].Alloc(target.Request{Use: target.Executable, Size: 1, Within: within})
		return err
	}))
}

func (s session) memory(t *testing.T) {
	const large = "awk '$2 > 2000000 && /pages=/' /proc/vmallocinfo"
	before := s.g.Run(large)
	k := dial(t, s.g, s.image)
	check(t, k.Stop(func(spaces []target.Space) error {
		space, got := spaces[0], make([]byte, 5000)
		for range 2 {
			r, err := space.Alloc(target.Request{Use: target.Shared, Size: 5000})
			check(t, errors.Join(err, space.Read(r.Start, got)))
			if !bytes.Equal(got, make([]byte, 5000)) {
				t.Error("borrowed memory is not zero")
			}
			check(t, errors.Join(space.Write(r.Start+4500, []byte("used")), space.Free(r)))
		}
		if _, err := space.Alloc(target.Request{Use: target.Executable, Size: 1, Within: arch.Range{Start: 4096, End: 1 << 20}}); !errors.Is(err, arch.ErrReach) {
			t.Errorf("memory among the programs' addresses: %v", err)
		}
		if !space.Parked(func(uint64) {}) {
			t.Error("the stacks could not be searched")
		}
		return nil
	}))
	if s.g.Run(large) == before {
		t.Error("nothing was borrowed")
	}
	check(t, k.Close())
	if after := s.g.Run(large); after != before {
		t.Errorf("vmalloc had:\n%sand has:\n%s", before, after)
	}
	healthy(t, s.g)
}

func (s session) powerOff(t *testing.T) {
	k := dial(t, s.g, s.image)
	p := &kprobes.Probe{Symbol: "kernel_power_off"}
	probe(t, k, p)
	s.g.Send("poweroff -f")
	<-k.Done()
	if p.Hits() != 1 {
		t.Errorf("%d hits just before the end, want 1", p.Hits())
	}
}
