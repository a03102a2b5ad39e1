package x86_test

import (
	"errors"
	"math/rand/v2"
	"regexp"
	"testing"

	"golang.org/x/arch/x86/x86asm"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/internal/objdump"
	"github.com/ktext/ktext/internal/testenv"
)

func TestDecode(t *testing.T) {
	const at = 0x1000
	for code, want := range map[string]arch.Insn{
		"f30f1efa":                   {Class: arch.Class{Traits: arch.Landing | arch.Nop}}, // endbr64
		"660f1f00":                   {Class: arch.Class{Traits: arch.Landing | arch.Nop}}, // sealed
		"662e0f1f840000000000":       {Class: arch.Class{Traits: arch.Nop | arch.Filler}},
		"f390":                       {},            // pause
		"4190":                       {},            // xchg %eax,%r8d
		"c5f877":                     {},            // vzeroupper
		"0f01ee":                     {},            // rdpkru
		"0f20c0":                     {},            // mov %cr0,%rax
		"660f78c00102":               {},            // extrq $2,$1,%xmm0
		"48a18877665544332211":       {},            // movabs 0x1122334455667788,%rax
		"66f7c13412":                 {},            // test $0x1234,%cx
		"c5fd6f0510000000":           {Ref: 0x1018}, // vmovdqa 0x10(%rip),%ymm0
		"62f37d48250510000000fe":     {Ref: 0x101b}, // vpternlogd $0xfe,0x10(%rip),%zmm0,%zmm0
		"8fea7810051000000001000000": {Ref: 0x101d}, // bextr $1,0x10(%rip),%eax, in XOP
		"0f05":                       {Class: arch.Class{Traits: arch.SystemCall}},
		"cc":                         {Class: arch.Class{Flow: arch.Halt, Traits: arch.Filler}},
		"0f0b":                       {Class: arch.Class{Flow: arch.Halt}},
		"f3c3":                       {Class: arch.Class{Flow: arch.Return}},
		"e3fe":                       {Target: at, Class: arch.Class{Flow: arch.Jump, Traits: arch.Conditional}},     // jrcxz
		"c7f810000000":               {Target: 0x1016, Class: arch.Class{Flow: arch.Jump, Traits: arch.Conditional}}, // xbegin
		"666648e810000000":           {Target: 0x1018, Class: arch.Class{Flow: arch.Call}},                           // as for __tls_get_addr
		"3effe0":                     {Class: arch.Class{Flow: arch.Jump, Traits: arch.Indirect}},                    // notrack jmp *%rax
		"ff1510000000":               {Ref: 0x1016, Class: arch.Class{Flow: arch.Call, Traits: arch.Indirect}},
	} {
		b := unhex(code)
		want.Addr, want.Len = at, uint8(len(b))
		if got, ok := backend.Decode(b, at); !ok || got != want {
			t.Errorf("%s: got %+v, want %+v", code, got, want)
		}
		if got, ok := backend.Decode(b[:len(b)-1], at); ok {
			t.Errorf("%s without its last byte: got %+v", code, got)
		}
		if _, n := backend.Disassemble(append(b, 0x90), at); n != len(b) {
			t.Errorf("%s disassembles as %d bytes", code, n)
		}
	}
}

func TestLengthsAgreeWithX86asm(t *testing.T) {
	random := rand.NewChaCha8([32]byte{})
	code := make([]byte, 15)
	control := regexp.MustCompile(`\b[CDT]R\d`)
	compared := 0
	for range 10000 {
		for _, start := range []string{"", "\x0f", "\x48", "\x66", "\x66\x0f", "\x66\x0f\x38", "\x66\x0f\x3a", "\xf3\x0f"} {
			must(random.Read(code))
			copy(code, start)
			want, err := x86asm.Decode(code, 64)
			got, ok := backend.Decode(code, 0)
			// x86asm takes ud0 and ud1 to have no operand, and misreads vzeroupper
			// and the moves of control registers.
			if err != nil || control.MatchString(want.String()) || want.Op == 0 || !ok || got.Flow == arch.Halt || want.Op == x86asm.VZEROUPPER || want.Op == x86asm.VZEROALL {
				continue
			}
			if compared++; int(got.Len) != want.Len {
				t.Fatalf("%x: %d bytes, but %v has %d", code, got.Len, want, want.Len)
			}
		}
	}
	if compared < 25000 {
		t.Errorf("only %d instructions were compared", compared)
	}
}

