package ports

import (
	"encoding/binary"

	"golang.org/x/arch/ppc64/ppc64asm"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/arch/archtest"
	"github.com/ktext/ktext/arch/ppc64"
	"github.com/ktext/ktext/internal/testenv"
)

const (
	ppcNop  = 0x60000000
	ppcMflr = 0x7c0802a6
	ppcStd  = 0xf8010010 // std r0,16(r1)
	ppcAdd  = 0x7c632214 // add r3,r3,r4
	ppcBlr  = 0x4e800020
)

// ppcProfile returns the call of the profiler from an offset in a sample.
func ppcProfile(from uint32) uint32 { return 0x48000001 | (profiler - from) }

// PPC64LE describes the little-endian ELFv2 backend.
func PPC64LE() Port {
	le := binary.LittleEndian
	p := powerPC(ppc64.ELFv2, le, 0xe8410018)
	p.Samples = append(p.Samples,
		archtest.Sample{Name: "mprofile", Code: words(le, ppcMflr, ppcProfile(4), ppcAdd, ppcBlr), Entry: 4, Site: 4, Profiler: profiler},
		archtest.Sample{Name: "mprofile, GCC 5", Code: words(le, ppcMflr, ppcStd, ppcProfile(8), ppcAdd, ppcBlr), Entry: 8, Site: 8, Profiler: profiler},
		archtest.Sample{Name: "patchable=2 after a global entry", Code: words(le, 0x3c4c0002, 0x38428000, ppcNop, ppcNop, ppcAdd, ppcBlr), Entry: 8, Site: 12},
		archtest.Sample{Name: "patchable=1", Code: words(le, ppcNop, ppcAdd, ppcBlr)},
	)
	return Port{p, testenv.PPC64LE}
}

// PPC64 describes the big-endian ELFv1 backend.
func PPC64() Port { return Port{powerPC(ppc64.ELFv1, binary.BigEndian, 0xe8410028), testenv.PPC64} }

func powerPC(b arch.Backend, order binary.AppendByteOrder, restoreTOC uint32) archtest.Port {
	pg := func(name string, after uint32, module bool) archtest.Sample {
		code := words(order,
			ppcMflr, ppcStd, 0xf821ff91, // stdu r1,-112(r1)
			ppcProfile(12), after,
			0x38210070, 0xe8010010, 0x7c0803a6, ppcBlr) // addi r1,r1,112; ld r0,16(r1); mtlr r0
		return archtest.Sample{Name: name, Code: code, Entry: 12, Site: 12, Profiler: profiler, Module: module}
	}
	return archtest.Port{
		Backend: b,
		Samples: []archtest.Sample{pg("pg", ppcNop, false), pg("pg with a TOC restore", restoreTOC, false), pg("pg in a module", restoreTOC, true)},
		Insns: eachWord(order,
			ppcAdd, 0x7c632015, ppcMflr, 0xf821ff91, // addc. r3,r3,r4; stdu r1,-112(r1)
			0x4ca00004, 0x4c010004, // addpcis r5,0; addpcis r0,2
			0x48000100, 0x4bffff00, 0x48000101, // b, b, bl
			0x41820040, 0x409cffc0, 0x42000040, 0x41820041, // beq; bge cr7; bdnz; beql
			0x429f0005,                     // bcl 20,31,.+4
			0x4e800420, 0x4e800421, ppcBlr, // bctr, bctrl
			0x4d820020, // beqlr
		),
		Branch: func(text arch.Code, addr uint64) (uint64, bool) {
			in, err := ppc64asm.Decode(text.From(addr), b.Info().ByteOrder)
			rel, ok := in.Args[0].(ppc64asm.PCRel)
			return addr + uint64(rel), err == nil && ok && (in.Op == ppc64asm.BL || in.Op == ppc64asm.B)
		},
		Flags:    map[string]uint64{"cr": 0xffff_ffff, "xer": 0xe000_0000},
		Volatile: []string{"r0", "r11", "r12", "ctr"},
		Live:     []string{"r11"},
		Vectors:  append(numbered("f", 1, 13), numbered("vr", 2, 13)...),
	}
}
