package flow

import (
	"slices"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/target"
)

// maxExclusive is the longest exclusive sequence, in instructions. The Arm ARM
// only promises progress within 128 bytes.
const maxExclusive = 32

// scanner holds what a scan reuses from one function to the next.
type scanner struct {
	*Map
	insns   []arch.Insn
	targets []uint64
}

func (m *Map) scan() {
	for i := range m.Funcs {
		f := &m.Funcs[i]
		m.set(f.Start, jumpedTo)
		m.set(f.Start+uint64(f.Local), jumpedTo)
	}
	s := scanner{Map: m}
	fn := 0
	for _, r := range m.runs {
		addr, reached := r.Addr, true
		for ; fn < len(m.Funcs) && m.Funcs[fn].Start < r.End(); fn++ {
			if f := &m.Funcs[fn]; f.Start >= addr {
				s.gap(arch.Range{Start: addr, End: f.Start}, reached)
				addr, reached = f.End, s.function(fn)
			}
		}
		s.gap(arch.Range{Start: addr, End: r.End()}, reached)
	}
	s.spreadOpacity()
}

// function scans one function, and reports whether it may run off its end.
func (s *scanner) function(fn int) bool {
	var clean bool
	s.insns, clean = s.decode(s.insns[:0], s.Funcs[fn].Range, true, true)
	if !clean {
		s.traits[fn] |= garbled
	}
	f, fillers, size := &s.Funcs[fn], false, uint64(0)
	inside := arch.Range{Start: f.Start + uint64(f.Local) + 1, End: f.End}
	for i := range s.insns {
		in := &s.insns[i]
		if size += uint64(in.Len); in.Flow == arch.Return || in.Flow == arch.Jump && !inside.Contains(in.Target) {
			s.set(in.Addr, leaves)
		}
		switch {
		case in.Is(arch.Reserve):
			s.markExclusive(s.insns[i:])
		case in.Is(arch.Filler):
			fillers = true
		case in.Flow == arch.Jump && in.Is(arch.Indirect):
			s.traits[fn] |= intricate
			var ok bool
			if s.targets, ok = s.jumpTargets(s.targets[:0], s.insns, i); !ok {
				s.traits[fn] |= opaque
			} else if slices.ContainsFunc(s.targets, f.Contains) {
				s.switches[in.Addr] = true
			}
			for _, addr := range s.targets {
				// The list may hold too much, so it does not prove code.
				s.set(addr, resumed)
			}
		}
	}
	if size != f.Len() || size == 0 {
		s.traits[fn] |= intricate
	}
	if fillers && !s.Opaque(fn) {
		s.markPadding()
	}
	if !clean || len(s.insns) == 0 {
		return true
	}
	last := &s.insns[len(s.insns)-1]
	return last.FallsThrough() && !last.Is(arch.Filler)
}

// gap scans the bytes between functions: padding, data, or nameless code.
func (s *scanner) gap(span arch.Range, reached bool) {
	if span.Start >= span.End {
		return
	}
	s.insns, _ = s.decode(s.insns[:0], span, reached, true)
	// Only the fillers that directly follow a function are surely not data.
	n := 0
	for addr := span.Start; n < len(s.insns) && s.insns[n].Is(arch.Filler) && s.insns[n].Addr == addr; n++ {
		addr = s.insns[n].End()
	}
	s.insns = s.insns[:n]
	s.markPadding()
}

func (s *scanner) markPadding() {
	for _, in := range s.insns {
		if in.Is(arch.Filler) {
			r := s.runAt(in.Addr)
			for i := range uint64(in.Len) {
				r.marks[in.Addr+i-r.Addr] |= padding
			}
		}
	}
}

func (s *scanner) markExclusive(insns []arch.Insn) {
	for _, in := range insns[:min(len(insns), maxExclusive)] {
		s.set(in.Addr, exclusive)
		if in.Is(arch.Release) || in.Flow == arch.Return && !in.FallsThrough() {
			return
		}
	}
}

// spreadOpacity makes the other parts of a split function opaque with it.
func (s *scanner) spreadOpacity() {
	var work []int
	for fn, t := range s.traits {
		if t&opaque != 0 {
			work = append(work, fn)
		}
	}
	for len(work) > 0 {
		s.insns = s.Insns(s.insns[:0], work[0])
		own := s.Funcs[work[0]].Range
		work = work[1:]
		for _, in := range s.insns {
			if in.Flow != arch.Jump || own.Contains(in.Target) {
				continue
			}
			if part := s.partAt(in.Target); part >= 0 && s.traits[part]&opaque == 0 {
				s.traits[part] |= opaque
				work = append(work, part)
			}
		}
	}
}

// partAt returns the function that a jump to addr goes on in without making a
// call of it, or -1.
func (m *Map) partAt(addr uint64) int {
	fn := target.FuncAt(m.Funcs, addr)
	if fn < 0 {
		return -1
	}
	if f := m.Funcs[fn]; f.Traits&target.Fragment == 0 && (addr == f.Start || addr == f.Start+uint64(f.Local)) {
		return -1
	}
	return fn
}

func (m *Map) jumpTargets(dst []uint64, insns []arch.Insn, i int) ([]uint64, bool) {
	tables, ok := m.prober.(arch.TableReader)
	if !ok {
		return dst, false
	}
	return tables.JumpTargets(dst, insns, i, m.read)
}

func (m *Map) read(addr uint64) []byte {
	if b := m.Bytes(addr); b != nil {
		return b
	}
	return target.BytesAt(m.object.Data(), addr)
}
