package flow

import "github.com/ktext/ktext/arch"

// Insns appends the instructions of a function, without any data among them.
// Only those that never run keep the trait [arch.Filler].
func (m *Map) Insns(dst []arch.Insn, fn int) []arch.Insn {
	dst, _ = m.decode(dst, m.Funcs[fn].Range, true, false)
	return dst
}

// Calls appends the calls that a function makes, much sooner than [Map.Insns]
// would. Data in the text may look like one.
func (m *Map) Calls(dst []arch.Insn, fn int) []arch.Insn { return m.marked(dst, fn, calls) }

// Departures is [Map.Calls] with the returns, and the jumps that may leave, too.
func (m *Map) Departures(dst []arch.Insn, fn int) []arch.Insn { return m.marked(dst, fn, calls|leaves) }

// marked appends the instructions of a function that have a mark.
func (m *Map) marked(dst []arch.Insn, fn int, k mark) []arch.Insn {
	span := m.Funcs[fn].Range
	r := m.runAt(span.Start)
	if r == nil {
		return dst
	}
	from, to := span.Start-r.Addr, min(span.End, r.End())-r.Addr
	code := r.Bytes[from:to]
	for i, have := range r.marks[from:to] {
		if have&k != 0 {
			if in, ok := m.prober.Decode(code[i:], span.Start+uint64(i)); ok {
				dst = append(dst, in)
			}
		}
	}
	return dst
}

// decode sweeps a range, and reports whether all that is reached decodes. With
// learn set it marks the ways in as it meets them, so that it can tell the data
// and the code that lie further on.
func (m *Map) decode(dst []arch.Insn, span arch.Range, reached, learn bool) (_ []arch.Insn, clean bool) {
	r := m.runAt(span.Start)
	if r == nil {
		return dst, false
	}
	end := min(span.End, r.End())
	clean = true
	const maxFillers = 4096
	for addr, fillers := span.Start, 0; addr < end; {
		marks := r.marks[addr-r.Addr:]
		reached = reached || marks[0]&jumpedTo != 0
		in, ok := m.prober.Decode(r.Bytes[addr-r.Addr:end-r.Addr], addr)
		// What follows a jump is data if its address is taken, and is not an
		// instruction if it overlaps one.
		if !ok || !reached && (marks[0]&referenced != 0 || anyMark(marks[1:in.Len], jumpedTo|referenced)) {
			clean = clean && !reached
			for addr += m.align; addr < end && r.marks[addr-r.Addr]&jumpedTo == 0; {
				addr += m.align
			}
			reached = false
			continue
		}
		if reached || !in.Is(arch.Filler) {
			in.Traits &^= arch.Filler
			reached = in.FallsThrough()
		}
		if learn {
			m.learn(in)
		}
		// A kernel's text has megabytes of padding, of which the start will do.
		if fillers++; !in.Is(arch.Filler) {
			fillers = 0
		}
		if fillers <= maxFillers {
			dst = append(dst, in)
		}
		if addr = in.End(); in.Flow == arch.Jump && in.Is(arch.Indirect) && !reached {
			addr = m.pastTable(r, addr, arch.Range{Start: span.Start, End: end})
		}
	}
	return dst, clean
}

// pastTable skips a table of offsets into a function, which compilers for ppc64
// put right after its jump. Where instructions are words, none is that small.
func (m *Map) pastTable(r *run, table uint64, fn arch.Range) uint64 {
	addr := table
	for ; m.align == 4 && addr+4 <= fn.End && r.marks[addr-r.Addr]&jumpedTo == 0; addr += 4 {
		offset := int32(m.prober.Info().ByteOrder.Uint32(r.From(addr)))
		if offset%4 != 0 || !fn.Contains(table+uint64(offset)) {
			break
		}
	}
	return addr
}

func anyMark(marks []mark, k mark) bool {
	for _, have := range marks {
		if have&k != 0 {
			return true
		}
	}
	return false
}

// learn marks the ways in that one instruction makes.
func (m *Map) learn(in arch.Insn) {
	if in.Target != 0 {
		m.set(in.Target, jumpedTo)
	}
	if in.Ref != 0 {
		m.set(in.Ref, referenced)
	}
	switch {
	case in.Flow == arch.Call:
		m.set(in.Addr, calls)
		m.set(in.End(), resumed)
	case in.Is(arch.SystemCall):
		// The kernel restarts it by moving the thread back.
		m.set(in.Addr, resumed)
		m.set(in.End(), resumed)
	}
}
