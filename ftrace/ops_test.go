package ftrace_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"syscall"
	"testing"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/arch/arm64"
	"github.com/ktext/ktext/ftrace"
	"github.com/ktext/ktext/patch"
	"github.com/ktext/ktext/target"
)

// The text is arm64 as -fpatchable-function-entry=4,2 leaves it, since such a
// site shows both what it calls and for which ops.
const (
	base, stride = 0x10000, 32
	nop, ret     = 0xd503201f, 0xd65f03c0

	plain, regs, own, direct = 0x1000, 0x2000, 0x3000, 0x4000
	nopOps, listOps          = 0xa0, 0xb0
)

type bare struct {
	*ftrace.Ftrace
	t       *testing.T
	text    patch.Bytes
	patcher *patch.Patcher
	names   []string
}

func newBare(t *testing.T) *bare {
	b := &bare{t: t, text: patch.Bytes{Addr: base}}
	for range 8 {
		for _, word := range []uint32{nop, nop, nop, nop, ret, ret, ret, ret} {
			b.text.Bytes = binary.LittleEndian.AppendUint32(b.text.Bytes, word)
		}
	}
	b.patcher = patch.New(b.text, arm64.Backend{})
	b.Ftrace = ftrace.New(b.patcher, ftrace.Trampolines{Plain: plain, Regs: regs, NopOps: nopOps, ListOps: listOps})
	return b
}

// load makes a module of the next functions. One named init is freed later.
func (b *bare) load(module string, names ...string) *ftrace.Module {
	var funcs []target.Func
	var sites []target.Site
	for _, name := range names {
		entry := uint64(base + stride*len(b.names))
		fn := target.Func{Name: name, Range: arch.Range{Start: entry + 8, End: entry + stride}}
		if name == "init" {
			fn.Traits = target.Init
		}
		site, state, err := b.patcher.Recognize(arch.Query{Entry: entry, Func: fn.Range})
		b.ok(err)
		funcs, sites, b.names = append(funcs, fn), append(sites, target.Site{Site: site, State: state}), append(b.names, name)
	}
	m, err := b.Load(module, funcs, sites)
	b.ok(err)
	return m
}

func (b *bare) ok(err error) {
	b.t.Helper()
	if err != nil {
		b.t.Fatal(err)
	}
}

func (b *bare) register(ops ftrace.Ops) *ftrace.Handle {
	b.t.Helper()
	h, err := b.Register(ops)
	b.ok(err)
	return h
}

// expect compares the sites that are on, decoded here from the bytes.
func (b *bare) expect(want string) {
	b.t.Helper()
	got := ""
	for i, name := range b.names {
		site := b.text.Bytes[stride*i:]
		ops, save, call := binary.LittleEndian.Uint64(site), binary.LittleEndian.Uint32(site[8:]), binary.LittleEndian.Uint32(site[12:])
		if save != 0xaa1e03e9 || call == nop && ops != nopOps {
			b.t.Fatalf("%s is not initialised: % x", name, site[:16])
		}
		if call != nop {
			got += fmt.Sprintf("%s:%x/%x ", name, int32(base+stride*i+12)+int32(call<<6)>>4, ops)
		}
	}
	if got != want {
		b.t.Fatalf("sites are %q, want %q", got, want)
	}
}

func (b *bare) refuses(ops ftrace.Ops, errno error) {
	b.t.Helper()
	before := slices.Clone(b.text.Bytes)
	if _, err := b.Register(ops); !errors.Is(err, errno) || !bytes.Equal(before, b.text.Bytes) {
		b.t.Fatalf("%+v: got %v, want %v and no change", ops, err, errno)
	}
}

func only(patterns ...string) []string { return patterns }

func TestSitesFollowTheirOps(t *testing.T) {
	b := newBare(t)
	compiled := slices.Clone(b.text.Bytes)
	b.load("core", "a", "b", "c")
	b.expect("")
	first := b.register(ftrace.Ops{Notrace: only("c"), Trampoline: own, Addr: 1})
	b.expect("a:3000/1 b:3000/1 ")
	second := b.register(ftrace.Ops{Filter: only("*", "!1"), Addr: 2})
	b.expect("a:3000/1 b:1000/b0 c:1000/2 ")
	third := b.register(ftrace.Ops{Filter: only("b"), Flags: ftrace.Regs, Addr: 3})
	b.expect("a:3000/1 b:2000/b0 c:1000/2 ")
	if r := b.Records()[1]; r.Function != "b" || !slices.Equal(r.Ops, []*ftrace.Handle{first, second, third}) || r.Flags != ftrace.Regs {
		t.Errorf("record is %+v", r)
	}
	b.ok(third.Close())
	b.ok(first.Close())
	b.expect("b:1000/2 c:1000/2 ")
	b.ok(second.Set(ftrace.Ops{Filter: only("b", "!b"), Notrace: only("b"), Addr: 2}))
	b.expect("a:1000/2 c:1000/2 ")
	if err := first.Set(ftrace.Ops{}); !errors.Is(err, syscall.ENODEV) {
		t.Errorf("closed ops: %v", err)
	}
	if b.ok(b.Close()); !bytes.Equal(b.text.Bytes, compiled) {
		t.Error("Close left the text changed")
	}
}

