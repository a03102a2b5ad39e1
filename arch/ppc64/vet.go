package ppc64

import "golang.org/x/arch/ppc64/ppc64asm"

// objection says why an instruction must stay where it is, or nothing. It
// trusts ppc64asm to know what is an instruction, except that ppc64asm takes a
// zero word, and a prefix with an unknown suffix, for ones with no name. It does
// not know attn or transactional memory, which are rightly refused.
func (b *Backend) objection(code []byte) string {
	w := b.word(code)
	switch op, xo := primary(w), extended(w); {
	case op == 2, op == 3, op == 31 && (xo == 4 || xo == 68):
		return "a trap is known by its address"
	case returnsFromInterrupt(w), op == 31 && (xo == 146 || xo == 178): // mtmsr, mtmsrd
		return "it changes the machine state"
	case op == 19 && xo == 370: // stop
		return "it powers the thread down"
	}
	if in, err := ppc64asm.Decode(code, b.info.ByteOrder); err != nil || in.Op == 0 {
		return "it is not understood"
	}
	return ""
}
