//go:build linux && (amd64 || arm64 || ppc64le)

package suite

import (
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/ftrace"
	"github.com/ktext/ktext/kprobes"
)

// bothWays runs f on each machine, for jumps and for traps.
func bothWays(t *testing.T, f func(t *testing.T, m machine, traps kprobes.Traps)) {
	each(t, func(t *testing.T, m machine) {
		t.Run("jump", func(t *testing.T) { f(t, m, kprobes.TrapsIfOwned) })
		t.Run("trap", func(t *testing.T) { f(t, m, kprobes.TrapsAlways) })
	})
}

func (r *run) checkModes(traps kprobes.Traps, points ...kprobes.Point) {
	r.t.Helper()
	for i, c := range kprobes.Counts(points...) {
		if c.Mode == kprobes.Off || (c.Mode == kprobes.Trap) != (traps == kprobes.TrapsAlways) {
			r.t.Errorf("point %d is probed by %v: %v", i, c.Mode, c.Why)
		}
	}
}

// untouched is what the case "results" computes by itself.
const untouched = "-5 5 1 -2000, -2 6 0 -1000, 1 7 1 0, 4 8 0 1000, 7 9 1 2000"

func (r *run) checkResults(want string) {
	r.t.Helper()
	equal(r.t, "the results", strings.Join(r.results(), ", "), want)
}

func TestHandlersChangeThePath(t *testing.T) {
	bothWays(t, func(t *testing.T, m machine, traps kprobes.Traps) {
		r := m.launch(t, "hard", "results")
		steps := r.instructions(r.module("hard"), func(name string) bool { return name == "p_steps" })
		points := []kprobes.Point{
			&kprobes.Probe{Symbol: "p_leaf", Traps: traps, Pre: func(h kprobes.Hit) kprobes.Verdict {
				if int64(h.Arg(0)) < 0 {
					return h.Return(99)
				}
				return kprobes.Continue
			}},
			&kprobes.Probe{Symbol: "p_steps", Offset: uint64(steps[0].Len), Traps: traps, Pre: func(h kprobes.Hit) kprobes.Verdict {
				return h.Jump(h.PC() + uint64(steps[1].Len))
			}},
			&kprobes.Probe{Module: "hard", Addr: steps[2].Addr, Traps: traps},
			&kprobes.ReturnProbe{Symbol: "p_even", Traps: traps, Return: func(h kprobes.Hit, _ kprobes.Call) { h.SetResult(h.Result() + 10) }},
			&kprobes.Probe{Symbol: "p_ten", Traps: traps, Pre: func(h kprobes.Hit) kprobes.Verdict {
				sure(errors.Join(h.SetArg(1, 3), h.SetArg(9, h.Arg(9)+2)))
				return kprobes.Continue
			}},
		}
		s := r.session(points...)
		r.checkModes(traps, points...)
		r.finish()
		r.checkClean(s)
		r.checkResults("99 3 11 3, 99 4 10 1003, 1 5 21 2003, 4 6 20 3003, 7 7 31 4003")
		equal(t, "hits after the skipped instruction", kprobes.Counts(points[2])[0].Hits, 5)
	})
}

// On arm64 the thread stops on a landing pad, and goes on at what is none.
func TestHandlerReturnsFromAnIndirectCall(t *testing.T) {
	bothWays(t, func(t *testing.T, m machine, traps kprobes.Traps) {
		build(t, m.Toolchain, "libplug.so")
		r := m.launch(t, "hard", "loaded_twice")
		p := &kprobes.Probe{Module: "libplug.so", Symbol: "framed", Traps: traps, Pre: func(h kprobes.Hit) kprobes.Verdict { return h.Return(h.Arg(0) + 5) }}
		s := r.session(p)
		r.finish()
		r.checkClean(s)
		equal(t, "hits", p.Hits(), 2)
	})
}

