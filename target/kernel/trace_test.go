package kernel_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/ftrace"
	"github.com/ktext/ktext/ftrace/report"
	"github.com/ktext/ktext/ftrace/tracefile"
	"github.com/ktext/ktext/internal/detour"
	"github.com/ktext/ktext/kprobes"
	"github.com/ktext/ktext/patch"
	"github.com/ktext/ktext/target"
	"github.com/ktext/ktext/target/kernel"
)

const tracing = "cd /sys/kernel/tracing; "

// copies makes n calls of read_zero and of write_null on each CPU, at once.
func copies(n int) string {
	return fmt.Sprintf("for cpu in 1 2; do taskset $cpu dd if=/dev/zero of=/dev/null bs=1 count=%d 2>/tmp/dd & done; wait", n)
}

func (s session) countsEqualLinux(t *testing.T) {
	functions := []string{"read_zero", "write_null", "do_exit", "bprm_execve"}
	work := copies(2000)
	// The shell that sets the probes up does not fork while they are on.
	var setUp string
	for _, f := range functions {
		setUp += "echo 'p:" + f + " " + f + "' >>kprobe_events; "
	}
	profile := s.g.Run(tracing + setUp + "echo 1 >events/kprobes/enable; (" + work + "); echo 0 >events/kprobes/enable; cat kprobe_profile; echo >kprobe_events")

	k := dial(t, s.g, s.image)
	var points []kprobes.Point
	for _, f := range functions {
		points = append(points, &kprobes.Probe{Symbol: f})
	}
	var handled, returned, recorded atomic.Uint64
	session := probe(t, k, append(points,
		&kprobes.Probe{Symbol: "do_exit", Pre: func(kprobes.Hit) kprobes.Verdict { handled.Add(1); return kprobes.Continue }},
		&kprobes.ReturnProbe{Symbol: "bprm_execve", Return: func(kprobes.Hit, kprobes.Call) { returned.Add(1) }},
		&kprobes.Probe{Symbol: "write_null", Values: []kprobes.Value{kprobes.Arg(2)}, Record: func(e kprobes.Event) { recorded.Add(e.Values[0]) }},
	)...)
	// The console's shell forks for each command: keep that one from ending.
	s.g.Send("(" + work + "); echo done; read -r line")
	s.g.Expect("done\n")
	session.Flush()
	counts := kprobes.Counts(points...)
	for i, f := range functions {
		if !slices.ContainsFunc(strings.Split(profile, "\n"), func(line string) bool {
			return slices.Equal(strings.Fields(line), []string{f, fmt.Sprint(counts[i].Hits), "0"})
		}) {
			t.Errorf("%s: %+v, and Linux counts:\n%s", f, counts[i], profile)
		}
	}
	if counts[0].Mode != kprobes.JumpToAction || counts[0].Hits != 4000 {
		t.Errorf("read_zero: %+v", counts[0])
	}
	if handled.Load() != counts[2].Hits || returned.Load() != counts[3].Hits || recorded.Load() != 4000 {
		t.Errorf("%d exits handled, %d execs returned, %d bytes recorded; the counts are %+v", handled.Load(), returned.Load(), recorded.Load(), counts)
	}
	s.g.Run("")

	for _, name := range []string{"get_kprobe", "notify_die"} {
		if err := session.Register(&kprobes.Probe{Symbol: name}); err == nil || !strings.Contains(err.Error(), "blacklist") {
			t.Errorf("a probe on %s: %v", name, err)
		}
	}
}

func trace(t testing.TB, k *kernel.Kernel, o ftrace.Options, work func()) (*tracefile.Reader, ftrace.Coverage) {
	t.Helper()
	var file bytes.Buffer
	tracer, err := ftrace.Trace(k, &file, o)
	check(t, err)
	work()
	check(t, tracer.Close())
	if lost := tracer.Coverage().Lost; lost != 0 {
		t.Errorf("%d events were lost", lost)
	}
	r, err := tracefile.NewReader(&file)
	check(t, err)
	return r, tracer.Coverage()
}