// An instruction with few bytes after it does not take the quick path.
func TestQuickPathAgreesWithScan(t *testing.T) {
	random := rand.NewChaCha8([32]byte{})
	code := make([]byte, 16)
	for _, start := range []string{"", "\x0f", "\x41", "\x48", "\x4f\x0f"} {
		for pair := range 1 << 16 {
			must(random.Read(code))
			copy(code, append([]byte(start), byte(pair>>8), byte(pair)))
			quick, ok := backend.Decode(code, 0x1000)
			if scanned, also := backend.Decode(code[:14], 0x1000); quick.Len < 15 && (quick != scanned || ok != also) {
				t.Fatalf("%x: %+v, but scan says %+v", code, quick, scanned)
			}
		}
	}
}

func TestAppendMoved(t *testing.T) {
	const from, near, far = 0x1_0000_1000, 0x1_0000_2000, 0x7_0000_0000
	const (
		save    = "488d642480 56 48be"  // lea -128(%rsp),%rsp; push %rsi; movabs …,%rsi
		restore = "5e 488da42480000000" // pop %rsi; lea 128(%rsp),%rsp
	)
	for _, c := range []struct {
		code string
		at   uint64
		want string
		err  error
	}{
		{"0f1f4000", near, "", nil},
		{"488b0510000000", near, "488b0510f0ffff", nil},
		{"7410", near, "0f840cf0ffff", nil},
		{"7410", far, "750e ff2500000000 1210000001000000", nil},
		{"e210", near, "e202 eb05 e909f0ffff", nil},
		{"e810000000", near, "6805100000 c744240401000000 e903f0ffff", nil},
		{"ff542408", near, "ff742408 c7042404100000 c744240401000000 ffa42410000000", nil},
		{"0f05", near, "0f05 48b90210000001000000", nil},
		{"4c8d0510000000", far, "49b81710000001000000", nil},
		{"41ff0510000000", far, save + "1710000001000000 40ff8600000000" + restore, nil},     // incl, with a stray REX.B
		{"c5fd6f2510000000", far, save + "1810000001000000 c5fd6fa600000000" + restore, nil}, // vmovdqa to %ymm4
		{"488b3510000000", far, "488d642480 57 48bf1710000001000000 488bb700000000 5f 488da42480000000", nil},
		{"488b2510000000", far, "", arch.ErrReach}, // mov …,%rsp
		{"ff3510000000", far, "", arch.ErrReach},   // push
		{"ff5424f8", near, "", arch.ErrImmovable},  // call *-8(%rsp)
		{"ff18", near, "", arch.ErrImmovable},      // lcall
		{"0f0b", near, "", arch.ErrImmovable},      // ud2
		{"fb", near, "", arch.ErrImmovable},        // sti
	} {
		in, _ := backend.Decode(unhex(c.code), from)
		got, err := backend.AppendMoved([]byte{0xaa}, c.at, unhex(c.code), in)
		if !errors.Is(err, c.err) || string(got) != string(unhex("aa"+c.want)) {
			t.Errorf("%s to %#x: got %x, %v; want %s, %v", c.code, c.at, got[1:], err, c.want, c.err)
		}
	}
}

// FuzzFunction takes any bytes for a function, and for its tables.
func FuzzFunction(f *testing.F) {
	f.Add(unhex("83ff01 7710 488d150a000000 486304ba 4801d0 ffe0 c3 ffffffff ffffffff"))
	f.Add(unhex("62f37d48250510000000fe ff542408 e2fe"))
	f.Fuzz(func(t *testing.T, code []byte) {
		text := arch.Code{Addr: 0x1000, Bytes: code}
		fn := decodeAll(text, arch.Range{Start: text.Addr, End: text.End()})
		for i, in := range fn {
			backend.JumpTargets(nil, fn, i, text.From)
			for _, at := range []uint64{0x2000, 1 << 40} {
				moved, err := backend.AppendMoved(nil, at, text.From(in.Addr), in)
				if _, ok := backend.Decode(moved, at); err == nil && len(moved) > 0 && !ok {
					t.Errorf("%x became %x", text.At(in.Addr, int(in.Len)), moved)
				}
			}
		}
	})
}

func decodeAll(text arch.Code, r arch.Range) (fn []arch.Insn) {
	for addr := r.Start; addr < r.End; {
		in, ok := backend.Decode(text.From(addr), addr)
		if !ok {
			break
		}
		fn, addr = append(fn, in), in.End()
	}
	return fn
}

func BenchmarkDecode(b *testing.B) {
	var code []byte
	for _, run := range objdump.Text(b, testenv.File(b, libDir+"libc.so.6", "libc6:amd64")) {
		code = append(code, run.Bytes...)
	}
	at := 0
	for b.Loop() {
		in, _ := backend.Decode(code[at:], uint64(at))
		if at += int(max(in.Len, 1)); at >= len(code) {
			at = 0
		}
	}
}
