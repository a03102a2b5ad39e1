package gdbremote

import (
	"crypto/rand"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/internal/inject"
	"github.com/ktext/ktext/target"
	"github.com/ktext/ktext/target/image"
)

// start takes a program from its first instruction to where it is held.
func (p *Program) start(main *image.File) (err error) {
	if !p.client.Has("qXfer:auxv:read") {
		return errors.New("that stub has no Linux program; for a whole machine, give its vmlinux as the image")
	}
	if p.regs, err = p.client.Registers(p.abi, p.backend.Info().ByteOrder); err != nil {
		return err
	}
	stop, err := p.client.Status()
	if err := p.note(report{stop, err}); err != nil {
		return err
	}
	data, err := p.client.Xfer("auxv", "")
	if err != nil {
		return err
	}
	auxv := inject.ParseAuxv(p.backend, data)
	s, err := newSpace(p, main, auxv)
	if err != nil {
		return err
	}
	if err := s.settle(auxv[inject.AtBase]); err != nil {
		return err
	}
	s.cpuErr = p.thread.checkCPU()
	first, clockErr := p.sample()
	if base := auxv[inject.AtBase]; base != 0 {
		if s.loader, err = s.library(base, base); err != nil {
			return err
		}
		if err := inject.RunToStart(p.backend, s, p.thread, s.loader, main.Entry()+s.main.Bias); err != nil {
			return fmt.Errorf("its libraries did not load: %w", err)
		}
	}
	if p.clockErr = clockErr; clockErr == nil {
		p.clock, p.clockErr = inject.Calibrate(first, p.sample)
	}
	if err := s.guard(s.main); err != nil {
		return err
	}
	_, err = s.Modules()
	return err
}

// settle borrows a page of code and one of data, and finds out whether the
// emulator is on this machine. loader is the dynamic loader's base, or zero.
func (s *space) settle(loader uint64) (err error) {
	p := s.p
	text := []arch.Range{s.main.Range}
	if loader != 0 {
		if text, err = s.loadedText(loader); err != nil {
			return err
		}
	}
	insn := p.abi.System.Insn
	if s.theirs.Start, err = inject.FindSyscall(p.backend, s, text); err != nil {
		return err
	}
	s.theirs.End = s.theirs.Start + uint64(len(insn))
	s.syscall = s.theirs
	if s.scratch, err = s.Alloc(target.Request{Use: target.Private, Size: scratchSize}); err != nil {
		return err
	}
	if s.code, err = s.Alloc(target.Request{Use: target.Executable, Size: 4096}); err != nil {
		return err
	}
	// The emulator write-protects a page that it runs, so the instruction with
	// which we unprotect text needs a page of its own.
	code := arch.Code{Addr: s.code.Start, Bytes: slices.Clone(insn)}
	if k, ok := p.backend.(arch.Keeper); ok {
		code.Bytes = k.AppendKept(nil, insn)
	}
	ours := arch.Range{Start: code.Addr, End: code.End()}
	if e, ok := p.backend.(arch.Emitter); ok {
		if s.pointerRoutine, err = appendRoutine(e, &code, pointerProgram(p.abi)); err != nil {
			return err
		}
		if s.clockRoutine, err = appendRoutine(e, &code, clockProgram(p.calls.clockGettime, s.scratch.Start)); err != nil {
			return err
		}
	}
	if err := errors.Join(s.Write(code.Addr, code.Bytes), s.protect()); err != nil {
		return err
	}
	s.syscall = ours
	pid, err := p.thread.syscall(p.abi.System.Numbers.Getpid)
	if s.pid = int(pid); err != nil {
		return err
	}
	return s.findEmulator()
}

// findEmulator has the program open a file with a random name. The process of
// ours that then has that file is the emulator.
func (s *space) findEmulator() error {
	p, numbers, name := s.p, s.p.abi.System.Numbers, "ktext-"+rand.Text()
	if err := s.Write(s.scratch.Start, append([]byte(name), 0)); err != nil {
		return err
	}
	fd, err := p.thread.syscall(numbers.MemfdCreate, s.scratch.Start, 0)
	if err != nil {
		return p.client.Err()
	}
	if hasMemfd(s.pid, fd, name) {
		p.local = openEmulator(s.pid, s.scratch.Start, name)
	}
	if _, err := p.thread.syscall(numbers.Close, fd); err != nil || p.local == nil {
		return err
	}
	// The emulator catches the signal that we stop it with, and interrupts
	// the program's system calls unless the program asks for SA_RESTART.
	const restart = 0x10000000
	action, order := make([]byte, 32), p.backend.Info().ByteOrder
	sigaction := func(set, get uint64) error {
		_, err := p.thread.syscall(p.calls.sigaction, wakeSignal, set, get, 8)
		return err
	}
	if err := errors.Join(sigaction(0, s.scratch.Start), s.Read(s.scratch.Start, action)); err != nil {
		return err
	}
	order.PutUint64(action[8:], order.Uint64(action[8:])|restart)
	if err := s.Write(s.scratch.Start, action); err != nil {
		return err
	}
	return sigaction(s.scratch.Start, 0)
}

// loadedText returns the text of the library whose ELF header is at base.
func (s *space) loadedText(base uint64) ([]arch.Range, error) {
	read := func(addr uint64, into any) error {
		buf := make([]byte, binary.Size(into))
		if err := s.Read(addr, buf); err != nil {
			return err
		}
		_, err := binary.Decode(buf, s.p.backend.Info().ByteOrder, into)
		return err
	}
	var header elf.Header64
	if err := read(base, &header); err != nil {
		return nil, err
	}
	segments := make([]elf.Prog64, header.Phnum)
	var text []arch.Range
	err := read(base+header.Phoff, segments)
	for _, seg := range segments {
		if elf.ProgType(seg.Type) == elf.PT_LOAD && elf.ProgFlag(seg.Flags)&elf.PF_X != 0 {
			text = append(text, arch.Range{Start: base + seg.Vaddr, End: base + seg.Vaddr + seg.Filesz})
		}
	}
	return text, err
}

// leave gives back what settle borrowed, unless the program is not at rest.
func (s *space) leave() {
	p := s.p
	if s.code.Start == 0 || s.protect() != nil {
		return
	}
	// These calls also let in a signal of ours that is still on its way.
	_ = s.Free(s.scratch)
	// Our code cannot free itself, and a bare instruction would end streaming mode.
	insn := make([]byte, s.theirs.Len())
	if s.Read(s.theirs.Start, insn) == nil && string(insn) == string(p.abi.System.Insn) && !p.thread.streaming() {
		s.syscall = s.theirs
		_ = s.Free(s.code) // at worst a page is left
	}
}
