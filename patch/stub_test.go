package patch_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"
	"testing"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/internal/ports"
	"github.com/ktext/ktext/patch"
)

// calls returns where a site's own branch goes.
func (r *rig) calls(s arch.Site) uint64 {
	to, _ := r.Branch(r.mem, s.Addr)
	return to
}

// reload replaces the rig's patcher with one that knows the given modules.
func (r *rig) reload(t *testing.T, mods ...*patch.Module) {
	t.Helper()
	r.p = patch.New(r.text, r.Backend)
	for _, m := range mods {
		check(t, r.p.AddModule(m))
	}
}

func TestStubsAreSharedAndOutliveThePatcher(t *testing.T) {
	eachPort(t, func(t *testing.T, port ports.Port) {
		r := newRig(t, port)
		a, b, c := r.sites[0], r.sites[len(port.Samples)], r.sites[2*len(port.Samples)]
		check(t, r.p.MakeCall(a, far))
		check(t, r.p.MakeCall(b, far))
		if lead, _ := r.Backend.Follow(r.mem, r.calls(a), r.mod.TOC); r.calls(a) != r.calls(b) || lead.Addr != far {
			t.Fatalf("the sites call %#x and %#x, which leads to %#x", r.calls(a), r.calls(b), lead.Addr)
		}
		r.reload(t, r.mod)
		check(t, r.p.MakeCall(c, far+64))
		if lead, _ := r.Backend.Follow(r.mem, r.calls(a), r.mod.TOC); lead.Addr != far {
			t.Fatal("a new patcher overwrote a stub that is in use")
		}
		if err := r.p.MakeNop(nil, a, far+64); !errors.Is(err, patch.ErrMismatch) {
			t.Errorf("with the wrong callee: %v", err)
		}
		check(t, r.p.MakeNop(nil, a, far))

		r.mem.From(r.calls(b))[0]++
		if err := r.p.MakeCall(a, far); !errors.Is(err, patch.ErrMismatch) {
			t.Errorf("with a damaged stub: %v", err)
		}
	})
}

func TestExistingStubIsReused(t *testing.T) {
	eachPort(t, func(t *testing.T, port ports.Port) {
		r := newRig(t, port)
		s, plt := r.sites[0], arch.Range{Start: base + 0x2000, End: base + 0x2400}
		for i, target := range []uint64{far + 64, far} {
			at := plt.Start + 0x100*uint64(i)
			stub, err := r.Backend.AppendStub(nil, at, s, r.mod.TOC, arch.Callee{Addr: target})
			check(t, err)
			copy(r.mem.From(at), stub)
		}
		mod := &patch.Module{Name: "m", Range: r.mod.Range, TOC: r.mod.TOC, Stubs: []arch.Range{plt}}
		r.reload(t, mod)
		check(t, r.p.MakeCall(s, far))
		if r.calls(s) != plt.Start+0x100 {
			t.Errorf("the site calls %#x", r.calls(s))
		}
		if err := r.p.ModifyCall(s, far, far+128); !errors.Is(err, arch.ErrReach) {
			t.Errorf("with no stub and no room: %v", err)
		}
		r.p.RemoveModule(mod)
		if err := r.p.MakeNop(nil, s, far); !errors.Is(err, patch.ErrMismatch) {
			t.Errorf("with no module: %v", err)
		}
		check(t, r.p.MakeNop(mod, s, far))
		if err := r.p.MakeCall(s, far); !errors.Is(err, arch.ErrReach) {
			t.Errorf("with no module: %v", err)
		}
	})
}

func TestPLTEntryIsFollowedThroughItsSlot(t *testing.T) {
	const plt, slot = base + 0x2000, base + 0x3000
	r := newRig(t, ports.AMD64())
	copy(r.mem.From(plt), []byte{0xff, 0x25, 0xfa, 0x0f, 0, 0, 0x66, 0x90})
	binary.LittleEndian.PutUint64(r.mem.From(slot), far)
	r.reload(t, &patch.Module{Name: "m", Range: r.mod.Range, Stubs: []arch.Range{{Start: plt, End: plt + 8}}})
	if check(t, r.p.MakeCall(r.sites[0], far)); r.calls(r.sites[0]) != plt {
		t.Errorf("the site calls %#x", r.calls(r.sites[0]))
	}
}

func TestFullRoomChangesNothing(t *testing.T) {
	eachPort(t, func(t *testing.T, port ports.Port) {
		r := newRig(t, port)
		r.mod.Room[0].End = r.mod.Room[0].Start + 100
		before, b := slices.Clone(r.mem.Bytes), r.p.Batch()
		for i, s := range r.sites {
			b.MakeCall(s, far+64*uint64(i))
		}
		if err := b.Commit(); !errors.Is(err, arch.ErrReach) || !bytes.Equal(r.mem.Bytes, before) {
			t.Error(err)
		}
		check(t, r.p.MakeCall(r.sites[0], far)) // the failure used up no room
	})
}

func TestTOCs(t *testing.T) {
	r := newRig(t, ports.PPC64LE())
	s, global := r.sites[3], r.sites[5].Func
	if check(t, r.p.MakeCall(s, global)); r.calls(s) != global+8 {
		t.Errorf("a call within one TOC goes to %#x, not the local entry of %#x", r.calls(s), global)
	}
	check(t, r.p.AddModule(&patch.Module{Name: "lib", Range: arch.Range{Start: near, End: near + 0x1000}, TOC: near + 0x8000}))
	if check(t, r.p.ModifyCall(s, global, near)); !r.mod.Room[0].Contains(r.calls(s)) {
		t.Errorf("a near call to another TOC goes straight to %#x", r.calls(s))
	}
	check(t, r.p.MakeNop(nil, s, near))
}

func TestAddModuleRefusals(t *testing.T) {
	r := newRig(t, ports.AMD64())
	for _, span := range []arch.Range{{}, r.mod.Range, {Start: base - 1, End: base + 1}, {Start: r.mod.Range.End - 1, End: far}} {
		if r.p.AddModule(&patch.Module{Range: span}) == nil {
			t.Errorf("added %#x", span)
		}
	}
	check(t, r.p.AddModule(&patch.Module{Range: arch.Range{Start: r.mod.Range.End, End: far}}))
}
