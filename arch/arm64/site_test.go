package arm64

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"github.com/ktext/ktext/arch"
)

func TestRecognize(t *testing.T) {
	const kernel, none, ops = 0xffff800080010000, -1, 0x1122334455667788
	compiled, off := arch.State{}, arch.State{Kind: arch.Off}
	for _, tt := range []struct {
		name, code string
		at         uint64
		entry, fn  int // offsets
		form       *arch.Form
		site       int
		state      arch.State
	}{
		{"=2", "d503201f nop; d503201f nop; d65f03c0 ret", base, 0, 0, patchable, 4, compiled},
		{"=2, no table", "d503201f nop; d503201f nop; d65f03c0 ret", base, none, 0, patchable, 4, compiled},
		{"=2, no symbol", "d503201f nop; d503201f nop; d65f03c0 ret", base, 0, none, patchable, 4, compiled},
		{"=2, unwind entry after the nops", "d503201f nop; d503201f nop; d65f03c0 ret", base, 0, 8, patchable, 4, compiled},
		{"=2 with BTI", "d503245f bti c; aa1e03e9 mov x9, x30; d503201f nop", base, 4, 0, patchable, 8, off},
		{"=2, calling", "aa1e03e9 mov x9, x30; 94000010 bl .+0x40", base, 0, none, patchable, 4, arch.State{Kind: arch.Calling, Target: base + 0x44}},
		{"=4", "d503201f nop; d503201f nop; d503201f nop; d503201f nop", base, 0, 0, patchable, 4, compiled},
		{"=4 with BTI, no symbol", "d503245f bti c; d503201f nop; d503201f nop; d503201f nop; d503201f nop", kernel, 4, none, patchable, 8, compiled},
		{"=3,1", "d503201f nop; d503201f nop; d503201f nop; d65f03c0 ret", base, 0, 4, patchable, 8, compiled},
		{"=4,2", "d503201f nop; d503201f nop; d503201f nop; d503201f nop", base, 0, 8, patchableOps, 12, compiled},
		{"=4,2 at an odd word", "d503201f nop; d503201f nop; d503201f nop; d503201f nop", base + 4, 0, 8, patchableOps, 12, compiled},
		{"=4,2 with BTI", "d503201f nop; d503201f nop; d503245f bti c; d503201f nop; d503201f nop", base, 0, none, patchableOpsBTI, 16, compiled},
		{"=4,2, off", "55667788; 11223344; aa1e03e9 mov x9, x30; d503201f nop", base, 0, none, patchableOps, 12, arch.State{Kind: arch.Off, Ops: ops}},
		{"=4,2, overridden in a kernel", "d503201f nop; d503201f nop; d503201f nop; d503201f nop", kernel, 0, none, patchableOps, 12, compiled},
		{"=4 or =4,2 in a program", "d503201f nop; d503201f nop; d503201f nop; d503201f nop", base, 0, none, patchable, 12, compiled},
		{"-pg", "a9bf7bfd stp x29, x30, [sp, -16]!; 910003fd mov x29, sp; 9400003e bl .+0xf8", base, none, 0, mcount, 8, compiled},
		{"-pg, off", "a9bf7bfd stp x29, x30, [sp, -16]!; 910003fd mov x29, sp; d503201f nop; d65f03c0 ret", base, 8, 0, mcount, 8, off},

		{"=1", "d503201f nop; d65f03c0 ret", base, 0, 0, nil, 0, off},
		{"=2,1", "d503201f nop; d503201f nop; d65f03c0 ret", base, 0, 4, nil, 0, off},
		{"=2,2", "d503201f nop; d503201f nop; d65f03c0 ret", base, none, 8, nil, 0, off},
		{"another call", "a9bf7bfd stp x29, x30, [sp, -16]!; 910003fd mov x29, sp; 94000010 bl .+0x40", base, none, 0, nil, 0, off},
		{"a call without the mov", "d503201f nop; 94000010 bl .+0x40", base, 0, 0, nil, 0, off},
		{"cut short", "d503201f nop", base, 0, 0, nil, 0, off},
	} {
		text := arch.Code{Addr: tt.at, Bytes: listing(tt.code)}
		q := arch.Query{IsProfiler: func(addr uint64) bool { return addr == base+0x100 }}
		if tt.entry != none {
			q.Entry = tt.at + uint64(tt.entry)
		}
		if tt.fn != none {
			q.Func = arch.Range{Start: tt.at + uint64(tt.fn), End: text.End()}
		}
		s, st, ok := Backend{}.Recognize(text, q)
		if ok != (tt.form != nil) || ok && (s.Form != tt.form || s.Addr != tt.at+uint64(tt.site) || st != tt.state) {
			t.Errorf("%s: got %+v, %+v, %+v, %t", tt.name, s, s.Form, st, ok)
		} else if ok {
			got := make([]byte, s.Form.Size)
			if err := (Backend{}).Encode(got, s, st); err != nil || !bytes.Equal(got, text.At(s.Window().Start, len(got))) {
				t.Errorf("%s: encodes back as %x, %v", tt.name, got, err)
			}
		}
	}
}

