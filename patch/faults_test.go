package patch_test

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"testing"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/arch/archtest"
	"github.com/ktext/ktext/internal/ports"
	"github.com/ktext/ktext/patch"
)

const (
	base = 0x1000_0000
	near = base + 0x10_0000
	far  = base + 1<<36
)

// rig is a module of several pages, with each of a port's samples turned off at
// several alignments, and room for stubs in the middle.
type rig struct {
	ports.Port
	mem   arch.Code
	text  *archtest.FaultyText
	p     *patch.Patcher
	mod   *patch.Module
	sites []arch.Site
}

func newRig(t *testing.T, port ports.Port) *rig {
	t.Helper()
	r := &rig{Port: port, mem: arch.Code{Addr: base, Bytes: make([]byte, 0x8000)}}
	r.text = &archtest.FaultyText{Text: patch.Bytes(r.mem), Offer: arch.Live{AtomicStore: 8}}
	r.p = patch.New(r.text, port.Backend)
	r.mod = &patch.Module{Name: "rig", Range: arch.Range{Start: base, End: r.mem.End()}, Room: []arch.Range{{Start: base + 0x800, End: base + 0xf00}}}
	if bias := port.Backend.Info().TOCBias; bias != 0 {
		r.mod.TOC = base + bias
	}
	check(t, r.p.AddModule(r.mod))
	for group, start := range []uint64{0, 0x1000, 0x4000, 0x7000} {
		for i, sample := range port.Samples {
			at := base + start + uint64(i*64)
			if port.Backend.Info().Align == 1 {
				at += uint64(group)
			}
			copy(r.mem.From(at), sample.Code)
			s, _, ok := port.Backend.Recognize(r.mem, sample.Query(at))
			if !ok {
				t.Fatalf("no site in %s", sample.Name)
			}
			check(t, r.p.InitNop(nil, s))
			r.sites = append(r.sites, s)
		}
	}
	r.text.Reads.Calls, r.text.Writes.Calls, r.text.Syncs.Calls = 0, 0, 0
	return r
}

// turnOn makes half the sites call near and half far.
func (r *rig) turnOn() error {
	b := r.p.Batch()
	for i, s := range r.sites {
		b.MakeCall(s, []uint64{near, far}[i%2])
	}
	return b.Commit()
}

func (r *rig) window(s arch.Site) []byte {
	return slices.Clone(r.mem.At(s.Window().Start, s.Form.Size))
}

// code returns the text, less the stubs that a running text may keep.
func (r *rig) code() []byte {
	code := slices.Clone(r.mem.Bytes)
	if room := r.mod.Room[0]; r.text.Running {
		clear(code[room.Start-base : room.End-base])
	}
	return code
}

func eachPort(t *testing.T, test func(t *testing.T, port ports.Port)) {
	for _, port := range ports.All() {
		t.Run(port.Tools.Arch, func(t *testing.T) { test(t, port) })
	}
}

// changesLive reports whether a backend turns a site on while threads run. One
// that does not must refuse, with nothing written.
func changesLive(t *testing.T, port ports.Port) bool {
	t.Helper()
	r := newRig(t, port)
	r.text.Running = true
	before := r.code()
	refuses := errors.Is(r.turnOn(), arch.ErrNeedsStop)
	if refuses != (port.Tools.Arch == "riscv64") || refuses && !slices.Equal(r.code(), before) {
		t.Fatalf("a live change is refused: %t, with %d writes", refuses, r.text.Writes.Calls)
	}
	return !refuses
}

// eachText runs a test on stopped and running rigs of every backend.
func eachText(t *testing.T, test func(t *testing.T, fresh func() *rig)) {
	eachPort(t, func(t *testing.T, port ports.Port) {
		for _, running := range []bool{false, true} {
			if running && !changesLive(t, port) {
				continue
			}
			t.Run(fmt.Sprint("running=", running), func(t *testing.T) {
				test(t, func() *rig {
					r := newRig(t, port)
					r.text.Running, r.text.Torn = running, true
					return r
				})
			})
		}
	})
}

// watch runs a live change, and checks the text after every single write.
func (r *rig) watch(t *testing.T, final [][]byte, change func()) {
	t.Helper()
	history := make([][][]byte, len(r.sites))
	record := func(uint64, int) {
		for i, s := range r.sites {
			if w := r.window(s); len(history[i]) == 0 || !bytes.Equal(w, history[i][len(history[i])-1]) {
				history[i] = append(history[i], w)
			}
			to, calls := r.Branch(r.mem, s.Addr)
			if _, ok := r.Backend.Follow(r.mem, to, r.mod.TOC); calls && r.mod.Room[0].Contains(to) && !ok {
				t.Fatalf("the site at %#x calls a stub that is not written yet", s.Addr)
			}
		}
	}
	record(0, 0)
	r.text.Wrote = record
	change()
	for i, s := range r.sites {
		to := r.window(s)
		if final != nil {
			to = final[i]
		}
		if err := r.CheckHistory(s, r.text.Offer, history[i][0], to, history[i]); err != nil {
			t.Errorf("%s site at %#x: %v", s.Form.Name, s.Addr, err)
		}
	}
}

