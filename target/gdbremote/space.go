package gdbremote

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/internal/inject"
	"github.com/ktext/ktext/internal/procfs"
	"github.com/ktext/ktext/internal/rsp"
	"github.com/ktext/ktext/target"
	"github.com/ktext/ktext/target/image"
)

const scratchSize = 64 << 10

// space is the program's only address space.
type space struct {
	p        *Program
	pid      int
	pageSize uint64
	gone     bool

	main, loader target.Module
	libraries    map[link]target.Module
	files        map[string]*image.File

	// The stub has a breakpoint wherever any of these has an entry.
	traps  map[uint64]bool  // the observer's
	guards map[uint64]guard // on fork and its like
	goals  map[uint64]int   // where runTo ends

	executable, shared []arch.Range // what has been borrowed
	writable           []arch.Range // text that is writable until the program runs

	// What we keep in the program.
	code, scratch                target.Region
	pointerRoutine, clockRoutine arch.Range
	syscall, theirs              arch.Range // code that makes a system call, and such an instruction in the program's own text
	cpuErr                       error      // why the code that shares memory cannot run
}

var _ target.Breaker = (*space)(nil)

func (s *space) PID() int { return s.pid }

// stopped runs f while the stub takes requests.
func (s *space) stopped(f func() error) error {
	return s.p.inside(func() error {
		if err := s.p.halt(true); err != nil {
			return err
		}
		if s.gone || s.p.flight != nil {
			return target.ErrGone
		}
		return f()
	})
}

func (s *space) Read(addr uint64, p []byte) error {
	if s.p.local.direct() {
		_, err := s.p.local.mem.ReadAt(p, int64(addr))
		return procfs.MemoryError("read", addr, p, err)
	}
	return s.stopped(func() error { return s.p.client.Read(addr, p) })
}

func (s *space) Write(addr uint64, p []byte) error {
	// From outside Stop it can only be data, which has no translation to go stale.
	if !s.p.turn.Held() && s.p.local.direct() {
		_, err := s.p.local.mem.WriteAt(p, int64(addr))
		return procfs.MemoryError("write", addr, p, err)
	}
	return s.stopped(func() error {
		var refused *rsp.RequestError
		if err := s.p.client.Write(addr, p); !errors.As(err, &refused) {
			return err
		}
		return s.writeProtected(addr, p)
	})
}

// writeProtected writes where the stub will not, which is wherever the program
// may not. Text stays writable for the writes that follow.
func (s *space) writeProtected(addr uint64, p []byte) error {
	// Not a module's whole range: data may lie between two runs of its text.
	text := slices.Clone(s.executable)
	for _, m := range append(slices.Collect(maps.Values(s.libraries)), s.main) {
		f, ok := m.Object.(*image.File)
		if !ok {
			continue // it has no file here
		}
		for _, seg := range inject.TextSegments(f) {
			text = append(text, arch.Range{Start: m.Bias + seg.Vaddr, End: m.Bias + seg.Vaddr + seg.Memsz})
		}
	}
	pages := s.pages(arch.Range{Start: addr, End: addr + uint64(len(p))})
	if i := slices.IndexFunc(text, func(r arch.Range) bool { return r.Contains(addr) }); i >= 0 {
		pages.Start, pages.End = min(pages.Start, s.pages(text[i]).Start), max(pages.End, s.pages(text[i]).End)
		s.writable = append(s.writable, pages)
		if err := s.mprotect(pages, inject.ProtRead|inject.ProtWrite|inject.ProtExec); err != nil {
			return err
		}
		return s.p.client.Write(addr, p)
	}
	maps, err := s.maps()
	if err != nil {
		return err
	}
	m, ok := inject.MappingAt(maps, addr)
	if !ok || !m.Read || pages.End > m.End {
		return fmt.Errorf("the program has no memory for %d bytes at %#x", len(p), addr)
	}
	prot := uint64(inject.ProtRead)
	if m.Write {
		prot |= inject.ProtWrite
	}
	if m.Exec {
		prot |= inject.ProtExec
	}
	if err := s.mprotect(pages, prot|inject.ProtWrite); err != nil {
		return err
	}
	return errors.Join(s.p.client.Write(addr, p), s.mprotect(pages, prot))
}

func (s *space) pages(r arch.Range) arch.Range {
	return arch.Range{Start: r.Start &^ (s.pageSize - 1), End: (r.End + s.pageSize - 1) &^ (s.pageSize - 1)}
}

func (s *space) mprotect(r arch.Range, prot uint64) error {
	if _, err := s.p.thread.syscall(s.p.abi.System.Numbers.Mprotect, r.Start, r.Len(), prot); err != nil {
		return fmt.Errorf("change the protection of %#x: %w", r.Start, err)
	}
	return nil
}