func TestEncodeReach(t *testing.T) {
	const at = 1 << 32
	for _, tt := range []struct {
		target uint64
		want   string
		err    error
	}{
		{at + 1<<27 - 4, "95ffffff bl .+0x7fffffc", nil},
		{at - 1<<27, "96000000 bl .-0x8000000", nil},
		{at + 1<<27, "00000000", arch.ErrReach},
		{at - 1<<27 - 4, "00000000", arch.ErrReach},
		{at + 2, "00000000", arch.ErrAlign},
	} {
		got := make([]byte, 4)
		err := Backend{}.Encode(got, arch.Site{Addr: at, Form: mcount}, arch.State{Kind: arch.Calling, Target: tt.target})
		checkCode(t, tt.want, got, err, tt.want, tt.err)
	}
}

func TestSteps(t *testing.T) {
	const (
		compiled = "d503201f nop; d503201f nop; d503201f nop; d503201f nop"
		off      = "00000001; 00000000; " + "aa1e03e9 mov x9, x30; d503201f nop"
		on       = "00000002; 00000000; " + "aa1e03e9 mov x9, x30; 94000002 bl .+8"
	)
	pointer := arch.Step{Addr: base, Bytes: [8]byte{2}, Len: 8}
	call := arch.Step{Addr: base + 12, Bytes: [8]byte{2, 0, 0, 0x94}, Len: 4, Phase: 1}
	for _, tt := range []struct {
		name, from, to string
		at             uint64
		atomic         int
		want           []arch.Step
		err            error
	}{
		{"pointer, then call", off, on, base, 8, []arch.Step{pointer, call}, nil},
		{"no change", on, on, base, 1, nil, nil},
		{"trap on a nop", "d503201f nop", "d4200000 brk 0", base, 4, []arch.Step{{Addr: base, Bytes: [8]byte{0, 0, 0x20, 0xd4}, Len: 4}}, nil},
		{"misaligned pointer", off, on, base + 4, 8, nil, arch.ErrNeedsStop},
		{"narrow stores", off, on, base, 4, nil, arch.ErrNeedsStop},
		{"byte stores", "d503201f nop", "14000000 b .", base, 1, nil, arch.ErrNeedsStop},
		{"initialisation", compiled, off, base, 8, nil, arch.ErrNeedsStop},
		{"trap on an add", "91000400 add x0, x0, 1", "d4200000 brk 0", base, 8, nil, arch.ErrNeedsStop},
		{"two instructions", "d503201f nop; d503201f nop", "94000002 bl .+8; 94000002 bl .+8", base, 8, nil, arch.ErrNeedsStop},
		{"between instructions", "d503201f nop", "14000000 b .", base + 2, 8, nil, arch.ErrAlign},
	} {
		got, err := Backend{}.Steps(nil, tt.at, listing(tt.from), listing(tt.to), arch.Live{AtomicStore: tt.atomic, Traps: true})
		if !errors.Is(err, tt.err) || !slices.Equal(got, tt.want) {
			t.Errorf("%s: got %x, %v; want %x, %v", tt.name, got, err, tt.want, tt.err)
		}
	}
}