func TestConditionsAndRecords(t *testing.T) {
	bothWays(t, func(t *testing.T, m machine, traps kprobes.Traps) {
		var conditions []kprobes.Condition
		var points []kprobes.Point
		for op := kprobes.Equal; op <= kprobes.GreaterOrEqual; op++ {
			for _, c := range []kprobes.Condition{
				{Operand: 1}, {Operand: 1, Signed: true}, {Operand: ^uint64(0), Signed: true}, {Operand: 1 << 40},
				{Operand: 0xfe, Bits: 8}, {Operand: 0xffff, Bits: 16, Signed: true}, {Operand: 0xffffffff, Bits: 32}, {Bits: 1},
			} {
				c.Value, c.Op = kprobes.Arg(0), op
				conditions, points = append(conditions, c), append(points, &kprobes.Probe{Symbol: "p_leaf", If: []kprobes.Condition{c}, Traps: traps})
			}
		}
		var fromRegister, fromStack []int64
		var times []int64
		record := func(symbol string, arg int, into *[]int64) kprobes.Point {
			return &kprobes.Probe{
				Symbol: symbol, Traps: traps, Values: []kprobes.Value{kprobes.Const(1 << 50), kprobes.Arg(arg)},
				If: []kprobes.Condition{{Value: kprobes.Arg(arg), Op: kprobes.NotEqual}, {Value: kprobes.Arg(arg), Op: kprobes.Less, Operand: 2, Signed: true}},
				Record: func(e kprobes.Event) {
					if *into = append(*into, int64(e.Values[0]>>50*e.Values[1])); arg == 0 {
						times = append(times, e.Time)
					}
				},
			}
		}
		r := m.launch(t, "hard", "results")
		points = append(points, record("p_steps", 0, &fromRegister), record("p_ten", 9, &fromStack))
		s := r.session(points...)
		r.checkModes(traps, points...)
		r.finish()
		r.checkClean(s)
		r.checkResults(untouched)
		for i, count := range kprobes.Counts(points...)[:len(conditions)] {
			var want uint64
			for arg := int64(-2); arg < 3; arg++ {
				if conditions[i].Holds(uint64(arg)) {
					want++
				}
			}
			if count.Hits != want {
				t.Errorf("%+v held %d times, want %d", conditions[i], count.Hits, want)
			}
		}
		if want := []int64{-2, -1, 1}; !slices.Equal(fromRegister, want) || !slices.Equal(fromStack, want) || !slices.IsSorted(times) {
			t.Errorf("recorded %d at %d and %d, want %d", fromRegister, times, fromStack, want)
		}
	})
}

func TestAPanicLeavesTheProgramRunning(t *testing.T) {
	spoil := func(h kprobes.Hit) {
		*h.Regs() = arch.Regs{}
		panic("on purpose")
	}
	for name, point := range map[string]func(kprobes.Traps) kprobes.Point{
		"pre": func(traps kprobes.Traps) kprobes.Point {
			return &kprobes.Probe{Symbol: "p_leaf", Traps: traps, Pre: func(h kprobes.Hit) kprobes.Verdict { spoil(h); return kprobes.Diverted }}
		},
		"post": func(kprobes.Traps) kprobes.Point { return &kprobes.Probe{Symbol: "p_leaf", Post: spoil} },
		"return": func(traps kprobes.Traps) kprobes.Point {
			return &kprobes.ReturnProbe{Symbol: "p_leaf", Traps: traps, Return: func(h kprobes.Hit, _ kprobes.Call) { spoil(h) }}
		},
		"record": func(traps kprobes.Traps) kprobes.Point {
			return &kprobes.Probe{Symbol: "p_leaf", Traps: traps, Record: func(kprobes.Event) { panic("on purpose") }}
		},
	} {
		t.Run(name, func(t *testing.T) {
			bothWays(t, func(t *testing.T, m machine, traps kprobes.Traps) {
				r := m.launch(t, "hard", "results", "waits")
				s := r.session(point(traps))
				r.until("ready")
				s.Flush()
				if err := s.Err(); err == nil || !strings.Contains(err.Error(), "on purpose") {
					t.Fatalf("got %v, want the panic", err)
				}
				<-s.Done()
				r.checkRestored()
				r.release()
				r.finish()
				r.checkResults(untouched)
			})
		})
	}
}

func TestRedirectIntoALibraryThatComesAndGoes(t *testing.T) {
	bothWays(t, func(t *testing.T, m machine, traps kprobes.Traps) {
		build(t, m.Toolchain, "libplug.so")
		r := m.launch(t, "hard", "redirected")
		s := r.session(&kprobes.Redirect{From: "replaced", To: "libplug:replacement", Original: "original", Traps: traps})
		r.finish()
		r.checkClean(s)
		r.checkResults("10, 115, 122, 20")
	})
}

func TestNamesOfFunctions(t *testing.T) {
	each(t, func(t *testing.T, m machine) {
		build(t, m.Toolchain, "libplug.so")
		for _, tier := range []tier{actionTier, trapTier, returnTier} {
			t.Run("late/"+tier.name, func(t *testing.T) {
				r := m.launch(t, "hard", "libraries")
				w := tier.watch(r, []subject{{"libplug.so", "picked"}, {"libplug.so", "versioned"}})
				r.finish()
				w.check()
			})
		}
		t.Run("resolved", func(t *testing.T) {
			r := m.launch(t, "hard", "loaded_early")
			r.until("ready")
			w := actionTier.watch(r, []subject{{"libplug.so", "picked"}})
			r.release()
			r.finish()
			w.check()
		})
		for _, program := range []string{"hard", "static", "stripped"} {
			t.Run(program, func(t *testing.T) {
				r := m.launch(t, program, "names", "tail_calls")
				var compared atomic.Uint64
				alias := &kprobes.Probe{Symbol: "other_name"}
				twins := &kprobes.Probe{Symbol: "p_twin"}
				s := r.session(alias, twins, &kprobes.Probe{Symbol: "strcmp", Pre: func(h kprobes.Hit) kprobes.Verdict {
					if text, _ := h.CString(h.Arg(0), make([]byte, 8)); string(text) == "a" || string(text) == "b" {
						compared.Add(1)
					}
					return kprobes.Continue
				}})
				r.finish()
				r.checkClean(s)
				equal(t, "calls by either name", alias.Hits(), 2)
				equal(t, "calls of both functions of one name", twins.Hits(), 2)
				equal(t, "calls of an IFUNC", compared.Load(), 1)
			})
		}
	})
}

