package patch_test

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/arch/archtest"
	"github.com/ktext/ktext/internal/ports"
	"github.com/ktext/ktext/patch"
)

func TestMismatchSaysWhatWasThere(t *testing.T) {
	r := newRig(t, ports.AMD64())
	check(t, r.p.MakeCall(r.sites[5], near))
	before := slices.Clone(r.mem.Bytes)
	err := r.turnOn()
	var e *patch.Error
	if !errors.As(err, &e) || !errors.Is(err, syscall.EINVAL) || e.Addr != r.sites[5].Addr || !bytes.Equal(r.mem.Bytes, before) {
		t.Fatal(err)
	}
	for _, want := range []string{"0x10000140", "found e8 bb fe 0f 00 (call", "expected 0f 1f 44 00 00 (nop"} {
		if !strings.Contains(err.Error(), want) {
			t.Errorf("%q lacks %q", err, want)
		}
	}
}

func TestReadErrorNamesTheSite(t *testing.T) {
	r := newRig(t, ports.ARM64())
	outside := r.sites[0].Moved(0x8000)
	b := r.p.Batch()
	b.MakeCall(r.sites[len(r.sites)-1], near)
	b.MakeCall(outside, near)
	var e *patch.Error
	if err := b.Commit(); !errors.As(err, &e) || !errors.Is(err, patch.ErrRead) || e.Addr != outside.Window().Start {
		t.Errorf("got %v, want a failed read of %#x", err, outside.Window().Start)
	}
}