// protect makes text read-only again.
func (s *space) protect() error {
	for ; len(s.writable) > 0; s.writable = s.writable[1:] {
		if err := s.mprotect(s.writable[0], inject.ProtRead|inject.ProtExec); err != nil {
			return err
		}
	}
	return nil
}

func (s *space) breaksAt(addr uint64) bool {
	_, guarded := s.guards[addr]
	return guarded || s.traps[addr] || s.goals[addr] > 0
}

// setBreak tells the stub if change makes a difference to breaksAt(addr).
func (s *space) setBreak(addr uint64, change func()) error {
	before := s.breaksAt(addr)
	change()
	switch after := s.breaksAt(addr); {
	case s.gone:
		return target.ErrGone
	case after && !before:
		return s.p.client.SetBreak(len(s.p.abi.Trap), addr)
	case before && !after:
		return s.p.client.ClearBreak(len(s.p.abi.Trap), addr)
	}
	return nil
}

func (s *space) SetTrap(addr uint64) error {
	if s.p.threaded && addr != s.LoaderHook() {
		return errThreadTraps
	}
	return s.setBreak(addr, func() { s.traps[addr] = true })
}

func (s *space) ClearTrap(addr uint64) error {
	return s.setBreak(addr, func() { delete(s.traps, addr) })
}

func (s *space) Threads() []target.Thread {
	if s.gone {
		return nil
	}
	return []target.Thread{s.p.thread}
}

func (s *space) Parked(visit func(addr uint64)) bool {
	maps, err := s.maps()
	if t := s.p.thread; err == nil && t.fetch() == nil {
		return inject.Parked(s.p.backend, s, maps, s.main, []uint64{t.regs[s.p.abi.SP]}, visit) && s.p.halt(false) == nil
	}
	return s.gone
}

func (s *space) Call(fn arch.Callee, args ...uint64) (uint64, error) {
	return s.p.thread.call(fn, args)
}

var errRemote = fmt.Errorf("memory can only be shared with an emulator that runs on this machine as this user: %w", errors.ErrUnsupported)

func (s *space) Alloc(r target.Request) (target.Region, error) {
	if r.Use == target.Shared && s.p.local == nil {
		return target.Region{}, errRemote
	}
	if r.Use == target.Shared && s.cpuErr != nil {
		return target.Region{}, s.cpuErr
	}
	region, err := s.lender().Alloc(r)
	switch {
	case err != nil:
	case r.Use == target.Executable:
		s.executable = append(s.executable, region.Range)
	case r.Use == target.Shared:
		s.shared = append(s.shared, region.Range)
	}
	return region, err
}

func (s *space) Free(r target.Region) error {
	for _, list := range []*[]arch.Range{&s.executable, &s.shared, &s.writable} {
		*list = slices.DeleteFunc(*list, func(other arch.Range) bool { return other == r.Range })
	}
	return s.lender().Free(r)
}

func (s *space) lender() *inject.Lender {
	return &inject.Lender{
		Mem: s, Numbers: s.p.abi.System.Numbers, PageSize: s.pageSize, Syscall: s.p.thread.syscall, Layout: s.layout,
		Owner: func(fd uint64, name string) (int, error) {
			if !hasMemfd(s.pid, fd, name) {
				return 0, errRemote
			}
			return s.pid, nil
		},
	}
}

// layout leaves to the heap the first gap after the program. The emulator
// gives the stack its whole size at the start.
func (s *space) layout() (inject.Layout, error) {
	maps, err := s.maps()
	var end uint64
	for _, seg := range s.main.Object.(*image.File).Segments() {
		end = max(end, seg.Vaddr+seg.Memsz+s.main.Bias)
	}
	for m, ok := inject.MappingAt(maps, end-1); ok; m, ok = inject.MappingAt(maps, end) {
		end = m.End
	}
	return inject.Layout{Maps: maps, Heap: inject.HeapRoom(maps, end)}, err
}

// maps has the program read /proc/self/maps, which the emulator makes up for it.
func (s *space) maps() ([]inject.Mapping, error) {
	const cwd, maxSize = ^uint64(99), 64 << 20 // AT_FDCWD
	t, numbers, buf := s.p.thread, s.p.abi.System.Numbers, s.scratch.Start
	if err := s.Write(buf, []byte("/proc/self/maps\x00")); err != nil {
		return nil, err
	}
	fd, err := t.syscall(numbers.Openat, cwd, buf, 0, 0)
	if err != nil {
		return nil, fmt.Errorf("open the program's /proc/self/maps: %w", err)
	}
	var text []byte
	for n := uint64(scratchSize); err == nil && n == scratchSize && len(text) < maxSize; {
		if n, err = t.syscall(s.p.calls.read, fd, buf, scratchSize); err == nil {
			chunk := make([]byte, min(n, scratchSize))
			err = s.Read(buf, chunk)
			text = append(text, chunk...)
		}
	}
	_, closeErr := t.syscall(numbers.Close, fd)
	return inject.ParseMaps(text), errors.Join(err, closeErr)
}
