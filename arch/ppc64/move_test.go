package ppc64

import (
	"testing"

	"github.com/ktext/ktext/arch"
)

func TestDecode(t *testing.T) {
	const conditional, indirect = arch.Conditional, arch.Indirect
	for code, want := range map[string]arch.Insn{
		"38600000 li r3,0":         {},
		"60000000 nop":             {Class: arch.Class{Traits: arch.Nop | arch.Filler}},
		"00000000":                 {Class: arch.Class{Flow: arch.Halt, Traits: arch.Filler}},
		"7fe00008 trap":            {Class: arch.Class{Flow: arch.Halt, Traits: arch.Filler}},
		"0b090000 tdnei r9,0":      {},
		"4bfffff0 b .-16":          {Target: origin - 16, Class: arch.Class{Flow: arch.Jump}},
		"48000103 bla 256":         {Target: 256, Class: arch.Class{Flow: arch.Call}},
		"4200fff8 bdnz .-8":        {Target: origin - 8, Class: arch.Class{Flow: arch.Jump, Traits: conditional}},
		"41820011 beql .+16":       {Target: origin + 16, Class: arch.Class{Flow: arch.Call, Traits: conditional}},
		"429f0005 bcl 20,31,.+4":   {Ref: origin + 4},
		"4e800020 blr":             {Class: arch.Class{Flow: arch.Return}},
		"4d820020 beqlr":           {Class: arch.Class{Flow: arch.Return, Traits: conditional}},
		"4e800021 blrl":            {Class: arch.Class{Flow: arch.Call, Traits: indirect}},
		"4e800420 bctr":            {Class: arch.Class{Flow: arch.Jump, Traits: indirect}},
		"4e800421 bctrl":           {Class: arch.Class{Flow: arch.Call, Traits: indirect}},
		"4c600004 lnia r3":         {Ref: origin + 4},
		"4c7fffc5 addpcis r3,-1":   {Ref: origin + 4 - 0x10000},
		"44000002 sc":              {Class: arch.Class{Traits: arch.SystemCall}},
		"44000001 scv 0":           {Class: arch.Class{Traits: arch.SystemCall}},
		"7d201828 lwarx r9,0,r3":   {Class: arch.Class{Traits: arch.Reserve}},
		"7d2019ad stdcx. r9,0,r3":  {Class: arch.Class{Traits: arch.Release}},
		"LDTOC":                    {Class: arch.Class{Traits: arch.Pinned}},
		"0613ffff; 3860fff0 pla":   {Ref: origin - 16, Class: arch.Class{Len: 8}},
		"06000001; 38640000 paddi": {Class: arch.Class{Len: 8}},
	} {
		want.Addr, want.Len = origin, max(want.Len, 4)
		for _, b := range []*Backend{ELFv2, ELFv1} {
			if got, ok := b.Decode(b.listing(b.withTOCSlot(code)), origin); !ok || got != want {
				t.Errorf("%s: %+x, want %+x", code, got, want)
			}
		}
	}
	if _, ok := ELFv2.Decode(ELFv2.listing("06000001; 38640000"), origin+60); ok {
		t.Error("a prefixed instruction may cross 64 bytes")
	}
}

func TestAppendMoved(t *testing.T) {
	const (
		near, far = origin + 0x1000, 1 << 40
		setLR     = `f821fde1 stdu r1,-544(r1); f8010008 std r0,8(r1); 3c000001 lis r0,1; 60000004 ori r0,r0,4;
			7c0803a6 mtlr r0; e8010008 ld r0,8(r1); 38210220 addi r1,r1,544;`
	)
	for _, c := range []struct {
		code string
		at   uint64
		want string
		err  error
	}{
		{"7c0802a6 mflr r0", far, "7c0802a6", nil},
		{"48000100 b .+256", near, "4bfff100", nil},
		{"48000100 b .+256", far, "", arch.ErrReach},
		{"48000102 ba 256", far, "48000102", nil},
		{"48000101 bl .+256", near, setLR + "4bfff0e4", nil},
		{"41000100 bdnzt lt,.+256", near, "41000008; 48000008; 4bfff0f8", nil},
		{"42000004 bdnz .+4", far, "42000004", nil},
		{"429f0005 bcl 20,31,.+4", far, setLR, nil},
		{"4e800421 bctrl", far, setLR + "4e800420", nil},
		{"4d820020 beqlr", far, "4d820020", nil},
		{"4c600004 lnia r3", far, "3c600001 lis r3,1; 60630004 ori r3,r3,4", nil},
		{"04100000; e4600010 pld r3,16", near, "0413ffff; e460f010", nil},
		{"04100000; e4600010 pld r3,16", near + 60, "60000000 nop; 0413ffff; e460efd0", nil},
		{"06000001; 38640000 paddi r3,r4,65536", near + 60, "60000000 nop; 06000001; 38640000", nil},
		{"06100000; 38600010 pla r3,16", far, "3c600001; 60630010", nil},
		{"04100000; f5600010 pstd r11,16", far, `f821fde1; f9210008 std r9,8(r1); 3d200001; 61290010;
			04000000; f5690000 pstd r11,0(r9); e9210008; 38210220`, nil},
		{"04100000; e4200010 pld r1,16", far, "", arch.ErrReach},
		{"4e800021 blrl", near, "", arch.ErrReach},
		{"0b090000 tdnei r9,0", near, "", arch.ErrImmovable},
		{"4c000024 rfid", near, "", arch.ErrImmovable},
		{"7d210164 mtmsrd r9,1", near, "", arch.ErrImmovable},
		{"7c00051d tbegin.", near, "", arch.ErrImmovable},
		{"00000200 attn", near, "", arch.ErrImmovable},
		{"00000000", near, "", arch.ErrImmovable},
		{"04100000; 00000000 no suffix", near, "", arch.ErrImmovable},
	} {
		for _, b := range []*Backend{ELFv2, ELFv1} {
			code := b.listing(c.code)
			in, _ := b.Decode(code, origin)
			got, err := b.AppendMoved(nil, c.at, code, in)
			b.check(t, got, err, c.want, c.err)
		}
	}
}

func TestJumpTargets(t *testing.T) {
	for code, inside := range map[string]bool{
		"7d2a4aaa lwax r9,r10,r9; 7d295214 add r9,r9,r10; 7d2903a6 mtctr r9; 4e800420":          true,
		"7d8c5214 add r12,r12,r10; 38600000 li r3,0; 7d8903a6 mtctr r12; 4e800420":              true,
		"7c8c2378 mr r12,r4; 7c8903a6 mtctr r4; 4e800420":                                       false,
		"e9830008 ld r12,8(r3); 38630010 addi r3,r3,16; 7d8903a6 mtctr r12; 38800000; 4e800420": false,
		"e9830008 ld r12,8(r3); 7d8903a6 mtctr r12; 4e800420":                                   false,
	} {
		text := ELFv2.text(code)
		var fn []arch.Insn
		for addr := text.Addr; addr < text.End(); addr += 4 {
			in, _ := ELFv2.Decode(text.From(addr), addr)
			fn = append(fn, in)
		}
		if got, ok := ELFv2.JumpTargets(nil, fn, len(fn)-1, text.From); !ok || len(got) > 0 != inside {
			t.Errorf("%s: %x, %v", code, got, ok)
		}
	}
}

func BenchmarkDecode(b *testing.B) {
	code := ELFv2.listing(globalEntry + prologue + "48000101; e8410018; 4e800020")
	for i := 0; b.Loop(); i++ {
		ELFv2.Decode(code[i%8*4:], origin)
	}
}