func TestBadChanges(t *testing.T) {
	r := newRig(t, ports.ARM64())
	before, zeros := slices.Clone(r.mem.Bytes), make([]byte, 4)
	for name, fill := range map[string]func(*patch.Batch){
		"no valid form":    func(b *patch.Batch) { b.MakeCall(arch.Site{Addr: base}, near) },
		"misaligned":       func(b *patch.Batch) { b.MakeCall(r.sites[1], near+1) },
		"cannot replace":   func(b *patch.Batch) { b.Replace(base, zeros, zeros[:2]) },
		"the last address": func(b *patch.Batch) { b.Replace(^uint64(1), zeros, zeros) },
		"overlaps":         func(b *patch.Batch) { b.Replace(r.sites[0].Addr, r.mem.At(r.sites[0].Addr, 4), zeros) },
		"room for stubs":   func(b *patch.Batch) { b.Replace(r.mod.Room[0].Start, zeros, []byte{1, 2, 3, 4}) },
	} {
		b := r.p.Batch()
		b.MakeCall(r.sites[0], far)
		fill(b)
		if err := b.Commit(); err == nil || !strings.Contains(err.Error(), name) || !bytes.Equal(r.mem.Bytes, before) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestReplaceInAnyOrder(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	text := patch.Bytes{Addr: base, Bytes: make([]byte, 1<<16)}
	model, p := slices.Clone(text.Bytes), patch.New(text, ports.AMD64().Backend)
	for range 50 {
		b := p.Batch()
		for range random.IntN(300) {
			slot := random.IntN(1 << 12)
			mem, to := model[16*slot:][:1+slot%16], make([]byte, 1+slot%16)
			to[random.IntN(len(to))] = byte(random.IntN(3))
			b.Replace(base+16*uint64(slot), mem, to)
			copy(mem, to)
		}
		check(t, b.Commit())
		if !bytes.Equal(text.Bytes, model) || b.Len() != 0 {
			t.Fatal("the text is not as the model has it")
		}
	}
}

type gapText struct {
	*archtest.FaultyText
	gap int
}

func (g gapText) MaxGap() int { return g.gap }

func TestStoppedTextIsChangedInRuns(t *testing.T) {
	const n, stride = 1000, 64
	port := ports.AMD64()
	for gap, calls := range map[int]int{-1: 1, 59: 1, 58: n, 0: n} {
		mem := patch.Bytes{Addr: base, Bytes: make([]byte, n*stride)}
		sites := fill(t, mem, port.Backend, port.Samples[0], base, stride, n)
		counted := &archtest.FaultyText{Text: mem}
		var text patch.Text = counted
		if gap >= 0 {
			text = gapText{counted, gap}
		}
		b := patch.New(text, port.Backend).Batch()
		for _, s := range sites {
			b.MakeCall(s, near)
		}
		check(t, b.Commit())
		if counted.Reads.Calls != calls || counted.Writes.Calls != calls || counted.Syncs.Calls != 1 {
			t.Errorf("gap %d: %d reads, %d writes and %d syncs", gap, counted.Reads.Calls, counted.Writes.Calls, counted.Syncs.Calls)
		}
	}
}

func TestDryRunIsWhatCommitDoes(t *testing.T) {
	eachPort(t, func(t *testing.T, port ports.Port) {
		r := newRig(t, port)
		b, want := r.p.Batch(), slices.Clone(r.mem.Bytes)
		for _, s := range r.sites {
			b.MakeCall(s, far)
		}
		plan, err := b.DryRun()
		check(t, err)
		if r.text.Writes.Calls != 0 || !strings.Contains(plan.String(), " stub\n") {
			t.Errorf("%d writes for the plan\n%s", r.text.Writes.Calls, plan)
		}
		for _, c := range plan.Changes {
			copy(want[c.Addr-base:], c.New)
		}
		if check(t, b.Commit()); !bytes.Equal(r.mem.Bytes, want) {
			t.Error("Commit does not follow the plan")
		}
	})
}

func TestLinuxHooks(t *testing.T) {
	eachPort(t, func(t *testing.T, port ports.Port) {
		for _, sample := range port.Samples {
			text := patch.Bytes{Addr: base, Bytes: slices.Clone(sample.Code)}
			p := patch.New(text, port.Backend)
			s, _, err := p.CallAdjust(base + uint64(sample.Entry))
			if fn := p.SymAddr(s); err != nil || s.Addr != base+uint64(sample.Site) || fn != 0 && fn != base+uint64(sample.Func) {
				t.Errorf("%s: site %#x of function %#x: %v", sample.Name, s.Addr, fn, err)
			}
			s, _, err = p.Recognize(sample.Query(base))
			check(t, err)
			need := p.NeedInitNop(s)
			if s.Profiler != 0 {
				check(t, p.MakeNop(nil, s, s.Profiler)) // Linux's default ftrace_init_nop
			} else {
				check(t, p.InitNop(nil, s))
			}
			if need == bytes.Equal(text.Bytes, sample.Code) {
				t.Errorf("%s: NeedInitNop is %t", sample.Name, need)
			}
		}
		p := patch.New(patch.Bytes{Addr: base, Bytes: make([]byte, 64)}, port.Backend)
		if _, _, err := p.CallAdjust(base + 8); !errors.Is(err, patch.ErrMismatch) {
			t.Errorf("among zeros: %v", err)
		}
		if _, _, err := p.CallAdjust(near); !errors.Is(err, patch.ErrRead) {
			t.Errorf("outside the text: %v", err)
		}
	})
}

func TestOpsPointer(t *testing.T) {
	r := newRig(t, ports.ARM64())
	s, on := r.sites[2], arch.State{Kind: arch.Calling, Target: far, Ops: 0x0102_0304_0506_0708}
	check(t, r.p.Set(s, arch.State{Kind: arch.Off}, on))
	if got := r.window(s)[:8]; !bytes.Equal(got, []byte{8, 7, 6, 5, 4, 3, 2, 1}) {
		t.Errorf("the pointer is % x", got)
	}
	if err := r.p.MakeNop(nil, s, far); !errors.Is(err, patch.ErrMismatch) {
		t.Errorf("with the wrong pointer: %v", err)
	}
	check(t, r.p.Set(s, on, arch.State{Kind: arch.Compiled}))
	if !bytes.Equal(r.window(s), r.Samples[2].Code[:16]) {
		t.Errorf("as compiled: % x", r.window(s))
	}
}

func TestNoAllocationPerSite(t *testing.T) {
	const n = 20_000
	port := ports.AMD64()
	seg := newSegment(t, 16*n)
	start := seg.Range().Start
	for _, text := range []patch.Text{seg, struct{ patch.LiveText }{seg}} {
		sites, b := fill(t, seg, port.Backend, port.Samples[1], start, 16, n), patch.New(text, port.Backend).Batch()
		allocs := testing.AllocsPerRun(2, func() {
			for _, s := range sites {
				b.MakeCall(s, start-64)
			}
			check(t, b.Commit())
			for _, s := range sites {
				b.MakeNop(nil, s, start-64)
			}
			check(t, b.Commit())
		})
		if allocs > n/50 {
			t.Errorf("%v allocations for %d sites", allocs, n)
		}
	}
}
