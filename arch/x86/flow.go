package x86

import (
	"cmp"
	"slices"

	"golang.org/x/arch/x86/x86asm"

	"github.com/ktext/ktext/arch"
)

// function answers questions about where a function's values come from. It
// names instructions by their index.
type function struct {
	insns []arch.Insn
	read  func(addr uint64) []byte
	// branches lists the direct jumps within it, sorted, each as the offset of
	// its target above its own index. indirect lists the other jumps.
	branches []uint64
	indirect []int
}

func newFunction(insns []arch.Insn, read func(uint64) []byte) *function {
	fn := &function{insns: insns, read: read, branches: make([]uint64, 0, len(insns)/6)}
	for i := range insns {
		if in := &insns[i]; in.Flow == arch.Jump && in.Is(arch.Indirect) {
			fn.indirect = append(fn.indirect, i)
		} else if in.Flow == arch.Jump && fn.contains(in.Target) {
			fn.branches = append(fn.branches, (in.Target-insns[0].Addr)<<32|uint64(i))
		}
	}
	slices.Sort(fn.branches)
	return fn
}

// appendBranches appends the direct jumps to instruction i.
func (fn *function) appendBranches(dst []int, i int) []int {
	offset := fn.insns[i].Addr - fn.insns[0].Addr
	for k, _ := slices.BinarySearch(fn.branches, offset<<32); k < len(fn.branches) && fn.branches[k]>>32 == offset; k++ {
		dst = append(dst, int(uint32(fn.branches[k])))
	}
	return dst
}

// contains reports whether addr is in the function, or is its end, where a
// compiler may put a case that cannot happen.
func (fn *function) contains(addr uint64) bool {
	return fn.insns[0].Addr <= addr && addr <= fn.insns[len(fn.insns)-1].End()
}

// isLabel reports whether addr is the start of an instruction other than the first.
func (fn *function) isLabel(addr uint64) bool {
	i, found := slices.BinarySearchFunc(fn.insns, addr, func(in arch.Insn, addr uint64) int { return cmp.Compare(in.Addr, addr) })
	return found && i > 0
}

// inst returns an instruction with its operands; its Op is zero if they are unknown.
func (fn *function) inst(i int) x86asm.Inst {
	in, err := x86asm.Decode(fn.read(fn.insns[i].Addr), 64)
	if err != nil {
		return x86asm.Inst{}
	}
	return in
}

// appendPredecessors appends the instructions that lead to i directly.
func (fn *function) appendPredecessors(dst []int, i int) []int {
	if i > 0 && fn.insns[i-1].FallsThrough() && !fn.isPadding(i-1) {
		dst = append(dst, i-1)
	}
	return fn.appendBranches(dst, i)
}

// isPadding reports whether i is among nops that nothing runs.
func (fn *function) isPadding(i int) bool {
	const longest = 64
	for stop := max(0, i-longest); i > stop && fn.insns[i].Is(arch.Filler) && fn.appendBranches(nil, i) == nil; i-- {
		if !fn.insns[i-1].FallsThrough() {
			return true
		}
	}
	return false
}

// definitions returns the instructions whose value r may hold when i runs.
// Code that no direct jump leads to is taken to follow any indirect one.
func (fn *function) definitions(r reg, i int) (defs []int) {
	seen := make([]uint64, len(fn.insns)/64+1)
	indirect := fn.indirect
	var todo []int
	visit := func(i int) {
		n := len(todo)
		if todo = fn.appendPredecessors(todo, i); len(todo) == n && i > 0 {
			todo, indirect = append(todo, indirect...), nil
		}
	}
	for visit(i); len(todo) > 0; {
		i, todo = todo[len(todo)-1], todo[:len(todo)-1]
		if seen[i/64]>>(i%64)&1 != 0 {
			continue
		}
		if seen[i/64] |= 1 << (i % 64); fn.writes(i, r) {
			defs = append(defs, i)
		} else {
			visit(i)
		}
	}
	return defs
}

