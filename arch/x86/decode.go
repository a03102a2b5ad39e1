package x86

import (
	"fmt"

	"golang.org/x/arch/x86/x86asm"

	"github.com/ktext/ktext/arch"
)

// decode scans and classifies any instruction.
func (f *fields) decode(code []byte, addr uint64) (arch.Insn, bool) {
	if !f.scan(code) {
		return arch.Insn{}, false
	}
	in := arch.Insn{Addr: addr, Class: arch.Class{Len: f.length}}
	if f.ripRelative() {
		in.Ref = relTarget(in.End(), code[f.modrmAt+1:])
		if f.prefixes&hasAddressSize != 0 {
			in.Ref = uint64(uint32(in.Ref))
		}
	}
	if f.op < 0x200 && f.vex == 0 && roles[f.op] != plain {
		f.classify(code, &in)
	}
	return in, true
}

// role says what, beyond its length, there is to know about an opcode.
type role uint8

const (
	plain role = iota
	branches
	jumps
	calls
	returns
	halts
	depends // on its prefixes or operand
)

var roles = func() (r [0x200]role) {
	for cc := range 16 {
		r[0x70+cc], r[0x180+cc] = branches, branches
	}
	for as, ops := range [][]int{
		branches: {0xe0, 0xe1, 0xe2, 0xe3}, // loopne, loope, loop, jrcxz
		jumps:    {opJump, opJump8},
		calls:    {opCall},
		returns:  {0xc2, 0xc3, 0xca, 0xcb, 0xcf, 0x107, 0x135}, // ret, lret, iret, sysret, sysexit
		halts:    {0xf1, 0x10b, 0x1b9, 0x1ff},                  // int1, ud2, ud1, ud0; a kernel goes on after hlt
		depends:  {0x00, 0x90, 0xc7, opTrap, 0xcd, 0xff, 0x105, 0x11e, 0x11f, 0x134},
	} {
		for _, op := range ops {
			r[op] = role(as)
		}
	}
	return r
}()

// classify sets the flow, traits and target of in.
func (f *fields) classify(code []byte, in *arch.Insn) {
	switch roles[f.op] {
	case branches:
		in.Flow, in.Traits, in.Target = arch.Jump, arch.Conditional, f.target(code, in.End())
	case jumps:
		in.Flow, in.Target = arch.Jump, f.target(code, in.End())
	case calls:
		in.Flow, in.Target = arch.Call, f.target(code, in.End())
	case returns:
		in.Flow = arch.Return
	case halts:
		in.Flow = arch.Halt
	default:
		f.classifyByOperand(code, in)
	}
}

func (f *fields) classifyByOperand(code []byte, in *arch.Insn) {
	switch f.op {
	case 0x00:
		if f.length == 2 && f.modrm == 0 {
			in.Traits = arch.Filler
		}
	case 0x90:
		if f.rex&rexB == 0 && f.prefixes&(hasRep|hasLock) == 0 { // neither xchg nor pause
			in.Traits = arch.Nop | arch.Filler
		}
	case 0x11f:
		if hasPrefix(code, sealed) {
			in.Traits = arch.Landing | arch.Nop
		} else if f.prefixes&hasLock == 0 {
			in.Traits = arch.Nop | arch.Filler
		}
	case 0x11e:
		if f.prefixes&hasRep != 0 && f.modrm == 0xfa {
			in.Traits = arch.Landing | arch.Nop
		}
	case 0xc7:
		if f.modrm == 0xf8 { // xbegin
			in.Flow, in.Traits, in.Target = arch.Jump, arch.Conditional, f.target(code, in.End())
		}
	case opTrap:
		in.Flow, in.Traits = arch.Halt, arch.Filler
	case 0xcd:
		if code[f.immAt] == 0x80 {
			in.Traits = arch.SystemCall
		}
	case 0x105, 0x134: // syscall, sysenter
		in.Traits = arch.SystemCall
	case 0xff:
		switch f.group() {
		case 2, 3:
			in.Flow, in.Traits = arch.Call, arch.Indirect
		case 4, 5:
			in.Flow, in.Traits = arch.Jump, arch.Indirect
		case 7:
			in.Flow = arch.Halt
		}
	}
}

// target returns where a direct branch that ends at end goes.
func (f *fields) target(code []byte, end uint64) uint64 { return end + uint64(f.immediate(code)) }

// immediate returns the immediate, sign-extended, or zero.
func (f *fields) immediate(code []byte) int64 { return signed(code[f.immAt:f.length]) }

func signed(b []byte) int64 {
	switch len(b) {
	case 1:
		return int64(int8(b[0]))
	case 2:
		return int64(int16(le.Uint16(b)))
	case 4:
		return int64(int32(le.Uint32(b)))
	case 8:
		return int64(le.Uint64(b))
	}
	return 0
}

// unknownToX86asm names the instructions that x86asm gets wrong or rejects,
// and that people meet near the code they patch.
var unknownToX86asm = map[string]string{
	endbr64:            "endbr64",
	"\xf3\x0f\x1e\xfb": "endbr32",
	"\xc5\xf8\x77":     "vzeroupper",
	"\xc5\xfc\x77":     "vzeroall",
	"\x0f\x01\xee":     "rdpkru",
	"\x0f\x01\xef":     "wrpkru",
	"\x0f\x01\xca":     "clac",
	"\x0f\x01\xcb":     "stac",
}

// Disassemble implements [arch.Backend], in AT&T syntax.
func (Backend) Disassemble(code []byte, addr uint64) (string, int) {
	var f fields
	if !f.scan(code) {
		return "(bad)", 1
	}
	code = code[:f.length]
	if name, ok := unknownToX86asm[string(code)]; ok {
		return name, len(code)
	}
	if in, err := x86asm.Decode(code, 64); err == nil && in.Op != 0 && in.Len == len(code) {
		return x86asm.GNUSyntax(in, addr, nil), len(code)
	}
	return fmt.Sprintf(".byte % #x", code), len(code)
}
