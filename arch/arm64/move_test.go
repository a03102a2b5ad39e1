package arm64

import (
	"testing"

	"github.com/ktext/ktext/arch"
)

func TestMoved(t *testing.T) {
	const near, distant, remote = base + 0x100, base + 0x400000, 1 << 40
	for _, tt := range []struct {
		code string
		at   uint64
		want string
		err  error
	}{
		{"8b020020 add x0, x1, x2", remote, "8b020020 add x0, x1, x2", nil},
		{"30000103 adr x3, .+0x21", distant, "90ffe003 adrp x3, .-0x400000; 91008463 add x3, x3, 0x21", nil},
		{"30000103 adr x3, .+0x21", remote, "d2800423 mov x3, 0x21; f2a00023 movk x3, 1, lsl 16", nil},
		{"b0000023 adrp x3, .+0x5000", distant, "b0ffe023 adrp x3, .-0x3fb000", nil},
		{"1000005f adr xzr, .+8", remote, "d503201f nop", nil},

		{"18000041 ldr w1, .+8", near, "18fff841 ldr w1, .-0xf8", nil},
		{"18000041 ldr w1, .+8", distant, "90ffe001 adrp x1, .-0x400000; 91002021 add x1, x1, 8; b9400021 ldr w1, [x1]", nil},
		{"98ffffc1 ldrsw x1, .-8", remote, "d29fff01 mov x1, 0xfff8; b9800021 ldrsw x1, [x1]", nil},
		{"9cffff87 ldr q7, .-16", remote, "a9be47f0 stp x16, x17, [sp, -32]!; d29ffe10 mov x16, 0xfff0; 3dc00207 ldr q7, [x16]; a8c247f0 ldp x16, x17, [sp], 32", nil},
		{"58ffff9f ldr xzr, .-16", remote, "a9be47f0 stp x16, x17, [sp, -32]!; d29ffe10 mov x16, 0xfff0; f940021f ldr xzr, [x16]; a8c247f0 ldp x16, x17, [sp], 32", nil},
		{"d8000040 prfm pldl1keep, .+8", near, "d8fff840 prfm pldl1keep, .-0xf8", nil},
		{"d8000040 prfm pldl1keep, .+8", remote, "d503201f nop", nil},

		{"14000002 b .+8", near, "17ffffc2 b .-0xf8", nil},
		{"5400004e b.al .+8", distant, "17f00002 b .-0x3ffff8", nil},
		{"5400004a b.ge .+8", near, "54fff84a b.ge .-0xf8", nil},
		{"5400004a b.ge .+8", distant, "5400004b b.lt .+8; 17f00001 b .-0x3ffffc", nil},
		{"54000050 bc.eq .+8", distant, "54000051 bc.ne .+8; 17f00001 b .-0x3ffffc", nil},
		{"34000045 cbz w5, .+8", distant, "35000045 cbnz w5, .+8; 17f00001 b .-0x3ffffc", nil},
		{"b7400045 tbnz x5, 40, .+8", base + 0x10000, "b6400045 tbz x5, 40, .+8; 17ffc001 b .-0xfffc", nil},
		{"14000002 b .+8", remote, "", arch.ErrReach},

		{"94000010 bl .+0x40", near, "9000001e adrp x30, .; 910013de add x30, x30, 4; 17ffffce b .-0xc8", nil},
		{"d63f0040 blr x2", remote, "d280009e mov x30, 4; f2a0003e movk x30, 1, lsl 16; d65f0040 ret x2", nil},
		{"d73f085f blraa x2, sp", remote, "d280009e mov x30, 4; f2a0003e movk x30, 1, lsl 16; d71f085f braa x2, sp", nil},
		{"d63f0c5f blrabz x2", remote, "d280009e mov x30, 4; f2a0003e movk x30, 1, lsl 16; d61f0c5f brabz x2", nil},
		{"d63f03c0 blr x30", near, "", arch.ErrReach},
		{"d73f085e blraa x2, x30", near, "", arch.ErrReach},

		{"c85ffc20 ldaxr x0, [x1]", near, "", arch.ErrImmovable},
		{"c8220c20 stxp w2, x0, x3, [x1]", near, "", arch.ErrImmovable},
		{"d4207d00 brk 1000", near, "", arch.ErrImmovable},
		{"d4000002 hvc 0", near, "", arch.ErrImmovable},
		{"d69f03e0 eret", near, "", arch.ErrImmovable},
		{"1d010440 cpyp [x0]!, [x1]!, x2!", near, "", arch.ErrImmovable},
		{"02000000 unallocated", near, "", arch.ErrImmovable},
		{"d503201f nop", near + 2, "", arch.ErrAlign},
	} {
		got, err := Backend{}.AppendMoved(nil, tt.at, listing(tt.code), arch.Insn{Addr: base})
		checkCode(t, tt.code, got, err, tt.want, tt.err)
	}
}

