package kernel_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/cli"
	"github.com/ktext/ktext/ftrace"
	"github.com/ktext/ktext/internal/agent"
	"github.com/ktext/ktext/internal/detour"
	"github.com/ktext/ktext/internal/testenv"
	"github.com/ktext/ktext/internal/testkernel"
	"github.com/ktext/ktext/kprobes"
	"github.com/ktext/ktext/target"
	"github.com/ktext/ktext/target/kernel"
)

// absent is a kernel whose tracer can be made to stay away from the rings.
type absent struct {
	*kernel.Kernel
	target.Guest
	away atomic.Bool
}

func (a *absent) Stop(f func([]target.Space) error) error {
	return a.Kernel.Stop(func([]target.Space) error { return f([]target.Space{a}) })
}

func (a *absent) Pause(f func() error) error {
	if a.away.Load() {
		return errors.New("away")
	}
	return a.Guest.Pause(f)
}

// tally is a sink of records whose every value should be 1.
type tally struct {
	detour.Sink
	good, bad atomic.Uint64
}

func (*tally) Idle()                       {}
func (*tally) ThreadEnded(detour.ThreadID) {}

func (s *tally) Record(_ detour.ThreadID, _ detour.Event, values []uint64) {
	if len(values) == agent.MaxValues && values[0] == 1 && values[len(values)-1] == 1 {
		s.good.Add(1)
	} else {
		s.bad.Add(1)
	}
}

// fullRing has the guest run on without its tracer, and account for every hit.
func (s session) fullRing(t *testing.T) {
	k := dial(t, s.g, s.image)
	a := &absent{Kernel: k, Guest: k.Guest()}
	e, err := detour.Acquire(a)
	check(t, err)
	defer func() { check(t, e.Release()) }()
	sink, values := &tally{}, make([]detour.Value, agent.MaxValues)
	for i := range values {
		values[i] = detour.Value{Reg: k.Backend().(arch.Prober).ABI().Args[2]}
	}
	o := modules(t, k)[0].Object
	check(t, e.Change([]*detour.Hook{{Object: o, Addr: entry(t, o, "read_zero"), Action: &detour.Record{Sink: sink, Values: values}}}, nil))

	const n = 3000 // three rings full
	a.away.Store(true)
	s.g.Run(copies(n))
	a.away.Store(false)
	e.Flush()
	lost := e.Lost()
	if lost == 0 || sink.good.Load()+lost != 2*n {
		t.Errorf("%d records and %d lost, of %d", sink.good.Load(), lost, 2*n)
	}
	s.g.Run(copies(n))
	if e.Flush(); e.Lost() != lost || sink.good.Load()+lost != 4*n || sink.bad.Load() != 0 {
		t.Errorf("with the tracer back: %d good records, %d bad, %d lost", sink.good.Load(), sink.bad.Load(), e.Lost())
	}
}

func (s session) command(t *testing.T) {
	defer s.load("dd if=/dev/zero of=/dev/null count=10 2>/tmp/dd")()
	file := filepath.Join(t.TempDir(), "trace")
	var stdout, stderr bytes.Buffer
	for _, args := range [][]string{
		{"trace", "-f", "read_zero", "-o", file, "--duration", "2s", "--gdb", s.g.GDB, "--image", s.image},
		{"report", "--format", "json", file},
	} {
		if status := cli.Run(t.Context(), args, &stdout, &stderr); status != 0 {
			t.Fatalf("ktext %s: status %d: %s", args[0], status, &stderr)
		}
	}
	var row struct {
		Function string
		Calls    int
	}
	if err := json.Unmarshal(stdout.Bytes(), &row); err != nil || row.Function != "read_zero" || row.Calls == 0 {
		t.Errorf("the report is %q: %v", &stdout, err)
	}
}

// relay returns an address that leads to the guest's stub until cut is called.
func (s session) relay(t *testing.T) (addr string, cut func()) {
	addr = s.g.GDB + "-relay"
	listener, err := net.Listen("unix", addr)
	check(t, err)
	stub, err := net.Dial("unix", s.g.GDB)
	check(t, err)
	go func() {
		defer listener.Close()
		if tracer, err := listener.Accept(); err == nil {
			defer tracer.Close()
			go func() { _, _ = io.Copy(stub, tracer) }()
			_, _ = io.Copy(tracer, stub)
		}
	}()
	return addr, func() { stub.Close() }
}

