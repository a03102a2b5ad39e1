//go:build linux && (amd64 || arm64 || ppc64le)

package suite

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/ktext/ktext/ftrace"
	"github.com/ktext/ktext/ftrace/report"
	"github.com/ktext/ktext/ftrace/tracefile"
	"github.com/ktext/ktext/internal/testenv"
	"github.com/ktext/ktext/kprobes"
	"github.com/ktext/ktext/target"
	"github.com/ktext/ktext/target/image"
)

// subject is a function to probe.
type subject struct{ module, name string }

func isProbed(name string) bool { return strings.HasPrefix(strings.TrimPrefix(name, "main."), "p_") }

// subjects lists the functions that some files of testdata want probed.
func (m machine) subjects(t *testing.T, files ...string) (list []subject) {
	for _, file := range files {
		f := get(image.Open(build(t, m.Toolchain, file)))
		for _, fn := range f.Funcs() {
			if s := (subject{file, strings.Clone(fn.Name)}); isProbed(fn.Name) && fn.Traits&target.Fragment == 0 && !slices.Contains(list, s) {
				list = append(list, s)
			}
		}
		f.Close()
	}
	if len(list) == 0 {
		t.Fatalf("%s has nothing to probe", files)
	}
	return list
}

// tier is a way of taking hits.
type tier struct {
	name string
	mode kprobes.Mode
	// point returns a point for a function, and a check of what it has seen.
	point func(s subject, traps kprobes.Traps) (kprobes.Point, func(*testing.T, tally))
}

var (
	trapTier    = tier{"trap", kprobes.Trap, handlerPoint}
	postTier    = tier{"post", kprobes.Trap, postPoint}
	handlerTier = tier{"handler", kprobes.JumpToHandler, handlerPoint}
	actionTier  = tier{"action", kprobes.JumpToAction, countPoint}
	recordTier  = tier{"record", kprobes.JumpToAction, recordPoint}
	returnTier  = tier{"return", kprobes.JumpToHandler, returnPoint}
	graphTier   = tier{name: "graph"}

	tiers = []tier{trapTier, postTier, handlerTier, actionTier, recordTier, returnTier, {"return-trap", kprobes.Trap, returnPoint}, graphTier}
)

// sparing reports whether this is a slow guest that need not try everything.
func sparing() bool { return inGuest() && !testenv.Full() }

// affordableTiers is all the tiers or, if sparing, three that use every mechanism.
func affordableTiers() []tier {
	if sparing() {
		return []tier{postTier, returnTier, graphTier}
	}
	return tiers
}

// counted returns a check of a probe's own figures, and of seen unless it is nil.
func counted(p *kprobes.Probe, seen *atomic.Uint64) (kprobes.Point, func(*testing.T, tally)) {
	return p, func(t *testing.T, want tally) {
		equal(t, p.Symbol+" hits", p.Hits(), want.calls+want.again)
		if equal(t, p.Symbol+" misses", p.Missed(), 0); seen != nil {
			equal(t, p.Symbol+" calls of Go", seen.Load(), want.calls+want.again)
		}
	}
}

func countPoint(s subject, traps kprobes.Traps) (kprobes.Point, func(*testing.T, tally)) {
	return counted(&kprobes.Probe{Module: s.module, Symbol: s.name, Traps: traps}, nil)
}

func counter(n *atomic.Uint64) func(kprobes.Hit) kprobes.Verdict {
	return func(kprobes.Hit) kprobes.Verdict {
		n.Add(1)
		return kprobes.Continue
	}
}

func handlerPoint(s subject, traps kprobes.Traps) (kprobes.Point, func(*testing.T, tally)) {
	var seen atomic.Uint64
	return counted(&kprobes.Probe{Module: s.module, Symbol: s.name, Traps: traps, Pre: counter(&seen)}, &seen)
}

func recordPoint(s subject, traps kprobes.Traps) (kprobes.Point, func(*testing.T, tally)) {
	var seen atomic.Uint64
	values := []kprobes.Value{kprobes.Arg(0), kprobes.Const(1)}
	return counted(&kprobes.Probe{Module: s.module, Symbol: s.name, Traps: traps, Values: values, Record: func(e kprobes.Event) { seen.Add(e.Values[1]) }}, &seen)
}

