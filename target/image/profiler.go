package image

import "slices"

// profilerTest returns [arch.Query.IsProfiler], or nil if the file has no profiler.
func (f *File) profilerTest() func(addr uint64) bool {
	known := map[uint64]bool{}
	imported := false
	for _, t := range f.tables() {
		for _, name := range f.info.Profilers {
			t.scan(name, func(i int) bool {
				if found, _ := t.name(i); found != name {
					return true
				}
				switch s := t.at(i); {
				case s.defined():
					addr := f.codeAddr(s.addr)
					known[addr] = true
					if fn := f.FuncAt(addr); fn != nil {
						known[addr+uint64(fn.Local)] = true
					}
				case f.kind == Module:
					known[f.importAddr(i)], known[f.standIn(i)] = true, true
				}
				imported = true
				return true
			})
		}
	}
	if !imported {
		return nil
	}
	if f.kind == Program {
		for x := range f.fixups(everywhere) {
			if x.name != "" && slices.Contains(f.info.Profilers, x.name) || x.value != 0 && known[x.value] {
				known[x.place] = true
			}
		}
	}
	var last uint64
	return func(addr uint64) bool {
		if addr == last && addr != 0 {
			return true
		}
		is, ok := known[addr]
		if !ok {
			is = f.leadsTo(addr, known)
			known[addr] = is
		}
		if is {
			last = addr
		}
		return is
	}
}

// leadsTo reports whether addr is a stub or slot for one of the known addresses.
func (f *File) leadsTo(addr uint64, known map[uint64]bool) bool {
	for range 3 { // a stub to a stub to a slot
		s := f.SectionAt(addr)
		if s == nil {
			return false
		}
		if !s.Executable() {
			slot := s.code().At(addr, wordSize)
			return slot != nil && known[f.codeAddr(f.order.U64(slot))]
		}
		lead, ok := f.backend.Follow(s.code(), addr, f.TOC())
		if !ok || known[lead.Addr] {
			return ok
		}
		addr = lead.Addr
	}
	return false
}