// writes reports whether instruction i sets r. A call is taken to set only
// %rax, since a compiler may know that its callee spares the others.
func (fn *function) writes(i int, r reg) bool {
	if in := fn.insns[i]; in.Flow != arch.Next || in.Is(arch.Nop|arch.Landing) {
		return in.Flow == arch.Call && r == rax
	}
	code := fn.read(fn.insns[i].Addr)
	var f fields
	if !f.scan(code) {
		return true
	}
	// x86asm is slow, and most instructions do not even mention r.
	low := byte(r & 7)
	if f.modrmAt != 0 && f.vex == 0 && f.op != 0xf7 && f.op != 0x1b1 && f.reg() != r && f.modrm&0xc7 != 0xc0|low {
		return false
	}
	in := fn.inst(i)
	first, _ := generalReg(in.Args[0])
	second, _ := generalReg(in.Args[1])
	switch in.Op {
	case 0:
		return f.vex != 0 && (f.group() == low || f.vvvv(code) == r)
	case x86asm.CMP, x86asm.TEST, x86asm.BT, x86asm.PUSH:
		return false
	case x86asm.XCHG, x86asm.XADD:
		return r == first || r == second
	case x86asm.CDQE, x86asm.CWDE, x86asm.CMPXCHG, x86asm.SYSCALL:
		return r == rax || r == first
	case x86asm.CDQ, x86asm.CQO:
		return r == rdx
	case x86asm.MUL, x86asm.DIV, x86asm.IDIV:
		return r == rax || r == rdx
	}
	return r == first
}

// maxDepth bounds how many instructions deep a value is followed.
const maxDepth = 4

// constants returns the fixed addresses among what arg may hold at i.
func (fn *function) constants(arg x86asm.Arg, i, depth int) (values []uint64) {
	if imm, ok := arg.(x86asm.Imm); ok {
		return []uint64{uint64(imm)}
	}
	r, ok := generalReg(arg)
	if !ok || depth > 1 {
		return nil
	}
	for _, d := range fn.definitions(r, i) {
		in := fn.inst(d)
		if in.Op == x86asm.LEA && fn.insns[d].Ref != 0 {
			values = append(values, fn.insns[d].Ref)
		} else if imm, ok := in.Args[1].(x86asm.Imm); ok && in.Op == x86asm.MOV && imm != 0 {
			values = append(values, uint64(imm))
		} else if in.Op == x86asm.MOV && in.DataSize == 64 {
			values = append(values, fn.constants(in.Args[1], d, depth+1)...)
		}
	}
	slices.Sort(values)
	return slices.Compact(values)
}

// bound returns how many values index may have at i, if the one way there
// passes a comparison that limits it, or else zero.
func (fn *function) bound(index x86asm.Arg, i int) int {
	const window = 16
	same := func(a, b x86asm.Arg) bool {
		x, ok := generalReg(a)
		y, _ := generalReg(b)
		return ok && x == y || a == b
	}
	limited := false // by the branch that the next comparison governs
	for range window {
		before := fn.appendPredecessors(nil, i)
		if len(before) != 1 {
			break
		}
		taken := fn.insns[before[0]].Target == fn.insns[i].Addr
		i = before[0]
		in := fn.inst(i)
		r, _ := generalReg(index)
		switch copies := in.Op == x86asm.MOV || in.Op == x86asm.MOVZX; {
		case fn.insns[i].Flow == arch.Jump:
			limited = in.Op == x86asm.JA && !taken || in.Op == x86asm.JBE && taken
		case in.Op == x86asm.CMP && limited && same(in.Args[0], index):
			if n, ok := in.Args[1].(x86asm.Imm); ok && n >= 0 && n < maxEntries {
				return int(n) + 1
			}
			return 0
		case copies && same(in.Args[0], index):
			index = in.Args[1]
		case fn.insns[i].Flow == arch.Call || r != noReg && fn.writes(i, r):
			return 0
		case !copies && in.Op != x86asm.LEA && in.Op != x86asm.PUSH:
			limited = false
		}
	}
	return 0
}
