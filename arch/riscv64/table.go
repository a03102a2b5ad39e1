package riscv64

import (
	"golang.org/x/arch/riscv64/riscv64asm"

	"github.com/ktext/ktext/arch"
)

var _ arch.TableReader = Backend{}

const (
	// maxLookBack is how many instructions before a jump are followed.
	maxLookBack = 48
	// maxCases bounds a table, far above any real switch.
	maxCases = 1 << 16
)

// value is what is known of a register.
type value struct {
	kind kind
	// n is the number, or the address of the table.
	n uint64
}

type kind uint8

const (
	pointer  kind = iota // whatever the code was given, or has loaded whole
	computed             // in some way that is not followed
	number
	element  // the address of some entry of a table
	entry    // the 32 bits there
	relative // the table's address plus those
)

// machine follows straight code.
type machine struct {
	regs [32]value
	// bound is the number that was last compared with, as a switch does to
	// check its range.
	bound uint64
}

// JumpTargets implements [arch.TableReader], for the tables of 32-bit addresses
// or offsets that GCC and Clang make of a switch.
func (Backend) JumpTargets(dst []uint64, fn []arch.Insn, i int, read func(uint64) []byte) ([]uint64, bool) {
	if i < 0 || i >= len(fn) || fn[i].Len < 2 || len(read(fn[i].Addr)) < int(fn[i].Len) {
		return dst, false
	}
	first := i
	for first > 0 && i-first < maxLookBack && fn[first-1].FallsThrough() {
		first--
	}
	var m machine
	if first > 0 {
		m.forget(0, 31)
	}
	for _, in := range fn[first:i] {
		m.step(in, read(in.Addr))
	}

	to := m.regs[rs1(jalrOf(read(fn[i].Addr)[:fn[i].Len]))]
	if to.kind != entry && to.kind != relative {
		return dst, to.kind == pointer
	}
	// The bound may be of something else, and a case may be in a cold part
	// elsewhere, so the table only ends where both signs say so.
	own, table := arch.Range{Start: fn[0].Addr, End: fn[len(fn)-1].End() + 1}, read(to.n)
	found := len(dst)
	for n := uint64(0); n < maxCases && len(table) >= 4; n, table = n+1, table[4:] {
		target := uint64(int32(le.Uint32(table)))
		if to.kind == relative {
			target += to.n
		}
		if n > m.bound && !own.Contains(target) {
			break
		}
		dst = append(dst, target)
	}
	return dst, len(dst) > found
}

func (m *machine) forget(first, last int) {
	for r := first; r <= last; r++ {
		m.regs[r] = value{kind: computed}
	}
}

func (m *machine) of(arg riscv64asm.Arg) value {
	if at, ok := arg.(riscv64asm.RegOffset); ok {
		arg = at.OfsReg
	}
	switch r, ok := arg.(riscv64asm.Reg); {
	case !ok || r > riscv64asm.X31:
		return value{kind: computed}
	case r == riscv64asm.X0:
		return value{kind: number}
	default:
		return m.regs[r-riscv64asm.X0]
	}
}

func (m *machine) step(in arch.Insn, code []byte) {
	inst, err := riscv64asm.Decode(code)
	switch {
	case err != nil || in.Flow == arch.Call:
		m.forget(0, 31)
		m.regs[a0].kind = pointer
	case in.Is(arch.Conditional):
		for _, arg := range inst.Args[:2] {
			if v := m.of(arg); v.kind == number && v.n < maxCases && (inst.Op == riscv64asm.BLTU || inst.Op == riscv64asm.BGEU) {
				m.bound = v.n
			}
		}
	case inst.Op == riscv64asm.SB || inst.Op == riscv64asm.SH || inst.Op == riscv64asm.SW || inst.Op == riscv64asm.SD:
	default:
		if d, ok := inst.Args[0].(riscv64asm.Reg); ok && d <= riscv64asm.X31 {
			m.regs[d-riscv64asm.X0] = m.result(inst, in.Addr)
		}
	}
}

// result returns what an instruction puts in its first operand.
func (m *machine) result(inst riscv64asm.Inst, addr uint64) value {
	x, y := m.of(inst.Args[1]), m.of(inst.Args[2])
	upper, _ := inst.Args[1].(riscv64asm.Uimm)
	imm, _ := inst.Args[2].(riscv64asm.Simm)
	at, _ := inst.Args[1].(riscv64asm.RegOffset)
	if y.kind == number {
		x, y = y, x
	}
	switch op := inst.Op; {
	case op == riscv64asm.LUI:
		return value{number, uint64(int32(upper.Imm << 12))}
	case op == riscv64asm.AUIPC:
		return value{number, addr + uint64(int32(upper.Imm<<12))}
	case op == riscv64asm.ADDI && (x.kind == number || imm.Imm == 0):
		return value{x.kind, x.n + uint64(imm.Imm)}
	case op == riscv64asm.ADDIW && x.kind == entry && imm.Imm == 0: // sext.w
		return x
	case op == riscv64asm.ADD && x == value{kind: number}: // c.mv
		return y
	case op == riscv64asm.ADD && x.kind == number && y == value{entry, x.n}:
		return value{relative, x.n}
	case op == riscv64asm.ADD && x.kind == number:
		return value{element, x.n}
	case op == riscv64asm.LW && x.kind == element:
		return value{entry, x.n + uint64(at.Ofs.Imm)}
	case op == riscv64asm.LD && x.kind != element:
		// From a table it may be a computed goto as well as a tail call.
		return value{kind: pointer}
	}
	return value{kind: computed}
}
