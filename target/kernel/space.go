package kernel

import (
	"errors"
	"fmt"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/target"
)

// space is the kernel's memory.
type space struct{ k *Kernel }

var (
	_ target.Guest   = (*space)(nil)
	_ target.Breaker = (*space)(nil)
)

func (s *space) PID() int           { return 0 }
func (s *space) LoaderHook() uint64 { return 0 }

func (s *space) Pause(f func() error) error {
	if err := s.k.link.hold(); err != nil {
		return err
	}
	defer s.k.link.release()
	return f()
}

// Read sees, at a trap, the memory of the task that met it too.
func (s *space) Read(addr uint64, p []byte) error {
	l := s.k.link
	return l.withMemory(func() error { return l.read(addr, p) })
}

func (s *space) Write(addr uint64, p []byte) error {
	l := s.k.link
	write := func() error { return l.withMemory(func() error { return l.write(addr, p) }) }
	isText := false
	for _, o := range s.k.objects() {
		if text := o.loaded(); addr < text.End && text.Start < addr+uint64(len(p)) {
			// An object's text is what was there before we wrote.
			if _, err := o.Sites(); err != nil {
				return err
			}
			isText = true
		}
	}
	if !isText {
		return write()
	}
	return s.Pause(func() error {
		if err := s.k.note(arch.Code{Addr: addr, Bytes: p}); err != nil {
			return err
		}
		return write()
	})
}

func (s *space) Threads() []target.Thread {
	threads := make([]target.Thread, len(s.k.link.cpus))
	for i, c := range s.k.link.cpus {
		threads[i] = c
	}
	return threads
}

func (s *space) Modules() ([]target.Module, error) {
	modules := make([]target.Module, len(s.k.objects()))
	for i, o := range s.k.objects() {
		modules[i] = target.Module{Object: o, Bias: o.bias, Range: o.loaded(), TOC: o.toc()}
	}
	return modules, nil
}

func (s *space) Call(arch.Callee, ...uint64) (uint64, error) {
	return 0, fmt.Errorf("a call in a stopped kernel: %w", errors.ErrUnsupported)
}

func (s *space) SetTrap(addr uint64) error {
	if s.k.traps[addr] {
		return nil
	}
	err := s.k.link.addBreak(addr)
	if err == nil {
		s.k.traps[addr] = true
	}
	return err
}

func (s *space) ClearTrap(addr uint64) error {
	if !s.k.traps[addr] {
		return nil
	}
	delete(s.k.traps, addr)
	return s.k.link.dropBreak(addr)
}
