package ppc64

import (
	"testing"

	"github.com/ktext/ktext/arch"
)

const toCTR = "7d8903a6 mtctr r12; 4e800420 bctr;"

func TestFollowLinkersStubs(t *testing.T) {
	const toc = 0x48000
	for name, c := range map[string]struct {
		b    *Backend
		code string
		addr uint64
		slot bool
	}{
		"near slot":   {ELFv2, "f8410018 std r2,24(r1); e9828130 ld r12,-32464(r2);" + toCTR, toc - 32464, true},
		"far slot":    {ELFv2, "f8410018; 3d82ffff addis r12,r2,-1; e98c7fe8 ld r12,32744(r12);" + toCTR, toc - 0x10000 + 32744, true},
		"Power10":     {ELFv2, "04100001; e580f8f0 pld r12,129264;" + toCTR, origin + 129264, true},
		"long branch": {ELFv2, "48000100 b .+256", origin + 256, false},
		"another TOC": {ELFv2, "f8410018; 3c420001 addis r2,r2,1; 48000100 b .+256", origin + 264, false},
		"no TOC, Power9": {ELFv2, `7d8802a6 mflr r12; 429f0005 bcl 20,31,.+4; 7d6802a6 mflr r11; 7d8803a6 mtlr r12;
			3d8b0002 addis r12,r11,2; e98c0010 ld r12,16(r12);` + toCTR, origin + 8 + 0x20010, true},
		"descriptor": {ELFv1, `f8410028 std r2,40(r1); 3d62ffff addis r11,r2,-1; e98b7f88 ld r12,32648(r11);
			7d8903a6 mtctr r12; e84b7f90 ld r2,32656(r11); 4e800420 bctr`, toc - 0x10000 + 32648, true},
		"thread-safe descriptor": {ELFv1, `f8410028; e9828148 ld r12,-32440(r2); 7d8903a6 mtctr r12;
			e8428150 ld r2,-32432(r2); 28220000 cmpldi r2,0; 4ce20420 bnectr+`, toc - 32440, true},
	} {
		text := c.b.text(c.code)
		if lead, ok := c.b.Follow(text, origin, toc); !ok || lead.Addr != c.addr || lead.Slot != c.slot || lead.Size != len(text.Bytes) {
			t.Errorf("%s: %+v, %v", name, lead, ok)
		}
	}
	for _, code := range []string{prologue + "48000101", toCTR, "38600000 li r3,0; 48000100", "e9828130"} {
		if lead, ok := ELFv2.Follow(ELFv2.text(code), origin, toc); ok {
			t.Errorf("%s is taken for a stub: %+v", code, lead)
		}
	}
}

func TestModuleStubs(t *testing.T) {
	const at, toc = 0xc008000000010000, 0xc008000000028000
	to := arch.Callee{Addr: 0xc00000000006e8ec, TOC: 0xc000000001558000}
	site := arch.Site{Addr: at - 0x100, Form: pgModule}
	verify := func(b *Backend, code []byte, err error, want string) {
		t.Helper()
		b.check(t, code, err, want, nil)
		text := arch.Code{Addr: at, Bytes: code}
		if lead, ok := b.Follow(text, at, toc); !ok || lead.Addr != to.Addr || lead.Slot || lead.Size != len(code) {
			t.Errorf("leads to %+v, %v", lead, ok)
		}
		code[moduleMagicAt]++
		if lead, ok := b.Follow(text, at, toc); ok {
			t.Errorf("with no magic number, leads to %+v", lead)
		}
	}
	code, err := ELFv2.AppendStub(nil, at, site, toc, to)
	verify(ELFv2, code, err, `3d62ffff addis r11,r2,-1; 396b8000 addi r11,r11,-32768; f8410018 std r2,24(r1);
		e98b0020 ld r12,32(r11);`+toCTR+"0; 73747562; 0006e8ec; c0000000")
	code, err = ELFv1.AppendStub(nil, at, site, toc, to)
	verify(ELFv1, code, err, `3d62ffff; 396b8000; f8410028 std r2,40(r1); e98b0020 ld r12,32(r11);
		e84b0028 ld r2,40(r11);`+toCTR+"73747562; c0000000; 0006e8ec; c0000000; 01558000")

	const paca = "e98d0010 ld r12,16(r13); 3d8cfeb1 addis r12,r12,-335; 398c68ec addi r12,r12,26860;" + toCTR
	code, err = ELFv2.AppendFtraceStub(nil, at, to)
	verify(ELFv2, code, err, paca+"0; 0; 73747562; 0006e8ec; c0000000")

	// The core kernel's ftrace_tramp_text has no record.
	core := arch.Code{Addr: 0xc000000001000000, Bytes: ELFv2.listing(paca)}
	if lead, ok := ELFv2.Follow(core, core.Addr, to.TOC); !ok || lead.Addr != to.Addr {
		t.Errorf("the core's trampoline leads to %+v, %v", lead, ok)
	}
}

func TestOutOfLineStub(t *testing.T) {
	code, err := ELFv2.AppendStub(nil, origin, arch.Site{Addr: origin - 0x100, Form: outOfLine}, 0, arch.Callee{Addr: origin + 0x204})
	ELFv2.check(t, code, err, "7c0802a6 mflr r0; 48000201 bl; 7c0803a6 mtlr r0; 4bfffef8 b site+4", nil)
}

func TestFollowOwnStubs(t *testing.T) {
	const toc = 0x48000
	eachABI(t, func(t *testing.T, b *Backend) {
		for _, c := range siteForms {
			for _, addr := range []uint64{0x20000, 0x7fff7ffc, 0x8000fffc, 0x7fff89abcdec, 0xc00000000006e8ec} {
				for _, calleeTOC := range []uint64{0, toc, addr + 0x18000} {
					site := arch.Site{Addr: origin - 64, Form: c.form}
					code, err := b.AppendStub(nil, origin, site, toc, arch.Callee{Addr: addr, TOC: calleeTOC})
					lead, ok := b.Follow(arch.Code{Addr: origin, Bytes: code}, origin, toc)
					if err != nil || !ok || lead.Addr != addr || lead.Slot || lead.Size != len(code) || lead.SavesTOC != c.form.RestoresTOC {
						t.Errorf("%s to %#x with TOC %#x: %v, %+v, %v", c.form.Name, addr, calleeTOC, err, lead, ok)
					}
				}
			}
		}
	})
}