func summary(t testing.TB, r *tracefile.Reader) map[string]report.Row {
	t.Helper()
	rows, err := report.Summarize(r, report.ByTotal)
	check(t, err)
	byName := map[string]report.Row{}
	for _, row := range rows {
		byName[row.Function] = row
	}
	return byName
}

func (s session) modes(t *testing.T) {
	k := dial(t, s.g, s.image)
	filter := []string{"ksys_read", "vfs_read", "read_zero"}
	// The graph's events fill the rings twice over.
	for mode, n := range map[tracefile.Mode]int{tracefile.Graph: 25000, tracefile.Entry: 500, tracefile.Count: 500} {
		r, _ := trace(t, k, ftrace.Options{Mode: mode, Filter: filter}, func() { s.g.Run(copies(n)) })
		rows := summary(t, r)
		inner, outer := rows["read_zero"], rows["vfs_read"]
		if inner.Calls != uint64(2*n) || outer.Calls < inner.Calls {
			t.Errorf("%v: %+v", mode, rows)
		}
		if mode == tracefile.Graph && (inner.Total <= 0 || outer.Total-outer.Self != inner.Total || inner.Estimated != 0) {
			t.Errorf("read_zero is not timed inside vfs_read: %+v", rows)
		}
	}
	// A call that never returns ends with its task, and not with the trace.
	r, _ := trace(t, k, ftrace.Options{Filter: []string{"do_exit", "hrtimer_nanosleep"}}, func() { s.g.Run("/bin/true; /bin/usleep 1000000") })
	if rows := summary(t, r); rows["do_exit"].Calls < 2 || rows["do_exit"].Total >= rows["hrtimer_nanosleep"].Total || rows["hrtimer_nanosleep"].Total.Seconds() < 0.95 {
		t.Errorf("around a sleep of a second: %+v", rows)
	}
	r, _ = trace(t, k, ftrace.Options{Mode: tracefile.Stack, Filter: filter}, func() { s.g.Run(copies(1)) })
	for _, err := r.Next(); !errors.Is(err, io.EOF); _, err = r.Next() {
		check(t, err)
	}
	var deepest []string
	for _, frame := range r.Deepest {
		deepest = append(deepest, r.Funcs[frame.Func].Name)
	}
	if !slices.Equal(deepest, filter) {
		t.Errorf("the deepest stack is %v", deepest)
	}
}

// texts returns all loaded text, less what the kernel changes by itself.
func texts(t testing.TB, k *kernel.Kernel) (all [][]byte) {
	for _, m := range modules(t, k) {
		text := make([]byte, m.Len())
		check(t, k.Guest().Read(m.Start, text))
		guards, err := m.Object.(target.Guarded).Guards()
		check(t, err)
		for _, g := range guards {
			if g.Reason == "a jump label" {
				clear(text[g.Start+m.Bias-m.Start:][:g.Len()])
			}
		}
		all = append(all, text)
	}
	return all
}

func (s session) everySite(t *testing.T) {
	s.g.Run("insmod /dummy.ko")
	defer s.g.Run("rmmod dummy")
	k := dial(t, s.g, s.image)
	before, sites := texts(t, k), 0
	for _, m := range modules(t, k) {
		list, err := m.Object.Sites()
		check(t, err)
		sites += len(list)
	}
	stop := s.load("cat /proc/self/maps >/tmp/maps")
	for _, mode := range []tracefile.Mode{tracefile.Count, tracefile.Graph} {
		r, coverage := trace(t, k, ftrace.Options{Mode: mode, Filter: []string{"*", "*:mod:dummy"}}, func() {
			s.g.Run("cat /proc/net/dev; " + copies(10))
		})
		t.Logf("%v: %d of %d sites, %d with an exit that is not hooked", mode, coverage.Traced, sites, len(coverage.Estimated))
		if coverage.Traced != sites {
			t.Errorf("%v: %d of %d sites are on: %v", mode, coverage.Traced, sites, coverage.Untraced[:min(10, len(coverage.Untraced))])
		}
		if rows := summary(t, r); rows["read_zero"].Calls != 20 || rows["dummy_get_stats64"].Calls != 1 || len(rows) < 500 {
			t.Errorf("%v: %d functions ran, with %+v and %+v", mode, len(rows), rows["read_zero"], rows["dummy_get_stats64"])
		}
		if !slices.EqualFunc(before, texts(t, k), bytes.Equal) {
			t.Errorf("%v: the text is not as it was", mode)
		}
	}
	check(t, k.Close())
	stop()
	healthy(t, s.g)
}

