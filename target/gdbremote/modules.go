package gdbremote

import (
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/ktext/ktext/internal/inject"
	"github.com/ktext/ktext/target"
	"github.com/ktext/ktext/target/image"
)

// link is the start of a struct link_map of <link.h>.
type link struct{ bias, name, dynamic uint64 }

func newSpace(p *Program, main *image.File, auxv inject.Auxv) (*space, error) {
	s := &space{
		p: p, pageSize: auxv[inject.AtPageSize], files: map[string]*image.File{},
		traps: map[uint64]bool{}, guards: map[uint64]guard{}, goals: map[uint64]int{},
	}
	if s.pageSize < 4096 || s.pageSize&(s.pageSize-1) != 0 {
		return nil, errors.New("it has no page size: is the image for another architecture?")
	}
	p.space = s
	var bias uint64
	if first, ok := firstSegment(main); ok && !main.Fixed() {
		bias = auxv[inject.AtPhdr]&^(s.pageSize-1) - first.Vaddr
	}
	s.main = inject.Module(main, bias)
	s.loader = s.main
	if !s.holds(main, bias) {
		return nil, fmt.Errorf("it is not %s; give the file that the emulator runs", main.Path())
	}
	return s, nil
}

func firstSegment(f *image.File) (elf.ProgHeader, bool) {
	i := slices.IndexFunc(f.Segments(), func(seg elf.ProgHeader) bool { return seg.Type == elf.PT_LOAD })
	if i < 0 {
		return elf.ProgHeader{}, false
	}
	return f.Segments()[i], true
}

// holds reports whether f is what is loaded at bias. It compares the notes,
// which have the build ID, and the start and end of the text.
func (s *space) holds(f *image.File, bias uint64) bool {
	const sample = 1024
	compared := false
	for _, sec := range f.Sections() {
		if sec.Flags&elf.SHF_ALLOC == 0 || sec.Type != elf.SHT_NOTE && sec.Name != ".text" {
			continue
		}
		n := min(sec.Size, sample)
		for _, addr := range []uint64{sec.Addr, sec.Addr + sec.Size - n} {
			want, found := make([]byte, n), make([]byte, n)
			if f.Read(addr, want) != nil || s.Read(addr+bias, found) != nil || !bytes.Equal(want, found) {
				return false
			}
			compared = true
		}
	}
	return compared
}

// Modules returns the program and the libraries in the loader's list.
func (s *space) Modules() ([]target.Module, error) {
	const maxLibraries = 1 << 14
	if s.gone {
		return nil, target.ErrGone
	}
	modules, libraries := []target.Module{s.main}, map[link]target.Module{}
	var next uint64
	var err error
	if debug := inject.Symbol(s.loader, "_r_debug"); debug != 0 {
		next, err = inject.Word(s.p.backend, s, debug+8)
	}
	word := s.p.backend.Info().ByteOrder.Uint64
	for n := 0; next != 0 && err == nil; n++ {
		var entry [32]byte
		if err = s.Read(next, entry[:]); n == maxLibraries {
			return nil, errors.New("the program's list of libraries has no end")
		}
		l := link{word(entry[:]), word(entry[8:]), word(entry[16:])}
		if next = word(entry[24:]); n == 0 || err != nil {
			continue // the first is the program
		}
		m, known := s.libraries[l]
		if !known {
			// One that has no file here, such as the vDSO, is left out.
			if m, _ = s.library(l.bias, l.dynamic); m.Object != nil {
				err = s.guard(m)
			}
		}
		if libraries[l] = m; m.Object != nil {
			modules = append(modules, m)
		}
	}
	if err != nil {
		return nil, err
	}
	s.libraries = libraries
	for addr := range maps.Clone(s.guards) {
		if !slices.ContainsFunc(modules, func(m target.Module) bool { return m.Contains(addr) }) {
			err = errors.Join(err, s.setBreak(addr, func() { delete(s.guards, addr) }))
		}
	}
	return modules, err
}

// library opens the file that is loaded at bias and mapped at addr. The maps
// give its path outside the emulator, which the loader's own name for it lacks.
func (s *space) library(bias, addr uint64) (target.Module, error) {
	maps, err := s.maps()
	if err != nil {
		return target.Module{}, err
	}
	m, _ := inject.MappingAt(maps, addr)
	f := s.files[m.Path]
	if f == nil || !s.holds(f, bias) {
		if f, err = image.Open(m.Path, s.p.backend); err == nil && !s.holds(f, bias) {
			err = errors.New("the file here is another")
		}
		if err != nil {
			return target.Module{}, fmt.Errorf("its library %q must be at the same path on this machine: %w", m.Path, err)
		}
		s.files[m.Path] = f
	}
	return inject.Module(f, bias), nil
}

func (s *space) LoaderHook() uint64 { return inject.LoaderHook(s.loader) }
