package x86

import (
	"slices"

	"golang.org/x/arch/x86/x86asm"

	"github.com/ktext/ktext/arch"
)

const (
	// maxEntries is far more than any compiler puts in a table.
	maxEntries = 1 << 16
	// maxStrays is how many different places outside the function, in a row,
	// end a table of unknown length. Fewer may be cases in a .cold part.
	maxStrays = 8
	// maxSources bounds the work for one jump.
	maxSources = 4096
)

// JumpTargets implements [arch.TableReader]. It traces the jump's operand back
// to loads of these kinds:
//
//	mov    table(,index,8), target      fixed-address code, Go, computed gotos
//	movslq (table,index,4), target      position-independent C, C++ and Rust;
//	add    base, target                 base is the table, or a label
//	mov    anything else, target        a plain pointer
func (Backend) JumpTargets(dst []uint64, fn []arch.Insn, i int, read func(addr uint64) []byte) ([]uint64, bool) {
	if i < 0 || i >= len(fn) {
		return dst, false
	}
	if fn[i].Ref != 0 { // through the GOT, or a variable
		return dst, true
	}
	t := tracer{function: newFunction(fn, read), seen: map[int]bool{}}
	if in := t.inst(i); in.Op != x86asm.JMP || !t.operand(in.Args[0], i) {
		return dst, false
	}
	if len(t.targets) == 0 && !t.afterEpilogue(i) {
		t.addLabels()
	}
	slices.Sort(t.targets)
	return append(dst, slices.Compact(t.targets)...), true
}

// tracer gathers the targets of one jump.
type tracer struct {
	*function
	targets []uint64
	seen    map[int]bool
}

// operand adds what arg may hold at i, and reports whether it could tell.
func (t *tracer) operand(arg x86asm.Arg, i int) bool {
	if m, ok := arg.(x86asm.Mem); ok {
		return t.loaded(m, i)
	}
	r, ok := generalReg(arg)
	return ok && !slices.ContainsFunc(t.definitions(r, i), func(d int) bool { return !t.result(d) })
}

// result adds what instruction i may produce, and reports whether it could tell.
func (t *tracer) result(i int) bool {
	if t.seen[i] || t.insns[i].Flow == arch.Call {
		return true
	}
	if t.seen[i] = true; len(t.seen) > maxSources {
		return false
	}
	in := t.inst(i)
	m, _ := in.Args[1].(x86asm.Mem)
	imm, isImm := in.Args[1].(x86asm.Imm)
	switch {
	case in.Op == x86asm.POP, in.Op == x86asm.XCHG && m.Base != 0:
		return true
	case in.Op == x86asm.XOR: // a null pointer, or one that glibc had disguised
		return in.Args[0] == in.Args[1] || m.Segment == x86asm.FS
	case in.Op == x86asm.LEA && t.insns[i].Ref != 0:
		t.addIfLabel(t.insns[i].Ref)
		return true
	case in.Op == x86asm.MOV && isImm:
		t.addIfLabel(uint64(imm))
		return true
	case in.DataSize != 64:
		return false
	case in.Op == x86asm.MOV:
		return t.operand(in.Args[1], i)
	case x86asm.CMOVA <= in.Op && in.Op <= x86asm.CMOVS:
		return t.operand(in.Args[0], i) && t.operand(in.Args[1], i)
	case in.Op == x86asm.ADD:
		return t.sum(in.Args[0], in.Args[1], i) || t.sum(in.Args[1], in.Args[0], i)
	case in.Op == x86asm.LEA && m.Scale == 1 && m.Disp == 0:
		return t.sum(m.Base, m.Index, i) || t.sum(m.Index, m.Base, i)
	case in.Op == x86asm.LEA && m.Index == 0:
		return t.sum(x86asm.Imm(int32(m.Disp)), m.Base, i)
	}
	return false
}

func (t *tracer) addIfLabel(addr uint64) {
	if t.isLabel(addr) {
		t.targets = append(t.targets, addr)
	}
}

// loaded adds the targets of a pointer that instruction i loads from m, and
// reports whether it could tell.
func (t *tracer) loaded(m x86asm.Mem, i int) bool {
	if m.Index == 0 && (m.Base == x86asm.RSP || m.Base == x86asm.RBP) {
		// A target may be worked out before a loop, and spilled.
		for j := range t.insns {
			var f fields
			if f.scan(t.read(t.insns[j].Addr)) && f.op == opStore && f.rex&rexW != 0 && f.modrm < 0xc0 {
				if in := t.inst(j); in.Args[0] == x86asm.Arg(m) && !t.result(j) {
					return false
				}
			}
		}
	}
	if m.Scale == 8 {
		for _, table := range t.tables(m, i) {
			t.addAbsolute(table, t.bound(m.Index, i))
		}
	}
	return true
}