func (s session) handBack(t *testing.T) {
	const on, off = tracing + "echo %s >set_ftrace_filter; echo function >current_tracer", tracing + "echo nop >current_tracer; echo >set_ftrace_filter"
	s.g.Run(fmt.Sprintf(on, "write_null"))
	k := dial(t, s.g, s.image)
	taken, kept := &kprobes.Probe{Symbol: "read_zero"}, &kprobes.Probe{Symbol: "mmap_zero"}
	session := probe(t, k, taken, kept)
	late := &kprobes.Probe{Symbol: "write_null"}
	if err := session.Register(late); !errors.Is(err, detour.ErrHeld) {
		t.Errorf("a probe on a site that Linux holds: %v", err)
	}

	s.g.Run(off + "; " + fmt.Sprintf(on, "read_zero") + "; " + copies(3))
	if _, why := taken.Mode(); !errors.Is(why, detour.ErrHeld) || taken.Hits() != 0 {
		t.Errorf("a probe that was handed back has %d hits: %v", taken.Hits(), why)
	}
	if mode, why := kept.Mode(); mode != kprobes.JumpToAction {
		t.Errorf("another probe is now %v: %v", mode, why)
	}
	if n := number(t, s.g, tracing+"grep -c read_zero trace", 10); n != 6 {
		t.Errorf("Linux traced %d calls, want 6", n)
	}
	s.g.Run(off)
	check(t, session.Register(late))
	s.g.Run(copies(3))
	if taken.Hits() != 6 || late.Hits() != 6 {
		t.Errorf("%d and %d hits once Linux has let go, want 6", taken.Hits(), late.Hits())
	}

	// Linux's kprobes would copy our jump.
	hits := s.g.Run(tracing + "echo 'p:p read_zero' >kprobe_events; echo 1 >events/kprobes/enable; (" + copies(3) + "); echo 0 >events/kprobes/enable; cat kprobe_profile; echo >kprobe_events")
	if !slices.Equal(strings.Fields(hits), []string{"p", "6", "0"}) {
		t.Errorf("Linux's kprobe on ours has %q", hits)
	}
	check(t, k.Close())
	healthy(t, s.g)
}