// killedTracer loses a tracer without a word. The guest then pauses before its
// own ftrace patches anything, until the next tracer has cleaned up.
func (s session) killedTracer(t *testing.T) {
	k := dial(t, s.g, s.image)
	before := texts(t, k)
	check(t, k.Close())

	addr, cut := s.relay(t)
	killed, err := kernel.Dial(addr, s.image)
	check(t, err)
	tracer, err := ftrace.Trace(killed, io.Discard, ftrace.Options{Filter: []string{"read_zero", "vfs_*"}})
	check(t, err)
	// The next change then has to rewrite the journal.
	check(t, killed.Stop(func([]target.Space) error { killed.FillJournal(); return nil }))
	session, err := kprobes.New(killed)
	check(t, errors.Join(err, session.Register(&kprobes.Probe{Symbol: "write_null"})))
	cut()
	<-killed.Done()
	_, _, _ = session.Close(), tracer.Close(), killed.Close() // They can no longer do anything.
	s.g.Send(tracing + "echo read_zero >set_ftrace_filter; echo function >current_tracer; echo nop >current_tracer; echo >set_ftrace_filter")

	k = dial(t, s.g, s.image)
	if out, status := s.g.Wait(); status != 0 {
		t.Errorf("the guest's ftrace failed: %s", out)
	}
	if !slices.EqualFunc(before, texts(t, k), bytes.Equal) {
		t.Error("the text is not as it was")
	}
	again := &kprobes.Probe{Symbol: "read_zero"}
	probe(t, k, again)
	if s.g.Run(copies(3)); again.Hits() != 6 {
		t.Errorf("%d hits, want 6", again.Hits())
	}
	check(t, k.Close())
	healthy(t, s.g)
}

// TestOtherGuests varies how the kernel is booted.
func TestOtherGuests(t *testing.T) {
	if !testenv.Full() {
		t.Skip("set KTEXT_FULL")
	}
	for _, test := range []struct {
		arch, append string
		cpus         int
	}{
		{"amd64", "pti=on", 3},
		{"amd64", "nokaslr maxcpus=2 preempt=full", 4},
		{"arm64", "kpti=1", 2},
		{"arm64", "nokaslr", 2},
	} {
		t.Run(fmt.Sprint(test), func(t *testing.T) {
			build := testkernel.Kernel{Arch: test.arch, Series: "6.12"}
			s := session{build, build.Boot(t, testkernel.Options{GDB: true, Append: test.append, CPUs: test.cpus, Script: "dmesg -c >/dev/null"}), build.Image(t)}
			stop := s.load("i=$((i+1))")
			for range 8 { // Where its CPUs stop is a matter of chance.
				check(t, dial(t, s.g, s.image).Close())
			}
			k := dial(t, s.g, s.image)
			var records atomic.Uint64
			session := probe(t, k,
				&kprobes.Probe{Symbol: "read_zero", Record: func(kprobes.Event) { records.Add(1) }},
				&kprobes.Probe{Module: "dummy", Symbol: "dummy_get_stats64", Record: func(kprobes.Event) { records.Add(1 << 32) }})
			s.g.Run("insmod /dummy.ko; cat /proc/net/dev; rmmod dummy; " + copies(1000))
			if session.Flush(); uint32(records.Load()) != 2000 || records.Load()>>32 == 0 {
				t.Errorf("%d records of the kernel, and %d of the module", uint32(records.Load()), records.Load()>>32)
			}
			check(t, k.Close())
			stop()
			s.everySite(t)
		})
	}
}

func TestGuestIsKilled(t *testing.T) {
	s := boot(t, testkernel.All[0])
	k, err := kernel.Dial(s.g.GDB, s.image)
	check(t, err)
	probe(t, k, &kprobes.Probe{Symbol: "vfs_read", Record: func(kprobes.Event) {}})
	s.g.Kill()
	<-k.Done()
	if err := k.Err(); err == nil || !strings.Contains(err.Error(), "closed the connection") {
		t.Errorf("the error is %v", err)
	}
	check(t, k.Close())
}
