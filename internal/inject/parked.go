package inject

import (
	"debug/elf"
	"slices"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/patch"
	"github.com/ktext/ktext/target"
)

const (
	// maxStack and maxScan bound the search of one stack and of all.
	maxStack = 64 << 20
	maxScan  = 1 << 30
	// goSystemStack is more than the stacks that Go takes from its heap for
	// the scheduler and for signals.
	goSystemStack = 64 << 10
	// routineFrames is more than our own code puts on a stack.
	routineFrames = 4 << 10
)

// savedSP is the distance in Linux's struct ucontext from uc_stack to the
// interrupted stack pointer.
var savedSP = map[elf.Machine]uint64{elf.EM_X86_64: 144, elf.EM_AARCH64: 416, elf.EM_PPC64: 224, elf.EM_RISCV: 176}

// Parked is [target.Space.Parked] for a program whose threads have the given
// stack pointers. main is its first module, if it has any.
func Parked(b arch.Backend, mem patch.Text, maps []Mapping, main target.Module, sps []uint64, visit func(uint64)) bool {
	s := &scan{backend: b, mem: mem, maps: maps, visit: visit, buf: make([]byte, 64<<10), budget: maxScan, whole: true}
	if main.Object != nil {
		s.goroutines(main)
	}
	for _, sp := range sps {
		s.stack(sp, true)
	}
	for _, g := range s.stacks {
		s.words(g.sp, g.End, nil)
	}
	return s.whole
}

type scan struct {
	backend arch.Backend
	mem     patch.Text
	maps    []Mapping
	visit   func(uint64)
	buf     []byte
	budget  uint64
	whole   bool
	stacks  []goStack
}

// goStack is a goroutine's stack, which is live from sp up.
type goStack struct {
	arch.Range
	sp uint64
}

// stack searches the stack that sp points into. If that is an alternate
// signal stack, it goes on with the stack that the signal interrupted.
func (s *scan) stack(sp uint64, follow bool) {
	m, ok := MappingAt(s.maps, sp)
	if !ok {
		return // as after an overflow, which the handler's frame describes
	}
	end, inHeap := m.End, false
	for i := range s.stacks {
		if g := &s.stacks[i]; g.Contains(sp) {
			g.sp = min(g.sp, sp)
			return
		} else if m.Contains(g.Start) {
			end, inHeap = min(m.End, sp+goSystemStack), true
		}
	}
	// The end of such a stack is not known, and the next may have the frames of
	// signals long past. So it is only searched once we know which kind it is.
	visit, live := s.visit, min(end, sp+routineFrames)
	if inHeap {
		s.visit = func(uint64) {}
	}
	// Each signal frame records the alternate stack: base, flags and size.
	var base, flags uint64
	var interrupted []uint64
	offset, known := savedSP[s.backend.Info().Machine]
	s.whole = s.whole && known
	cut := min(end, sp+maxStack)
	s.words(sp&^7, cut, func(addr, size uint64) uint64 {
		if alt := (arch.Range{Start: base, End: base + size}); alt.Contains(sp) && alt.Contains(addr) && m.Start <= base && alt.End <= m.End {
			old, err := Word(s.backend, s.mem, addr-16+offset)
			if _, mapped := MappingAt(s.maps, old); err == nil && mapped && !alt.Contains(old) && s.areStackFlags(flags) {
				interrupted, live = append(interrupted, old), max(live, alt.End)
				// The words may only look like a frame, so a stack of
				// ordinary size is searched to its end all the same.
				if cut < end {
					cut, end = alt.End, alt.End
				}
			}
		}
		base, flags = flags, size
		return cut
	})
	s.whole = s.whole && cut >= end
	if s.visit = visit; inHeap {
		s.words(sp, live, nil)
	}
	if follow {
		slices.Sort(interrupted)
		for _, old := range slices.Compact(interrupted) {
			s.stack(old, false)
		}
	}
}

// areStackFlags reports whether word starts with a valid ss_flags.
func (s *scan) areStackFlags(word uint64) bool {
	const onStack, autoDisarm = 1, 1 << 31
	var b [8]byte
	order := s.backend.Info().ByteOrder
	order.PutUint64(b[:], word)
	return order.Uint32(b[:])&^(onStack|autoDisarm) == 0
}

// words visits the words from addr to end. each, unless nil, sees them too,
// and returns where to end.
func (s *scan) words(addr, end uint64, each func(addr, word uint64) uint64) {
	order := s.backend.Info().ByteOrder
	for addr &^= 7; addr < end && end-addr >= 8; {
		chunk := s.buf[:min(uint64(len(s.buf)), end-addr)&^7]
		if s.budget < uint64(len(chunk)) || s.mem.Read(addr, chunk) != nil {
			s.whole = false
			return
		}
		s.budget -= uint64(len(chunk))
		for ; len(chunk) > 0; chunk, addr = chunk[8:], addr+8 {
			word := order.Uint64(chunk)
			if word != 0 {
				s.visit(word)
			}
			if each != nil {
				end = each(addr, word)
			}
		}
	}
}

// goroutines finds the stacks of a Go program, on which preemption leaves the
// address of any instruction.
func (s *scan) goroutines(main target.Module) {
	all := Symbol(main, "runtime.allgs")
	if all == 0 {
		if len(main.Object.Lookup("runtime.goexit")) > 0 {
			// Without symbols for data, any of its heap may be a stack.
			for _, m := range s.maps {
				if m.Write && !m.Shared && m.Inode == 0 {
					s.stacks = append(s.stacks, goStack{m.Range, m.Start})
				}
			}
		}
		return
	}
	const maxGoroutines = 1 << 22
	order := s.backend.Info().ByteOrder
	var slice [16]byte
	if s.mem.Read(all, slice[:]) != nil || order.Uint64(slice[8:]) > maxGoroutines {
		s.whole = false
		return
	}
	list := make([]byte, 8*order.Uint64(slice[8:]))
	if len(list) > 0 && s.mem.Read(order.Uint64(slice[:]), list) != nil {
		s.whole = false
		return
	}
	for ptr := range slices.Chunk(list, 8) {
		// runtime.g starts with the stack's bounds, and has sched.sp and
		// sched.pc at the offsets below, in every Go with a register ABI.
		const schedSP, schedPC = 56, 64
		var g [72]byte
		if s.mem.Read(order.Uint64(ptr), g[:]) != nil {
			s.whole = false
			continue
		}
		st := goStack{arch.Range{Start: order.Uint64(g[:]), End: order.Uint64(g[8:])}, order.Uint64(g[schedSP:])}
		if !st.Contains(st.sp) {
			st.sp = st.Start
		}
		s.visit(order.Uint64(g[schedPC:]))
		s.stacks = append(s.stacks, st)
	}
}
