//go:build linux && amd64

package kprobes_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/ktext/ktext/internal/testenv"
	"github.com/ktext/ktext/kprobes"
	"github.com/ktext/ktext/patch"
	"github.com/ktext/ktext/target/self"
)

// calc returns 2x+3.
var calc = []byte{
	0x48, 0x89, 0xf8, // 0: mov %rdi,%rax
	0x48, 0x01, 0xf8, // 3: add %rdi,%rax
	0x48, 0x83, 0xc0, 0x03, // 6: add $3,%rax
	0xc3, // 10: ret
}

// depth calls itself x times, and returns x.
var depth = []byte{
	0x31, 0xc0, // xor %eax,%eax
	0x48, 0x85, 0xff, // test %rdi,%rdi
	0x74, 0x0c, // je ret
	0x48, 0xff, 0xcf, // dec %rdi
	0xe8, 0xf1, 0xff, 0xff, 0xff, // call depth
	0x48, 0x83, 0xc0, 0x01, // add $1,%rax
	0xc3, // ret
}

// bench is a segment with those functions, and a session on it.
type bench struct {
	*kprobes.Session
	tb      testing.TB
	segment *patch.Segment
	target  *self.Target
	addrs   map[string]uint64
}

func newBench(tb testing.TB) *bench {
	b := &bench{tb: tb, segment: must(patch.NewSegment(4096)), addrs: map[string]uint64{}}
	b.target = must(self.New(b.segment))
	b.load("calc", calc)
	b.load("depth", depth)
	b.load("loop", []byte{0x0f, 0x1f, 0x44, 0x00, 0x00, 0x48, 0xff, 0xcf, 0x75, 0xf6, 0xc3}) // nop; dec %rdi; jne; ret
	// tail jumps to calc; its displacement is set once its address is known.
	at := must(b.target.Load("slot", bytes.Repeat([]byte{0xcc}, 1))) + 64
	tail := binary.LittleEndian.AppendUint32([]byte{0x48, 0xff, 0xc7, 0xe9}, uint32(b.addrs["calc"]-at-8))
	b.must(b.segment.Write(at, append(tail, bytes.Repeat([]byte{0xcc}, 8)...)))
	b.must(b.segment.Sync())
	b.must(b.target.Define("tail", at, len(tail)))
	b.addrs["tail"] = at

	before := b.text()
	b.Session = must(kprobes.New(b.target))
	tb.Cleanup(func() {
		b.must(b.Close())
		if !bytes.Equal(b.text(), before) {
			tb.Error("the text was not restored")
		}
		b.must(errors.Join(b.target.Close(), b.segment.Close()))
	})
	return b
}

func (b *bench) load(name string, code []byte) { b.addrs[name] = must(b.target.Load(name, code)) }

func (b *bench) text() []byte {
	text := make([]byte, 512)
	b.must(b.segment.Read(b.addrs["calc"], text))
	return text
}

func (b *bench) must(err error) {
	b.tb.Helper()
	if err != nil {
		b.tb.Fatal(err)
	}
}

func (b *bench) expect(name string, arg, want uint64) {
	b.tb.Helper()
	if got := must(b.target.Call(b.addrs[name], arg)); got != want {
		b.tb.Errorf("%s(%d) = %d, want %d", name, arg, got, want)
	}
}

func TestHandlersRunNewestFirstAroundTheInstruction(t *testing.T) {
	b := newBench(t)
	var log []string
	probe := func(name string) *kprobes.Probe {
		note := func(when string, h kprobes.Hit) {
			log = append(log, fmt.Sprint(name, when, h.PC()-b.addrs["calc"], "=", h.Result()))
		}
		return &kprobes.Probe{
			Symbol: "calc", Offset: 3,
			Pre:  func(h kprobes.Hit) kprobes.Verdict { note("<", h); return kprobes.Continue },
			Post: func(h kprobes.Hit) { note(">", h) },
		}
	}
	b.must(b.Register(probe("a"), probe("b")))
	b.expect("calc", 5, 13)
	if want := []string{"b<3=5", "a<3=5", "b>6=10", "a>6=10"}; !slices.Equal(log, want) {
		t.Errorf("got %q, want %q", log, want)
	}
}

func TestDivertedSkipsTheInstructionAndTheOtherHandlers(t *testing.T) {
	b := newBench(t)
	older := &kprobes.Probe{Symbol: "calc", Offset: 3, Post: func(kprobes.Hit) { t.Error("a post handler ran") }}
	skip := &kprobes.Probe{Symbol: "calc", Offset: 3, Pre: func(h kprobes.Hit) kprobes.Verdict { return h.Jump(h.PC() + 3) }}
	b.must(b.Register(older, skip))
	b.expect("calc", 5, 8)
	if older.Hits() != 0 || skip.Hits() != 1 {
		t.Errorf("hits: older %d, skip %d", older.Hits(), skip.Hits())
	}
	b.must(b.Register(&kprobes.Probe{Symbol: "calc", Pre: func(h kprobes.Hit) kprobes.Verdict { return h.Return(77) }}))
	b.expect("calc", 5, 77)
}