func postPoint(s subject, _ kprobes.Traps) (kprobes.Point, func(*testing.T, tally)) {
	var seen atomic.Uint64
	p := &kprobes.Probe{Module: s.module, Symbol: s.name, Post: func(kprobes.Hit) { seen.Add(1) }}
	// A first instruction that faults is not followed by its post handler.
	if slices.Contains([]string{"p_faults", "p_loads", "main.p_loads"}, s.name) {
		return counted(p, nil)
	}
	return counted(p, &seen)
}

func returnPoint(s subject, traps kprobes.Traps) (kprobes.Point, func(*testing.T, tally)) {
	var calls, returns, mixedUp atomic.Uint64
	p := &kprobes.ReturnProbe{
		Module: s.module, Symbol: s.name, Traps: traps, DataSize: 8,
		Entry: func(_ kprobes.Hit, c kprobes.Call) bool {
			binary.NativeEndian.PutUint64(c.Data, c.ReturnAddr)
			return calls.Add(1) > 0
		},
		Return: func(_ kprobes.Hit, c kprobes.Call) {
			if returns.Add(1); binary.NativeEndian.Uint64(c.Data) != c.ReturnAddr {
				mixedUp.Add(1)
			}
		},
	}
	return p, func(t *testing.T, want tally) {
		equal(t, s.name+" calls", calls.Load(), want.calls)
		equal(t, s.name+" returns", returns.Load(), want.returns)
		equal(t, s.name+" hits", p.Hits(), want.returns)
		equal(t, s.name+" misses", p.Missed(), 0)
		equal(t, s.name+" returns with another call's data", mixedUp.Load(), 0)
	}
}

// cramped lists the functions in which some architecture has no room for a jump.
var cramped = []string{"p_tight_return", "p_computed", "p_threaded"}

// watch is a tier at work on a run.
type watch struct {
	// check compares the hits with the program's account, after its end.
	check func()
	close func() error
}

func (tier tier) watch(r *run, subjects []subject) watch {
	r.t.Helper()
	if tier.point == nil {
		return watchGraph(r, subjects)
	}
	traps := kprobes.TrapsIfNeeded
	if tier.mode == kprobes.Trap {
		traps = kprobes.TrapsAlways
	}
	points, checks := make([]kprobes.Point, len(subjects)), make([]func(*testing.T, tally), len(subjects))
	for i, s := range subjects {
		points[i], checks[i] = tier.point(s, traps)
	}
	session := r.session(points...)
	for i, c := range kprobes.Counts(points...) {
		// A handler must see the return address before paciasp signs it.
		signs := tier.mode == kprobes.JumpToHandler && c.Why != nil && strings.Contains(c.Why.Error(), "landing pad") && subjects[i].name != "p_landing"
		if s := subjects[i]; c.Mode != tier.mode && !signs && !slices.Contains(cramped, s.name) && s.module != "libplug.so" {
			r.t.Errorf("%s is probed by %v: %v", s.name, c.Mode, c.Why)
		}
	}
	return watch{close: session.Close, check: func() {
		r.checkClean(session)
		want := r.expected()
		for i, s := range subjects {
			checks[i](r.t, want[s.name])
		}
	}}
}

func watchGraph(r *run, subjects []subject) watch {
	r.t.Helper()
	var trace bytes.Buffer
	var filter []string
	for _, s := range subjects {
		filter = append(filter, s.name+":mod:"+s.module)
	}
	tracer, err := ftrace.Trace(r.Target, &trace, ftrace.Options{Filter: filter, AllowTraps: true})
	r.must(err)
	r.t.Cleanup(func() { tracer.Close() })
	return watch{close: tracer.Close, check: func() {
		r.must(errors.Join(tracer.Close(), r.Err()))
		if c := tracer.Coverage(); len(c.Untraced) > 0 || c.Lost > 0 {
			r.t.Errorf("the trace is not whole: %v", c)
		}
		calls, estimated := map[string]uint64{}, map[string]uint64{}
		for _, row := range get(report.Summarize(get(tracefile.NewReader(&trace)), report.ByTotal)) {
			calls[row.Function] += row.Calls
			estimated[row.Function] += row.Estimated
		}
		want := r.expected()
		for _, s := range subjects {
			equal(r.t, s.name+" calls", calls[s.name], want[s.name].calls)
			if w := want[s.name]; w.calls == w.returns && estimated[s.name] > 0 {
				r.t.Logf("%s has %d estimated exits", s.name, estimated[s.name])
			}
		}
	}}
}
