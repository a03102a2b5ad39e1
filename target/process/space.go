//go:build linux && (amd64 || arm64 || ppc64le)

package process

import (
	"bytes"
	"errors"
	"os"
	"slices"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/internal/inject"
	"github.com/ktext/ktext/internal/procfs"
	"github.com/ktext/ktext/target"
)

// space is an address space, and the threads that share it.
type space struct {
	p       *tracer
	pid     int
	threads []*thread
	// tid is a living thread's, or zero: the leader may end before the rest.
	tid atomic.Int64
	// mem is /proc/PID/mem, which stays with the space whatever its threads do.
	mem    *os.File
	memErr error
	known  bool // the observer may be told of it
	// hasTraps has its threads watched; see sigtrap.go.
	hasTraps bool

	auxv    inject.Auxv
	loaded  map[inject.Mapping]opened
	hook    uint64
	vdso    arch.Range // its padding, found with syscall
	syscall uint64     // the address of a system call instruction, once found
}

func (p *tracer) newSpace(tid int) *space {
	s := &space{p: p, pid: tid, known: true}
	s.mem, s.memErr = os.OpenFile(procfs.Path(tid, "mem"), os.O_RDWR, 0)
	return s
}

func (s *space) inherit(parent *space) {
	s.auxv, s.loaded, s.hook, s.hasTraps = parent.auxv, parent.loaded, parent.hook, parent.hasTraps
}

func (s *space) add(t *thread) {
	s.threads = append(s.threads, t)
	s.tid.Store(int64(s.threads[0].tid))
}

// remove reports whether t was the last.
func (s *space) remove(t *thread) bool {
	s.threads = slices.DeleteFunc(s.threads, func(other *thread) bool { return other == t })
	if len(s.threads) == 0 {
		s.tid.Store(0)
		return true
	}
	s.tid.Store(int64(s.threads[0].tid))
	return false
}

func (s *space) close() {
	s.tid.Store(0)
	_ = s.mem.Close() // nothing is buffered
}

// killed reports whether a space whose threads are stopped is dying. Only
// SIGKILL takes a thread out of its stop (ptrace(2), "Death under ptrace").
func (s *space) killed() bool {
	if len(s.threads) == 0 {
		return true
	}
	_, err := s.threads[0].mask()
	return errors.Is(err, target.ErrGone)
}

// path returns the name of one of the space's files in /proc.
func (s *space) path(name string) string { return procfs.Path(int(s.tid.Load()), name) }

func (s *space) readFile(name string) ([]byte, error) {
	data, err := os.ReadFile(s.path(name))
	if errors.Is(err, os.ErrNotExist) || errors.Is(err, unix.ESRCH) || err == nil && len(data) == 0 {
		return nil, target.ErrGone
	}
	return data, err
}

func (s *space) maps() ([]inject.Mapping, error) {
	text, err := s.readFile("maps")
	return inject.ParseMaps(text), err
}

func (s *space) PID() int { return s.pid }

func (s *space) Read(addr uint64, p []byte) error {
	// process_vm_readv copies once where mem copies twice, but it needs a
	// thread and heeds protection.
	const bulk = 16 << 10
	if tid := int(s.tid.Load()); len(p) >= bulk && tid != 0 {
		local := []unix.Iovec{{Base: &p[0], Len: uint64(len(p))}}
		n, _ := unix.ProcessVMReadv(tid, local, []unix.RemoteIovec{{Base: uintptr(addr), Len: len(p)}}, 0)
		if n == len(p) {
			return nil
		}
	}
	_, err := s.mem.ReadAt(p, int64(addr))
	return procfs.MemoryError("read", addr, p, err)
}

func (s *space) Write(addr uint64, p []byte) error {
	_, err := s.mem.WriteAt(p, int64(addr))
	return procfs.MemoryError("write", addr, p, err)
}

func (s *space) Threads() []target.Thread {
	threads := make([]target.Thread, 0, len(s.threads))
	for _, t := range s.threads {
		if !t.running {
			threads = append(threads, t)
		}
	}
	return threads
}

func (s *space) Parked(visit func(addr uint64)) bool {
	maps, err := s.maps()
	if err != nil {
		return errors.Is(err, target.ErrGone)
	}
	abi, whole := s.p.abi, true
	var sps []uint64
	for _, t := range s.threads {
		if t.running {
			whole = false
		} else if t.fetch() == nil {
			sps = append(sps, *t.reg(abi.SP))
			if t.raw.rewindsOnResume() {
				visit(*t.reg(abi.PC) - uint64(len(abi.System.Insn)))
			}
		}
	}
	var main target.Module
	if modules, err := s.modules(maps); err == nil {
		main = modules[0]
	}
	return inject.Parked(s.p.backend, s, maps, main, sps, visit) && whole
}

func (s *space) Alloc(r target.Request) (target.Region, error) {
	if r.Use == target.Shared {
		if err := checkCPU(); err != nil {
			return target.Region{}, err
		}
	}
	l, err := s.lender()
	if err != nil {
		return target.Region{}, err
	}
	return l.Alloc(r)
}

func (s *space) Free(r target.Region) error {
	l, err := s.lender()
	if err != nil {
		return err
	}
	return l.Free(r)
}

func (s *space) Call(fn arch.Callee, args ...uint64) (uint64, error) {
	t, err := s.borrow()
	if err != nil {
		return 0, err
	}
	if _, err := s.findSyscall(); err != nil { // and with it, room for a lifeline
		return 0, err
	}
	return t.call(fn, args)
}

func (s *space) lender() (*inject.Lender, error) {
	t, err := s.borrow()
	if err != nil {
		return nil, err
	}
	addr, err := s.findSyscall()
	if err != nil {
		return nil, err
	}
	return &inject.Lender{
		Mem: s, Numbers: s.p.abi.System.Numbers, PageSize: uint64(os.Getpagesize()), Layout: s.layout,
		Syscall: func(number uint64, args ...uint64) (uint64, error) { return t.syscall(addr, number, args...) },
		Owner:   func(uint64, string) (int, error) { return t.tid, nil },
	}, nil
}

// findSyscall looks in the vDSO first, which is small and is never patched.
func (s *space) findSyscall() (uint64, error) {
	insn := s.p.abi.System.Insn
	if found := make([]byte, len(insn)); s.syscall != 0 && s.Read(s.syscall, found) == nil && bytes.Equal(found, insn) {
		return s.syscall, nil
	}
	maps, err := s.maps()
	if err != nil {
		return 0, err
	}
	var text []arch.Range
	for _, m := range maps {
		if m.Path == "[vdso]" {
			text, s.vdso = slices.Insert(text, 0, m.Range), s.vdsoPadding(m.Range)
		} else if m.Exec && m.Inode != 0 {
			text = append(text, m.Range)
		}
	}
	s.syscall, err = inject.FindSyscall(s.p.backend, s, text)
	return s.syscall, err
}

func (s *space) layout() (inject.Layout, error) {
	maps, err := s.maps()
	if err != nil {
		return inject.Layout{}, err
	}
	const startBrkField = 47
	start, ok := procfs.Stat(int(s.tid.Load()), startBrkField)
	if !ok {
		return inject.Layout{}, target.ErrGone
	}
	layout := inject.Layout{Maps: maps, Heap: inject.HeapRoom(maps, start)}
	// The program may raise its limit, so the stack gets the whole gap that
	// the kernel left below it.
	if i := slices.IndexFunc(maps, func(m inject.Mapping) bool { return m.Path == "[stack]" }); i > 0 {
		layout.Stack = arch.Range{Start: maps[i-1].End, End: maps[i].End}
	}
	return layout, nil
}