func TestExtensionsMoveUnchanged(t *testing.T) {
	const all = `
			f8e00041 ldaddal x0, x1, [x2]
			38208041 swpb w0, w1, [x2]
			f8bfc020 ldapr x0, [x1]
			88e0fc41 casal w0, w1, [x2]
			48607c82 caspa x0, x1, x2, x3, [x4]
			c8df7c20 ldlar x0, [x1]
			089f7c20 stllrb w0, [x1]
			d95f8020 ldapur x0, [x1, -8]
			a400a020 ld1b z0.b, p0/z, [x1]
			04e2a020 adr z0.d, [z1.d, z2.d]
			c00800ff zero {za}
			d503477f smstart
			4e829420 sdot v0.4s, v1.16b, v2.16b
			d9201820 stg x0, [x1, 16]
			69000440 stgp x0, x1, [x2]
			91810420 addg x0, x1, 16, 1
			9adf1020 irg x0, x1
			9ac21420 gmi x0, x1, x2
			bac20020 subps x0, x1, x2
			dac10020 pacia x0, x1
			dac143e0 xpaci x0
			9ac23020 pacga x0, x1, x2
			f8200420 ldraa x0, [x1]
			d50323bf autiasp
			d65f0bff retaa
			d65f0fff retab
			d61f081f braaz x0
			d71f0c01 brab x0, x1
			d500401f cfinv
			d500419f msr pan, 1
			d50330ff sb
			d5031000 wfet x0
			ba008402 rmif x0, 1, 2
			3a00480d setf16 w0
			d4000001 svc 0
		`
	for code := listing(all); len(code) > 0; code = code[4:] {
		got, err := Backend{}.AppendMoved(nil, 1<<40, code, arch.Insn{Addr: base})
		if err != nil || string(got) != string(code[:4]) {
			t.Errorf("%08x becomes %x, %v", le.Uint32(code), got, err)
		}
	}
}

func TestDisassemble(t *testing.T) {
	for code, want := range map[string]string{
		"97fffffe bl .-8":            "bl 0xfff8",
		"36180041 tbz w1, 3, .+8":    "tbz w1, #3, 0x10008",
		"f0000001 adrp x1, .+0x3000": "adrp x1, 0x13000",
		"aa1e03e9 mov x9, x30":       "mov x9, x30",
		"d503245f bti c":             "bti c",
		"02000000":                   ".inst 0x02000000",
	} {
		if got, n := (Backend{}).Disassemble(listing(code), base); got != want || n != 4 {
			t.Errorf("%s: got %q, %d; want %q", code, got, n, want)
		}
	}
}

func TestJumpTargets(t *testing.T) {
	const unknown, pointer, table = "unknown", "pointer", "table"
	for _, tt := range []struct{ code, want string }{
		{"38604821 ldrb w1, [x1, w0, uxtw]; 10000060 adr x0, .+12; 8b218801 add x1, x0, w1, sxtb 2; d61f0020 br x1", table},
		{"8b0b094a add x10, x10, x11, lsl 2; f90003ea str x10, [sp]; d61f0140 br x10", table},
		{"f9400402 ldr x2, [x0, 8]; a8c17bfd ldp x29, x30, [sp], 16; aa0203f0 mov x16, x2; d61f0200 br x16", pointer},
		{"a9400001 ldp x1, x0, [x0]; aa0103f0 mov x16, x1; d61f0200 br x16", pointer},
		{"aa0103f0 mov x16, x1; d61f0200 br x16", pointer},
		{"f8607841 ldr x1, [x2, x0, lsl 3]; d61f0020 br x1", unknown},
		{"d65f03c0 ret; d61f0020 br x1", unknown},
	} {
		text := arch.Code{Addr: base, Bytes: listing(tt.code)}
		fn := decodeAll(text)
		got := pointer
		if targets, ok := (Backend{}).JumpTargets(nil, fn, len(fn)-1, text.From); !ok {
			got = unknown
		} else if len(targets) == len(fn) {
			got = table
		}
		if got != tt.want {
			t.Errorf("%s: %s, want %s", tt.code, got, tt.want)
		}
	}
}

func decodeAll(text arch.Code) (all []arch.Insn) {
	for at := text.Addr; at < text.End(); at += 4 {
		in, _ := Backend{}.Decode(text.From(at), at)
		all = append(all, in)
	}
	return all
}
