//go:build linux && amd64

package detour_test

import (
	"bytes"
	"os/exec"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/internal/detour"
	"github.com/ktext/ktext/internal/testenv"
	"github.com/ktext/ktext/target"
	"github.com/ktext/ktext/target/process"
)

// session is a program that is held at its start, and its engine.
type session struct {
	*detour.Engine
	tb      testing.TB
	process *process.Process
	modules []target.Module
	output  bytes.Buffer
}

func launch(tb testing.TB, program string, args ...string) *session {
	tb.Helper()
	s := &session{tb: tb}
	cmd := exec.Command(program, args...)
	cmd.Stdout, cmd.Stderr = &s.output, &s.output
	var err error
	s.process, err = process.Launch(cmd)
	s.must(err)
	tb.Cleanup(func() { s.must(s.process.Close()) })
	s.acquire()
	return s
}

func (s *session) acquire() {
	s.tb.Helper()
	var err error
	s.Engine, err = detour.Acquire(s.process)
	s.must(err)
	cancel, err := s.Watch(func(m target.Module, _ bool) { s.modules = append(s.modules, m) })
	s.must(err)
	cancel()
}

func (s *session) must(err error) {
	s.tb.Helper()
	if err != nil {
		s.tb.Fatal(err)
	}
}

func (s *session) hook(symbol string, a detour.Action, traps detour.Traps) *detour.Hook {
	main := s.modules[0].Object
	return &detour.Hook{Object: main, Addr: main.Lookup(symbol)[0].Addr, Action: a, Traps: traps}
}

// finish runs the program to a good end, and returns its output.
func (s *session) finish() string {
	s.tb.Helper()
	s.must(s.process.Resume())
	status, err := s.process.Wait()
	s.must(err)
	s.must(s.Release())
	s.must(s.Err())
	if status != 0 || s.Lost() != 0 {
		s.tb.Fatalf("status %#x, %d hits lost\n%s", status, s.Lost(), &s.output)
	}
	return strings.TrimSpace(s.output.String())
}

// tally is a sink that counts, and checks that each thread's time goes on.
type tally struct {
	hits, backwards uint64
	last            map[detour.ThreadID]uint64
}

func (c *tally) Marks(t detour.ThreadID, marks []detour.Event) {
	last := c.last[t]
	for _, m := range marks {
		if m.Ticks < last {
			c.backwards++
		}
		last = m.Ticks
	}
	c.last[t] = last
	c.hits += uint64(len(marks))
}

func (c *tally) Record(t detour.ThreadID, e detour.Event, values []uint64) {
	if len(values) == 2 && values[0] == 0 && values[1] == 42 {
		c.Marks(t, []detour.Event{e})
	}
}
func (*tally) ThreadEnded(detour.ThreadID) {}
func (*tally) Idle()                       {}

// meter makes a hook on leaf, and a way to read how often it was hit.
type meter func(s *session) (*detour.Hook, func() uint64)

func handlerMeter(traps detour.Traps, post bool) meter {
	return func(s *session) (*detour.Hook, func() uint64) {
		var hits atomic.Uint64
		h := &detour.Handler{Pre: func(*detour.Hit) bool { hits.Add(1); return false }}
		if post {
			h = &detour.Handler{Post: func(*detour.Hit) { hits.Add(1) }}
		}
		return s.hook("leaf", h, traps), hits.Load
	}
}

func countMeter(traps detour.Traps) meter {
	return func(s *session) (*detour.Hook, func() uint64) {
		h := s.hook("leaf", &detour.Count{}, traps)
		return h, func() uint64 { return s.Counts([]*detour.Hook{h})[0] }
	}
}

func sinkMeter(action func(detour.Sink) detour.Action) meter {
	return func(s *session) (*detour.Hook, func() uint64) {
		sink := &tally{last: map[detour.ThreadID]uint64{}}
		return s.hook("leaf", action(sink), 0), func() uint64 {
			if sink.backwards > 0 {
				s.tb.Errorf("time went backwards %d times", sink.backwards)
			}
			return sink.hits
		}
	}
}

var meters = []struct {
	name  string
	calls int
	meter meter
}{
	{"count", 20_000_000, countMeter(0)},
	{"mark", 3_000_000, sinkMeter(func(s detour.Sink) detour.Action { return &detour.Mark{Sink: s} })},
	{"record", 1_000_000, sinkMeter(func(s detour.Sink) detour.Action {
		// The first value loads through a null pointer, which must give zero.
		return &detour.Record{Sink: s, Values: []detour.Value{{Reg: arch.NoReg, Loads: []int32{8}}, {Reg: arch.NoReg, Const: 42}}}
	})},
	{"handler", 50_000, handlerMeter(0, false)},
	{"trap", 1000, handlerMeter(detour.Always, false)},
	{"post", 1000, handlerMeter(0, true)},
	{"trap-count", 1000, countMeter(detour.Always)},
}

func TestHitsAreExactUnderSignals(t *testing.T) {
	program := testenv.AMD64.Build(t, "threads", "-O2", "-pthread", "testdata/threads.c")
	for _, m := range meters {
		t.Run(m.name, func(t *testing.T) {
			s := launch(t, program, strconv.Itoa(m.calls), "6", "storm")
			hook, hits := m.meter(s)
			s.must(s.Change([]*detour.Hook{hook}, nil))
			if want, got := s.finish(), strconv.FormatUint(hits(), 10); got != want {
				t.Errorf("%s hits, but the program made %s calls", got, want)
			}
		})
	}
}

func BenchmarkHit(b *testing.B) {
	program := testenv.AMD64.Build(b, "threads", "-O2", "-pthread", "testdata/threads.c")
	for _, m := range meters {
		b.Run(m.name, func(b *testing.B) {
			s := launch(b, program, strconv.Itoa(b.N), "1")
			hook, _ := m.meter(s)
			s.must(s.Change([]*detour.Hook{hook}, nil))
			b.ResetTimer()
			s.finish()
		})
	}
}