func TestEnableDisableAndArmAll(t *testing.T) {
	b := newBench(t)
	on, off := &kprobes.Probe{Symbol: "calc"}, &kprobes.Probe{Addr: b.addrs["calc"], Offset: 6, Disabled: true}
	b.must(b.Register(on, off))
	for i, step := range []struct {
		do      func() error
		on, off uint64
	}{
		{func() error { return b.Enable(on) }, 1, 0},
		{func() error { return b.SetArmed(false) }, 1, 0},
		{func() error { return b.SetArmed(true) }, 2, 0},
		{func() error { return b.Enable(off) }, 3, 1},
		{func() error { return b.Disable(on) }, 3, 2},
		{func() error { return b.Unregister(on, off) }, 3, 2},
	} {
		b.must(step.do())
		b.expect("calc", 1, 5)
		if on.Hits() != step.on || off.Hits() != step.off {
			t.Errorf("step %d: %d and %d hits, want %d and %d", i, on.Hits(), off.Hits(), step.on, step.off)
		}
	}
	if err := b.Enable(on); !errors.Is(err, syscall.EINVAL) {
		t.Errorf("enabling an unregistered probe: %v", err)
	}
}

func TestList(t *testing.T) {
	b := newBench(t)
	b.must(b.Register(&kprobes.Probe{Symbol: "depth", Offset: 2, Disabled: true}, &kprobes.ReturnProbe{Symbol: "depth"}))
	want := []string{
		fmt.Sprintf("%016x  k  depth+0x2  depth  [DISABLED]", b.addrs["depth"]+2),
		fmt.Sprintf("%016x  r  depth+0x0  depth  [OPTIMIZED]", b.addrs["depth"]),
	}
	if got := must(b.List()); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestABadPointUndoesItsBatch(t *testing.T) {
	b := newBench(t)
	before := b.text()
	good := &kprobes.Probe{Symbol: "calc"}
	for _, c := range []struct {
		bad   kprobes.Point
		errno syscall.Errno
		says  string
	}{
		{&kprobes.Probe{Symbol: "cacl"}, syscall.ENOENT, "did you mean calc"},
		{&kprobes.Probe{Symbol: "calc", Offset: 1}, syscall.EINVAL, "middle of the instruction"},
		{&kprobes.Probe{Symbol: "calc", Offset: 1, Disabled: true}, syscall.EINVAL, "middle of the instruction"},
		{&kprobes.Probe{Symbol: "calc", Addr: 1}, syscall.EINVAL, "either"},
		{&kprobes.Probe{Addr: 0x1000}, syscall.EINVAL, "not in the text"},
		{&kprobes.Probe{Symbol: "calc", Offset: 10, Post: func(kprobes.Hit) {}}, syscall.EINVAL, "needs a trap"},
		{&kprobes.Probe{Symbol: "calc", Values: []kprobes.Value{kprobes.Reg("x99")}}, syscall.EINVAL, "x99"},
		{&kprobes.ReturnProbe{Addr: b.addrs["calc"] + 3}, syscall.EINVAL, "start of a function"},
		{&kprobes.ReturnProbe{Symbol: "calc", DataSize: 4097}, syscall.E2BIG, "4096"},
		{&kprobes.Redirect{From: "calc", To: "calc"}, syscall.EINVAL, "itself"},
		{good, syscall.EINVAL, "registered already"},
	} {
		err := b.Register(good, c.bad)
		which, ok := errors.AsType[*kprobes.Error](err)
		if !ok || which.Index != 1 || !errors.Is(err, c.errno) || !strings.Contains(err.Error(), c.says) {
			t.Errorf("got %v, want %v about %q for the second point", err, c.errno, c.says)
		}
		if len(must(b.List())) != 0 || !bytes.Equal(b.text(), before) {
			t.Fatalf("after %v, a probe is left", err)
		}
	}
}

func TestReturnProbesPairCallsAndCountMisses(t *testing.T) {
	b := newBench(t)
	probe := &kprobes.ReturnProbe{
		Symbol: "depth", DataSize: 8, MaxActive: 4,
		Entry: func(h kprobes.Hit, c kprobes.Call) bool {
			binary.LittleEndian.PutUint64(c.Data, h.Arg(0))
			return h.Arg(0) != 9
		},
		Return: func(h kprobes.Hit, c kprobes.Call) {
			if arg := binary.LittleEndian.Uint64(c.Data); arg != h.Result() {
				t.Errorf("depth(%d) was paired with the result %d", arg, h.Result())
			}
		},
	}
	b.must(b.Register(probe))
	b.expect("depth", 10, 10)
	if probe.Hits() != 4 || probe.Missed() != 6 {
		t.Errorf("%d hits and %d misses of 11 calls, one declined; want 4 and 6", probe.Hits(), probe.Missed())
	}
}

func TestReturnProbeFollowsATailCall(t *testing.T) {
	b := newBench(t)
	b.must(b.Register(&kprobes.ReturnProbe{Symbol: "tail", Return: func(h kprobes.Hit, _ kprobes.Call) { h.SetResult(100 * h.Result()) }}))
	b.expect("tail", 1, 700)
	b.expect("calc", 1, 5)
	b.expect("tail", 2, 900)
}

func TestRedirect(t *testing.T) {
	b := newBench(t)
	r := &kprobes.Redirect{From: "depth", To: "calc"}
	b.must(b.Register(r))
	b.expect("depth", 4, 11)
	b.must(b.Unregister(r))
	b.expect("depth", 4, 4)
}

func TestAHitFromAHandlerIsMissed(t *testing.T) {
	b := newBench(t)
	probe := &kprobes.Probe{Symbol: "calc", Pre: func(kprobes.Hit) kprobes.Verdict {
		b.expect("calc", 2, 7)
		return kprobes.Continue
	}}
	b.must(b.Register(probe))
	b.expect("calc", 1, 5)
	if probe.Hits() != 1 || probe.Missed() != 1 {
		t.Errorf("%d hits and %d misses, want 1 and 1", probe.Hits(), probe.Missed())
	}
}

func TestAPanicRestoresTheTarget(t *testing.T) {
	b := newBench(t)
	before := b.text()
	b.must(b.Register(&kprobes.Probe{Symbol: "calc", Pre: func(h kprobes.Hit) kprobes.Verdict {
		b.must(h.SetArg(0, 1000))
		panic("oops")
	}}))
	b.expect("calc", 1, 5)
	<-b.Done()
	if err := b.Err(); err == nil || !strings.Contains(err.Error(), "oops") || !bytes.Equal(b.text(), before) {
		t.Errorf("after a panic: %v", err)
	}
	b.expect("calc", 1, 5)
}

func (b *bench) registerAllKinds(hits *atomic.Uint64) {
	b.must(b.Register(
		&kprobes.Probe{
			Symbol: "calc", Offset: 3,
			Pre:  func(kprobes.Hit) kprobes.Verdict { hits.Add(1); return kprobes.Continue },
			Post: func(kprobes.Hit) { hits.Add(1) },
		},
		&kprobes.Probe{Symbol: "calc", Offset: 6, Pre: func(h kprobes.Hit) kprobes.Verdict { hits.Add(1); return h.Jump(h.PC() + 4) }},
		&kprobes.Probe{Symbol: "calc", Values: []kprobes.Value{kprobes.Arg(0), kprobes.Stack(0)}, Record: func(kprobes.Event) { hits.Add(1) }},
		&kprobes.ReturnProbe{Symbol: "tail", DataSize: 16, Return: func(kprobes.Hit, kprobes.Call) { hits.Add(1) }},
	))
}

func TestAHitAllocatesNothing(t *testing.T) {
	if testenv.Race() {
		t.Skip("allocations cannot be counted under the race detector")
	}
	b := newBench(t)
	var hits atomic.Uint64
	b.registerAllKinds(&hits)
	if n := testing.AllocsPerRun(1000, func() { b.expect("tail", 1, 4) }); n != 0 || hits.Load() != 5*1001 {
		t.Errorf("%v allocations a call, %d hits", n, hits.Load())
	}
}

func TestHitsUnderConstantCollection(t *testing.T) {
	b := newBench(t)
	var hits atomic.Uint64
	b.registerAllKinds(&hits)
	counted := &kprobes.Probe{Symbol: "tail"}
	b.must(b.Register(counted))
	var callers, collector sync.WaitGroup
	var done atomic.Bool
	collector.Go(func() {
		for !done.Load() {
			runtime.GC()
		}
	})
	const goroutines, calls = 4, 20_000
	for range goroutines {
		callers.Go(func() {
			for i := range uint64(calls) {
				b.expect("tail", i, 2*i+2)
			}
		})
	}
	callers.Wait()
	done.Store(true)
	collector.Wait()
	if hits.Load() != 5*goroutines*calls {
		t.Errorf("%d hits, want %d", hits.Load(), 5*goroutines*calls)
	}
	if got := counted.Hits(); got != goroutines*calls {
		t.Errorf("a probe counted %d hits, want %d", got, goroutines*calls)
	}
}

// The time of one iteration is that of one hit: the function loops over a probe.
func BenchmarkSegmentHit(tb *testing.B) {
	b := newBench(tb)
	b.must(b.Register(&kprobes.Probe{Symbol: "loop", Pre: func(kprobes.Hit) kprobes.Verdict { return kprobes.Continue }}))
	tb.ReportAllocs()
	tb.ResetTimer()
	must(b.target.Call(b.addrs["loop"], uint64(tb.N)))
}
