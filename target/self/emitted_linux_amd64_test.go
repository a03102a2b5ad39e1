package self_test

import (
	"bytes"
	"math/rand/v2"
	"runtime"
	"testing"
	"unsafe"

	"golang.org/x/sys/cpu"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/arch/x86"
	"github.com/ktext/ktext/target"
	"github.com/ktext/ktext/target/self"
)

func (f fixture) alloc(size uint64) (r target.Region) {
	f.inStop(func(s target.Space) { r = must(s.Alloc(target.Request{Use: target.Shared, Size: size})) })
	f.tb.Cleanup(r.Unmap)
	return r
}

// TestUpcallKeepsAllState has a handler load other values into everything that
// XSAVE covers, through a nested call.
func TestUpcallKeepsAllState(t *testing.T) {
	if !cpu.X86.HasOSXSAVE {
		t.Skip("this CPU has no XSAVE")
	}
	f := open(t)
	const (
		load  = "b8e7000000 31d2 480fae2e"    // mov $0xe7,%eax; xor %edx,%edx; xrstor64 (%rsi)
		save  = "b8e7000000 31d2 480fae21"    // … xsave64 (%rcx)
		reset = "dbe3 68801f0000 0fae1424 58" // fninit; push $0x1f80; ldmxcsr (%rsp); pop %rax
		area  = 4096
	)
	// probe(upcall, in, flags, out): mov %rdx,%r8; load; push %r8; popf; call *%rdi; pushf; pop %r8; cld; save
	probe := must(f.Load("probe", unhex("4989d0"+load+"4150 9d ffd7 9c 4158 fc"+save+reset+"4c89c0 c3")))
	spoil := must(f.Load("spoil", unhex(load+reset+"c3")))
	idle := must(f.Load("idle", unhex("c3")))
	mem := f.alloc(4 * area)
	in, other, want, got := mem.Start, mem.Start+area, mem.Start+2*area, mem.Start+3*area
	half := 0.5
	upcall := f.upcall(func(unsafe.Pointer, bool) {
		if half/5 != 0.1 {
			t.Error("the handler runs in the native code's rounding mode")
		}
		must(f.Call(spoil, 0, other))
		runtime.GC()
	})

	random := rand.NewChaCha8([32]byte{})
	fill := func(b []byte, components byte) {
		must(random.Read(b))
		copy(b, unhex("7f07 0038 8000")) // round down, one value on the x87's stack
		clear(b[6:32])
		copy(b[24:], unhex("a13f")) // MXCSR: round down, with flags
		clear(b[416:576])
		if !cpu.X86.HasAVX512F {
			components &= 7
		}
		if !cpu.X86.HasAVX {
			components &= 3
		}
		b[512] = components
	}
	for i, components := range []byte{0xe7, 0x07, 0x03, 0xa3, 0x43} {
		fill(mem.Local[:area], components)
		fill(mem.Local[area:2*area], 0xe7)
		flags := []uint64{0xcd5, 0, 0x800, 0x0d5, 0x441}[i]
		must(f.Call(probe, idle, in, flags, want))
		if after := must(f.Call(probe, upcall, in, flags, got)) & 0xcd5; after != flags {
			t.Errorf("flags %#x became %#x", flags, after)
		}
		a, b := mem.Local[2*area:3*area], mem.Local[3*area:]
		a[512], b[512] = 0, 0 // which components count as used may differ
		if !bytes.Equal(a, b) {
			t.Errorf("components %#x changed:\n%x\n%x", components, a[:2688], b[:2688])
		}
		clear(mem.Local[2*area:])
	}
}

// TestUpcallKeepsNarrowerVectors takes the paths of older CPUs.
func TestUpcallKeepsNarrowerVectors(t *testing.T) {
	f := open(t)
	repeat, upcall := must(f.Load("repeat", code.repeat)), f.upcall(func(unsafe.Pointer, bool) {})
	defer func(width uint8) { *self.VectorWidth = width }(*self.VectorWidth)
	if *self.VectorWidth > 16 {
		*self.VectorWidth = 32
		// vcmptrueps %ymm15,%ymm15,%ymm15; call *%rdi; vmovmskps %ymm15,%eax; vzeroupper; ret
		wide := must(f.Load("wide", unhex("c44104c2ff0f ffd7 c4c17c50c7 c5f877 c3")))
		if mask := must(f.Call(wide, upcall)); mask != 0xff {
			t.Errorf("of 8 lanes, %08b survive", mask)
		}
	}
	for ; *self.VectorWidth >= 16; *self.VectorWidth /= 2 {
		if n := must(f.Call(repeat, upcall, 10, 0)); n != triangle(10) {
			t.Errorf("with %d-byte vectors the sum is %d", *self.VectorWidth, n)
		}
	}
}

// BenchmarkCountedHit runs a loop with a jump probe on it, whose routine finds
// its thread's block by the stack pointer, confirms it by the thread pointer, and
// counts there. An empty turn of the loop is included.
func BenchmarkCountedHit(b *testing.B) {
	f := open(b)
	mem := f.alloc(1 << 20)
	table, block := int64(mem.Start), int64(mem.Start)+1<<19
	const thread, slot, n = 0, 1, 2
	program := arch.Program{
		{Code: arch.OpLabel, Label: 0},
		{Code: arch.OpGet, A: slot, Reg: x86.Backend{}.ABI().SP},
		{Code: arch.OpHash, A: slot, B: slot},
		{Code: arch.OpConst, A: n, Imm: table},
		{Code: arch.OpIndex, A: slot, B: n, C: slot},
		{Code: arch.OpLoad, A: n, B: slot, Size: 8},
		{Code: arch.OpIfZero, A: n, Label: 1},
		{Code: arch.OpThread, A: thread},
		{Code: arch.OpLoad, A: slot, B: n, Size: 8},
		{Code: arch.OpIfNotEqual, A: slot, B: thread, Label: 1},
		{Code: arch.OpArg, A: slot},
		{Code: arch.OpIndex, A: slot, B: n, C: slot},
		{Code: arch.OpLoad, A: n, B: slot, Size: 8},
		{Code: arch.OpAddImm, A: n, B: n, Imm: 1},
		{Code: arch.OpStore, A: n, B: slot, Size: 8},
		{Code: arch.OpReturn},
		{Code: arch.OpLabel, Label: 1}, // the first hit claims the block
		{Code: arch.OpThread, A: thread},
		{Code: arch.OpConst, A: n, Imm: block},
		{Code: arch.OpStore, A: thread, B: n, Size: 8},
		{Code: arch.OpStore, A: n, B: slot, Size: 8},
		{Code: arch.OpGoto, Label: 0},
	}
	var e x86.Backend
	loop := f.seg.Range().Start
	stub, routine := loop+64, loop+128
	f.check(f.seg.Write(routine, must(e.Compile(routine, program, arch.Env{})).Code))
	text := e.AppendLeave(must(e.AppendInvoke(nil, stub, routine, 1, arch.Env{})), 0, arch.Env{})
	f.check(f.seg.Write(stub, must(e.AppendJump(text, stub+uint64(len(text)), loop+5))))
	f.check(f.seg.Write(loop, append(must(e.AppendJump(nil, loop, stub)), unhex("48ffcf 75f6 c3")...))) // dec %rdi; jnz; ret
	f.check(f.seg.Sync())

	b.ResetTimer()
	must(f.Call(loop, uint64(b.N)))
	if hits := *(*uint64)(unsafe.Pointer(&mem.Local[1<<19+8])); hits != uint64(b.N) {
		b.Fatalf("counted %d of %d hits", hits, b.N)
	}
}