// tables returns the tables that instruction i may index with m.
func (t *tracer) tables(m x86asm.Mem, i int) []uint64 {
	if ref := t.insns[i].Ref; ref != 0 {
		return []uint64{ref}
	}
	tables := []uint64{0}
	if m.Base != 0 {
		tables = t.constants(m.Base, i, 0)
	}
	if m.Scale == 1 { // unoptimised code scales the index itself
		tables = append(tables, t.constants(m.Index, i, 0)...)
	}
	for k := range tables {
		tables[k] += uint64(int32(m.Disp))
	}
	return tables
}

// sum adds the targets of base+offset at i, where offset comes from a table.
func (t *tracer) sum(base, offset x86asm.Arg, i int) bool {
	loads := t.offsetLoads(offset, i, 0)
	if len(loads) == 0 {
		return false
	}
	bases := t.constants(base, i, 0)
	for _, load := range loads {
		m, _ := t.inst(load).Args[1].(x86asm.Mem)
		bound, found := 0, len(t.targets)
		if m.Scale == 4 {
			bound = t.bound(m.Index, load)
		} else if m.Base == x86asm.RIP { // the compiler knew the index
			bound = 1
		}
		for _, table := range t.tables(m, load) {
			from := bases
			if slices.Contains(bases, table) {
				from = []uint64{table}
			}
			for _, base := range from {
				t.targets = t.appendEntries(t.targets, table, 4, base, bound)
			}
		}
		if len(t.targets) == found {
			return false
		}
	}
	return true
}

// offsetLoads returns the 32-bit loads from which arg gets its value at i, or
// nil if it may get it in another way.
func (t *tracer) offsetLoads(arg x86asm.Arg, i, depth int) (loads []int) {
	r, ok := generalReg(arg)
	if !ok || depth == maxDepth {
		return nil
	}
	for _, d := range t.definitions(r, i) {
		in := t.inst(d)
		var more []int
		switch moves := in.Op == x86asm.MOVSXD || in.Op == x86asm.MOV; {
		case moves && in.MemBytes == 4:
			more = []int{d}
		case moves:
			more = t.offsetLoads(in.Args[1], d, depth+1)
		case in.Op == x86asm.CDQE:
			more = t.offsetLoads(x86asm.EAX, d, depth+1)
		}
		if more == nil {
			return nil
		}
		loads = append(loads, more...)
	}
	return loads
}

// addAbsolute adds the entries of a table of addresses, unless they are all
// other functions.
func (t *tracer) addAbsolute(table uint64, bound int) {
	if more := t.appendEntries(t.targets, table, 8, 0, bound); slices.ContainsFunc(more[len(t.targets):], t.isLabel) {
		t.targets = more
	}
}

// appendEntries appends base plus each entry of a table. If count is zero, it
// reads for as long as they are plausible.
func (t *tracer) appendEntries(dst []uint64, table uint64, size int, base uint64, count int) []uint64 {
	b := t.read(table)
	limit := count
	if count == 0 {
		limit = maxEntries
	}
	end := t.insns[len(t.insns)-1].End()
	var strays []uint64
	for b = b[:min(len(b), limit*size)]; len(b) >= size; b = b[size:] {
		to := base + uint64(signed(b[:size]))
		switch {
		case count != 0, to == end, to == t.insns[0].Addr:
		case t.isLabel(to):
			strays = strays[:0]
		case t.contains(to) || len(strays) == maxStrays || to == table || len(t.read(to)) == 0:
			return dst
		case !slices.Contains(strays, to):
			strays = append(strays, to)
		}
		dst = append(dst, to)
	}
	return dst
}

// addLabels adds the labels whose addresses the function takes, singly or in
// tables, since a threaded interpreter may keep them anywhere.
func (t *tracer) addLabels() {
	scanned := map[uint64]bool{}
	for _, in := range t.insns {
		if in.Ref == 0 || scanned[in.Ref] {
			continue
		}
		scanned[in.Ref] = true
		t.addIfLabel(in.Ref)
		if b := t.read(in.Ref); len(b) >= 8 && t.isLabel(le.Uint64(b)) {
			t.addAbsolute(in.Ref, 0)
		}
	}
}

// afterEpilogue reports whether the frame is gone at i, as in a tail call.
func (t *tracer) afterEpilogue(i int) bool {
	for stop := max(0, i-maxDepth); i > stop && t.insns[i-1].Flow == arch.Next; i-- {
		in := t.inst(i - 1)
		if in.Op == x86asm.POP || in.Op == x86asm.LEAVE || in.Op == x86asm.ADD && in.Args[0] == x86asm.RSP {
			return true
		}
	}
	return false
}