func TestTextIsValidAfterEveryWrite(t *testing.T) {
	eachPort(t, func(t *testing.T, port ports.Port) {
		if !changesLive(t, port) {
			return
		}
		for _, traps := range []bool{false, true} {
			r := newRig(t, port)
			r.text.Running, r.text.Offer.Traps = true, traps
			r.watch(t, nil, func() { check(t, r.turnOn()) })
			if r.text.Writes.Calls < len(r.sites) || r.text.Syncs.Calls > arch.Phases+1 {
				t.Errorf("%d sites took %d writes and %d syncs", len(r.sites), r.text.Writes.Calls, r.text.Syncs.Calls)
			}
			b := r.p.Batch()
			for i, s := range r.sites {
				b.ModifyCall(s, []uint64{near, far}[i%2], near+0x100)
			}
			r.watch(t, nil, func() {
				if err := b.Commit(); errors.Is(err, arch.ErrNeedsStop) && !traps {
					r.text.Running, r.text.Wrote = false, nil
					check(t, b.Commit())
					r.text.Running = true
				} else {
					check(t, err)
				}
			})
			for _, s := range r.sites {
				b.MakeNop(nil, s, near+0x100)
			}
			r.watch(t, nil, func() { check(t, b.Commit()) })
		}
	})
}

func TestTextIsValidThroughoutARollBack(t *testing.T) {
	eachPort(t, func(t *testing.T, port ports.Port) {
		if !changesLive(t, port) {
			return
		}
		whole := newRig(t, port)
		whole.text.Running = true
		check(t, whole.turnOn())
		var final [][]byte
		for _, s := range whole.sites {
			final = append(final, whole.window(s))
		}
		for n := whole.text.Writes.Calls; n > 0; n -= 5 {
			r := newRig(t, port)
			r.text.Running, r.text.Writes.At = true, n
			r.watch(t, final, func() {
				if err := r.turnOn(); !errors.Is(err, patch.ErrWrite) {
					t.Fatalf("write %d: %v", n, err)
				}
			})
		}
	})
}

func TestEachCallFailsInTurn(t *testing.T) {
	eachText(t, func(t *testing.T, fresh func() *rig) {
		whole := fresh()
		check(t, whole.turnOn())
		for _, c := range []struct {
			fault       func(*rig) *archtest.Fault
			want, errno error
		}{
			{func(r *rig) *archtest.Fault { return &r.text.Reads }, patch.ErrRead, syscall.EFAULT},
			{func(r *rig) *archtest.Fault { return &r.text.Writes }, patch.ErrWrite, syscall.EPERM},
			{func(r *rig) *archtest.Fault { return &r.text.Syncs }, patch.ErrWrite, syscall.EPERM},
		} {
			for n := 1; n <= c.fault(whole).Calls; n++ {
				r := fresh()
				before := r.code()
				c.fault(r).At = n
				err := r.turnOn()
				if err == nil && errors.Is(c.want, patch.ErrRead) && r.Backend.Info().LocalEntry != nil && bytes.Equal(r.mem.Bytes, whole.mem.Bytes) {
					continue // a look at a callee, which is outside this text anyway
				}
				if !errors.Is(err, c.want) || !errors.Is(err, c.errno) || !errors.Is(err, archtest.ErrInjected) {
					t.Fatalf("call %d: got %v, want %v", n, err, c.want)
				}
				if !bytes.Equal(r.code(), before) {
					t.Fatalf("call %d: the text changed despite: %v", n, err)
				}
				check(t, r.turnOn())
				if !bytes.Equal(r.mem.Bytes, whole.mem.Bytes) {
					t.Fatalf("call %d: a second try gives another text", n)
				}
			}
		}
	})
}

func TestEveryWriteFailsFromTheNth(t *testing.T) {
	eachText(t, func(t *testing.T, fresh func() *rig) {
		whole := fresh()
		check(t, whole.turnOn())
		for n := 1; n <= whole.text.Writes.Calls; n++ {
			r := fresh()
			before := slices.Clone(r.mem.Bytes)
			r.text.Writes, r.text.Torn = archtest.Fault{At: n, Stuck: true}, n > 1
			err := r.turnOn()
			if n == 1 {
				// Nothing was stored, so there was nothing to roll back.
				if !errors.Is(err, patch.ErrWrite) || !bytes.Equal(r.mem.Bytes, before) {
					t.Fatalf("a read-only text: %v", err)
				}
				continue
			}
			var damage *patch.RollbackError
			if !errors.As(err, &damage) {
				if r.text.Running && errors.Is(err, patch.ErrWrite) && bytes.Equal(r.code(), before) {
					continue // only whole stubs were written
				}
				t.Fatalf("write %d: %v", n, err)
			}
			if errors.Is(err, patch.ErrWrite) || !errors.Is(err, patch.ErrDamaged) {
				t.Fatalf("write %d: the error is not distinct: %v", n, err)
			}
			mended := slices.Clone(r.mem.Bytes)
			for _, o := range damage.Sites {
				found, want := r.mem.At(o.Addr, len(o.Old)), patch.Torn
				if bytes.Equal(found, o.Old) {
					want = patch.Unchanged
				} else if bytes.Equal(found, o.New) {
					want = patch.Changed
				}
				if o.State != want || !bytes.Equal(o.Found, found) {
					t.Fatalf("write %d: %#x is %v, and reported %v", n, o.Addr, want, o.State)
				}
				copy(mended[o.Addr-base:], o.Old)
			}
			if !bytes.Equal(mended, before) {
				t.Fatalf("write %d: the error leaves out a change", n)
			}

			r.text.Writes, r.text.Reads = archtest.Fault{}, archtest.Fault{At: 1, Stuck: true}
			if _, err := r.p.Reread(); !errors.Is(err, patch.ErrRead) || !errors.Is(r.turnOn(), patch.ErrDamaged) {
				t.Fatalf("write %d: the patcher works without having read the text: %v", n, err)
			}
			r.text.Reads, r.text.Running = archtest.Fault{}, false
			outcomes, err := r.p.Reread()
			check(t, err)
			for _, o := range outcomes {
				if !o.Stub {
					check(t, r.p.Replace(o.Addr, o.Found, o.Old))
				}
			}
			check(t, r.turnOn())
		}
	})
}