// moduleSites traces a module that loads later, and compares its sites as we
// and Linux turn them on.
func (s session) moduleSites(t *testing.T) {
	k := dial(t, s.g, s.image)
	r, _ := trace(t, k, ftrace.Options{Mode: tracefile.Entry, Filter: []string{"dummy_setup:mod:dummy"}}, func() {
		s.g.Run("insmod /dummy.ko numdummies=2; rmmod dummy; insmod /dummy.ko")
	})
	defer s.g.Run("rmmod dummy")
	if rows := summary(t, r); rows["dummy_setup"].Calls == 0 {
		t.Errorf("the calls of the module's init function were missed: %v", rows)
	}

	m := modules(t, k)[1]
	sites, err := m.Object.Sites()
	check(t, err)
	off := texts(t, k)[1]
	s.g.Run(tracing + "echo ':mod:dummy' >set_ftrace_filter; echo function >current_tracer")
	on := arch.Code{Addr: m.Start, Bytes: texts(t, k)[1]}
	s.g.Run(tracing + "echo nop >current_tracer; echo >set_ftrace_filter")
	backend := k.Backend().(arch.Prober)
	patcher := patch.New(k.Guest(), backend)
	check(t, k.Stop(func([]target.Space) error {
		for _, site := range sites {
			fn := m.Object.Funcs()[target.FuncAt(m.Object.Funcs(), site.Addr)]
			var entry uint64
			if start := site.Window().Start; start < fn.Start {
				entry = start
			}
			_, linux, ok := backend.Recognize(on, arch.Query{Entry: entry, Func: fn.Range, Module: true})
			if !ok || linux.Kind != arch.Calling {
				return fmt.Errorf("Linux has not turned %s on", fn.Name)
			}
			ours := make([]byte, site.Form.Size)
			err := errors.Join(patcher.Set(site.Site, site.State, linux), k.Guest().Read(site.Window().Start, ours), patcher.Set(site.Site, linux, site.State))
			if want := on.At(site.Window().Start, len(ours)); err != nil || !bytes.Equal(ours, want) {
				t.Errorf("%s: ours is %x, Linux's %x: %v", fn.Name, ours, want, err)
			}
		}
		return nil
	}))
	if !bytes.Equal(off, texts(t, k)[1]) {
		t.Error("the module's text is not as it was")
	}

	// A site that was written by hand is handed back too.
	site, size := sites[0].Addr, backend.ABI().Jump.Len
	jump, err := backend.AppendJump(nil, site, site+uint64(size))
	check(t, errors.Join(err, patcher.Replace(site, m.Object.Text()[0].At(site, size), jump)))
	s.g.Run(tracing + "echo ':mod:dummy' >set_ftrace_filter; echo function >current_tracer; echo nop >current_tracer")
	healthy(t, s.g)
}

// redirect sends a function of the kernel to an empty one of a module. Its
// caller then needs the kernel's TOC to find the lock that it releases.
func (s session) redirect(t *testing.T) {
	s.g.Run("insmod /dummy.ko")
	defer s.g.Run("rmmod dummy")
	k := dial(t, s.g, s.image)
	list, toc := modules(t, k), k.Backend().(arch.Prober).ABI().TOC
	var inModule, back []uint64
	note := func(tocs *[]uint64, hit kprobes.Hit) {
		if *tocs = append(*tocs, 0); toc != arch.NoReg {
			(*tocs)[len(*tocs)-1] = hit.Regs()[toc]
		}
	}
	session := probe(t, k,
		&kprobes.Redirect{From: "uts_proc_notify", To: "dummy:set_multicast_list"},
		&kprobes.Probe{Module: "dummy", Symbol: "set_multicast_list", Pre: func(hit kprobes.Hit) kprobes.Verdict {
			note(&inModule, hit)
			return kprobes.Continue
		}})
	s.g.Send("echo ready; read -r line; hostname $line; echo done; read -r line")
	s.g.Expect("ready\n")
	check(t, session.Register(&kprobes.Probe{Symbol: "up_write", Pre: func(hit kprobes.Hit) kprobes.Verdict {
		if len(back) < len(inModule) {
			note(&back, hit)
		}
		return kprobes.Continue
	}}))
	s.g.Send("first")
	s.g.Expect("done\n")
	check(t, k.Close())
	s.g.Run("")
	if !slices.Equal(inModule, []uint64{list[1].TOC}) || !slices.Equal(back, []uint64{list[0].TOC}) || toc != arch.NoReg && list[0].TOC == list[1].TOC {
		t.Errorf("the TOC was %x in the module, which has %x, and then %x; the kernel has %x", inModule, list[1].TOC, back, list[0].TOC)
	}
	if got := s.g.Run("hostname; hostname second; hostname"); got != "first\nsecond\n" {
		t.Errorf("the host's names were %q", got)
	}
	healthy(t, s.g)
}
