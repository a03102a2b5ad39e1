package arm64

import (
	"slices"

	"golang.org/x/arch/arm64/arm64asm"
)

var (
	classSVE = class{0x1e000000, 0x04000000}
	classSME = class{0x9e000000, 0x80000000}
)

// extensions lists what arm64asm does not decode, although it does the same at
// any address. The memory copy and set instructions (cpyp, cpym, cpye, …) are
// left out on purpose: each three must stay together.
var extensions = []class{
	classSVE, // whose adr does not read the PC
	classSME,
	{0x0e000000, 0x0e000000}, // floating point and Advanced SIMD, which keep growing

	{0x3f200c00, 0x38200000}, // ldadd, swp and the other atomics; ldapr
	{0x3fa07c00, 0x08a07c00}, // cas
	{0xbfa07c00, 0x08207c00}, // casp
	{0x3fbffc00, 0x089f7c00}, // ldlar, stllr
	{0x3f200c00, 0x19000000}, // ldapur, stlur

	{0xff200000, 0xd9200000}, // ldg, stg and the other accesses to tags
	{0xfe400000, 0x68000000}, // stgp
	{0xbfc0c000, 0x91800000}, // addg, subg
	{0xffe0f800, 0x9ac01000}, // irg, gmi
	{0xdfe0fc00, 0x9ac00000}, // subp, subps

	{0xffff8000, 0xdac10000}, // pacia, autia, xpaci and their kin
	{0xffe0fc00, 0x9ac03000}, // pacga
	{0xff200400, 0xf8200400}, // ldraa, ldrab
	{0xfffffbff, 0xd65f0bff}, // retaa, retab
	{0xffdff81f, 0xd61f081f}, // braaz, blraaz and their B keys
	{0xffdff800, 0xd71f0800}, // braa, blraa and their B keys

	{0xfff8f01f, 0xd500401f}, // msr to a field of PSTATE; cfinv; smstart
	{0xfff80000, 0xd5080000}, // at, ic and the other system operations
	{0x7ff00000, 0x11c00000}, // smax, umin and so on, of an immediate
	{0x7fe0f000, 0x1ac06000}, // and of registers
	{0xfffff01f, 0xd503301f}, // barriers
	{0xffffffc0, 0xd5031000}, // wfet, wfit
	{0xffe07c10, 0xba000400}, // rmif
	{0xffffbc1f, 0x3a00080d}, // setf8, setf16
	{0xff000010, 0x54000010}, // bc.cond
}

// hintNames has the instructions that arm64asm prints as numbered hints.
var hintNames = map[uint32]string{
	0xd503241f: "bti", btiC: "bti c", 0xd503249f: "bti j", 0xd50324df: "bti jc",
	paciasp: "paciasp", pacibsp: "pacibsp", 0xd50323bf: "autiasp", 0xd50323ff: "autibsp",
	autia1716: "autia1716", xpaclri: "xpaclri",
}

// isUnderstood reports whether code starts with an instruction that we know.
func isUnderstood(code []byte) bool {
	w := le.Uint32(code)
	if slices.ContainsFunc(extensions, func(c class) bool { return c.has(w) }) {
		return true
	}
	_, err := arm64asm.Decode(code)
	return err == nil
}