func TestIPModifyAndDirect(t *testing.T) {
	b := newBare(t)
	b.load("core", "a", "b", "c")
	b.refuses(ftrace.Ops{Flags: ftrace.IPModify}, syscall.EINVAL)
	b.refuses(ftrace.Ops{Flags: ftrace.Direct, Trampoline: direct}, syscall.EINVAL)
	b.refuses(ftrace.Ops{Filter: only("nothing")}, syscall.EINVAL)
	b.refuses(ftrace.Ops{Func: func(*ftrace.Call) {}}, syscall.EINVAL)
	b.refuses(ftrace.Ops{Trampoline: 1 << 40}, arch.ErrReach)

	b.register(ftrace.Ops{Filter: only("c"), Flags: ftrace.IPModify, Addr: 1})
	b.refuses(ftrace.Ops{Filter: only("*"), Flags: ftrace.IPModify}, syscall.EBUSY)
	ops := ftrace.Ops{Filter: only("b", "c"), Flags: ftrace.Direct, Trampoline: direct, Addr: 2}
	b.refuses(ops, syscall.EBUSY)
	ops.SharesWithIPModify = true
	h := b.register(ops)
	b.expect("b:4000/2 c:2000/b0 ")
	b.refuses(ops, syscall.EBUSY)
	ops.Trampoline = own
	b.ok(h.Set(ops))
	b.expect("b:3000/2 c:2000/b0 ")
}

func TestModulesComeAndGo(t *testing.T) {
	b := newBare(t)
	core := b.load("core", "a", "init")
	b.register(ftrace.Ops{Filter: only("*:mod:ext?", "!x:mod:ext2"), Addr: 1})
	b.expect("")
	b.register(ftrace.Ops{Filter: only("a*"), Addr: 2})
	ext1 := b.load("ext1", "x")
	b.load("ext2", "x", "y")
	b.load("other", "ab")
	b.expect("a:1000/2 x:1000/1 y:1000/1 ")

	// Text that has gone is never touched again.
	core.FreeInit()
	ext1.Unload()
	clear(b.text.Bytes[stride : 3*stride])
	b.register(ftrace.Ops{})
	if n := len(b.Records()); n != 4 {
		t.Errorf("%d records are left", n)
	}
	b.ok(b.Close())
}

func TestFailedPatchShutsDown(t *testing.T) {
	b := newBare(t)
	b.load("core", "a", "b")
	b.text.Bytes[stride+12] ^= 1
	b.refuses(ftrace.Ops{}, syscall.EINVAL)
	b.text.Bytes[stride+12] ^= 1
	b.refuses(ftrace.Ops{}, syscall.ENODEV)
}

func TestRandomOpsMatchCounts(t *testing.T) {
	b := newBare(t)
	b.load("core", "a", "b", "c", "d")
	rng := rand.New(rand.NewPCG(1, 2))
	var handles [4]*ftrace.Handle
	var chosen [4]int // a bit for each function
	for range 2000 {
		i := rng.IntN(len(handles))
		chosen[i] = rng.IntN(16) * rng.IntN(2)
		ops := ftrace.Ops{Addr: uint64(i + 1), Flags: ftrace.Flags(i/3) * ftrace.Regs}
		for fn, name := range b.names {
			if chosen[i]>>fn&1 != 0 {
				ops.Filter = append(ops.Filter, name)
			}
		}
		switch {
		case handles[i] != nil && chosen[i] == 0:
			b.ok(handles[i].Close())
			handles[i] = nil
		case handles[i] != nil:
			b.ok(handles[i].Set(ops))
		case chosen[i] != 0:
			handles[i] = b.register(ops)
		}
		want := ""
		for fn, name := range b.names {
			count, pointer := 0, listOps
			for i := range chosen {
				if chosen[i]>>fn&1 != 0 {
					if count++; count == 1 {
						pointer = i + 1
					} else {
						pointer = listOps
					}
				}
			}
			if count > 0 {
				want += fmt.Sprintf("%s:%x/%x ", name, []int{plain, regs}[chosen[3]>>fn&1], pointer)
			}
		}
		b.expect(want)
	}
}