func TestStubs(t *testing.T) {
	for _, tt := range []struct {
		code string
		ours bool
		want arch.Lead
	}{
		{"b0091a30 adrp x16, .+0x12345000; 9119e210 add x16, x16, 0x678; d61f0200 br x16", true, arch.Lead{Addr: 0x12355678, Size: 12}},
		{"f0fffff0 adrp x16, .-0x1000; 91000210 add x16, x16, 0; d61f0200 br x16", true, arch.Lead{Addr: 0xf000, Size: 12}},
		{"58000050 ldr x16, .+8; d61f0200 br x16; 55667788; 11223344", true, arch.Lead{Addr: 0x1122334455667788, Size: 16}},
		{`
			58000090 ldr x16, .+16
			10000011 adr x17, .
			8b110210 add x16, x16, x17
			d61f0200 br x16
			000000fc
			00000002
		`, false, arch.Lead{Addr: 0x200010100, Size: 24}},
		{"b0000010 adrp x16, .+0x1000; f9400e11 ldr x17, [x16, 24]; 91006210 add x16, x16, 24; d61f0220 br x17", false, arch.Lead{Addr: 0x11018, Slot: true, Size: 16}},
		{`
			d503245f bti c
			b0000010 adrp x16, .+0x1000
			f9400e11 ldr x17, [x16, 24]
			91006210 add x16, x16, 24
			d503219f autia1716
			d61f0220 br x17
		`, false, arch.Lead{Addr: 0x11018, Slot: true, Size: 24}},
		{"b0000010 adrp x16, .+0x1000; 91000210 add x16, x16, 0; d61f0220 br x17", false, arch.Lead{}},
		{"58000050 ldr x16, .+8; d61f0200 br x16; 55667788", false, arch.Lead{}},
	} {
		lead, ok := Backend{}.Follow(arch.Code{Addr: base, Bytes: listing(tt.code)}, base, 0)
		if lead != tt.want || ok != (tt.want.Size != 0) {
			t.Errorf("%s: leads to %+v, %t; want %+v", tt.code, lead, ok, tt.want)
		}
		if tt.ours {
			got, err := Backend{}.AppendStub(nil, base, arch.Site{}, 0, arch.Callee{Addr: tt.want.Addr})
			checkCode(t, "stub", got, err, tt.code, nil)
		}
	}
}

// turnOn is all that a patcher asks of the backend for one live site.
func turnOn(tb testing.TB) func() {
	var from, to [16]byte
	steps := make([]arch.Step, 0, 2)
	s := arch.Site{Addr: base + 12, Form: patchableOps}
	return func() {
		err1 := Backend{}.Encode(from[:], s, arch.State{Kind: arch.Off, Ops: 1})
		err2 := Backend{}.Encode(to[:], s, arch.State{Kind: arch.Calling, Target: 2 * base, Ops: 2})
		got, err3 := Backend{}.Steps(steps, base, from[:], to[:], arch.Live{AtomicStore: 8})
		if len(got) != 2 || err1 != nil || err2 != nil || err3 != nil {
			tb.Fatal(got, err1, err2, err3)
		}
	}
}

func TestChangesDoNotAllocate(t *testing.T) {
	if n := testing.AllocsPerRun(10, turnOn(t)); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func BenchmarkTurnOn(b *testing.B) {
	for f := turnOn(b); b.Loop(); {
		f()
	}
}

func TestKernelWrapperLeavesVectorsAlone(t *testing.T) {
	const at = 0xffff800080010000
	code, err := Backend{}.AppendWrapper(nil, at, patchable, 0, arch.Callee{Addr: at + 0x1000})
	if err != nil {
		t.Fatal(err)
	}
	for ; len(code) > 0; code = code[4:] {
		if w := le.Uint32(code); usesVector.has(w) || w>>24 == 0xd5 && w&0xfffe0 == sysFPSR {
			t.Errorf("the wrapper has %08x", w)
		}
	}
}