func TestBadPlacesAreRefused(t *testing.T) {
	each(t, func(t *testing.T, m machine) {
		r := m.launch(t, "hard", "plain")
		s := r.session()
		bad := map[string]*kprobes.Probe{"middle": {Symbol: "p_steps", Offset: 1}, "names data": {Symbol: "load_length"}}
		switch m.Arch {
		case "amd64":
			bad["in data"] = &kprobes.Probe{Symbol: "p_data_inside", Offset: 2}
		case "arm64":
			bad["in data"] = &kprobes.Probe{Symbol: "p_literals", Offset: 32}
			bad["exclusive"] = &kprobes.Probe{Symbol: "p_exclusive", Offset: 8}
		default:
			bad["exclusive"] = &kprobes.Probe{Symbol: "p_exclusive", Offset: 12}
		}
		for reason, p := range bad {
			good := &kprobes.Probe{Symbol: "p_leaf"}
			if err := s.Register(good, p); !errors.Is(err, syscall.EINVAL) || !strings.Contains(err.Error(), reason) {
				t.Errorf("got %v, want a refusal with %q", err, reason)
			}
		}
		r.must(s.Close())
		r.checkRestored()
		r.finish()
	})
}

func TestSetOptimization(t *testing.T) {
	each(t, func(t *testing.T, m machine) {
		r := m.launch(t, "hard", "works_alone", "waits", "works_alone", "waits", "works_alone")
		var seen atomic.Uint64
		points := []kprobes.Point{&kprobes.Probe{Symbol: "p_leaf"}, &kprobes.Probe{Symbol: "p_steps", Pre: counter(&seen)}, &kprobes.ReturnProbe{Symbol: "p_even"}}
		s := r.session(points...)
		for _, traps := range []kprobes.Traps{kprobes.TrapsAlways, kprobes.TrapsIfOwned} {
			r.until("ready")
			r.must(s.SetOptimization(traps != kprobes.TrapsAlways))
			r.checkModes(traps, points...)
			r.release()
		}
		r.finish()
		r.checkClean(s)
		for _, c := range kprobes.Counts(points...) {
			equal(t, "hits", c.Hits, 300)
		}
	})
}

func TestProbeSharesAnFtraceSite(t *testing.T) {
	bothWays(t, func(t *testing.T, m machine, traps kprobes.Traps) {
		r := m.launch(t, "sited", "works_alone", "waits", "works_alone", "waits", "works_alone", "waits")
		sites, err := ftrace.Attach(r.Target, ftrace.Trampolines{})
		r.must(err)
		var traced atomic.Uint64
		_, err = sites.Register(ftrace.Ops{Filter: []string{"p_leaf"}, Func: func(*ftrace.Call) { traced.Add(1) }})
		r.must(err)
		p := &kprobes.Probe{Symbol: "p_leaf", Traps: traps}
		s := r.session()
		for _, change := range []func() error{func() error { return s.Register(p) }, sites.Close} {
			r.until("ready")
			r.must(change())
			r.release()
		}
		r.until("ready")
		// The site of ppc64's -pg follows the prologue, so the probe is not on it.
		if list := get(s.List()); m.Native() && strings.Contains(list[0], "[FTRACE]") == strings.HasPrefix(m.Arch, "ppc64") {
			t.Errorf("the list is %q", list)
		}
		r.must(s.Close())
		r.checkRestored()
		r.release()
		r.finish()
		equal(t, "calls that ftrace saw", traced.Load(), 200)
		equal(t, "hits", p.Hits(), 200)
	})
}

func TestMaxActive(t *testing.T) {
	r := here.launch(t, "hard", "sleeping_calls")
	sleeps := &kprobes.ReturnProbe{Symbol: "p_sleeps", MaxActive: 5}
	s := r.session(sleeps)
	r.finish()
	r.checkClean(s)
	equal(t, "the count", [2]uint64{sleeps.Hits(), sleeps.Missed()}, [2]uint64{5, 7})

	// The calls in which a process ends are not under way for ever.
	r = here.launch(t, "hard", "children_end_in_a_call")
	ends := &kprobes.ReturnProbe{Symbol: "p_ends", MaxActive: 2}
	r.session(ends)
	r.finish()
	equal(t, "the count", [2]uint64{ends.Hits(), ends.Missed()}, [2]uint64{1, 0})
}
