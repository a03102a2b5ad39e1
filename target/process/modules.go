//go:build linux && (amd64 || arm64 || ppc64le)

package process

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/ktext/ktext/internal/inject"
	"github.com/ktext/ktext/target"
	"github.com/ktext/ktext/target/image"
)

// fileID tells files apart, and a file from what was later written over it.
type fileID struct {
	device, inode uint64
	size          int64
	modified      unix.Timespec
}

// opened is the outcome of opening a mapping's file.
type opened struct {
	file *image.File
	err  error
}

func (s *space) Modules() ([]target.Module, error) {
	maps, err := s.maps()
	if err != nil {
		return nil, err
	}
	return s.modules(maps)
}

// modules returns the main program, and then the libraries in order of
// address. It leaves out code that has no ELF file, or none that we may read.
func (s *space) modules(maps []inject.Mapping) ([]target.Module, error) {
	if err := s.readAuxv(); err != nil {
		return nil, err
	}
	var modules []target.Module
	mainErr := target.ErrGone
	loaded := make(map[inject.Mapping]opened, len(s.loaded))
	for _, m := range maps {
		if !m.Exec || m.Shared || m.Inode == 0 {
			continue
		}
		o, ok := s.loaded[m]
		if !ok {
			o.file, o.err = s.open(m)
		}
		loaded[m] = o
		isMain := m.Contains(s.auxv[inject.AtEntry])
		if o.err != nil {
			if isMain {
				mainErr = o.err
			}
			continue
		}
		// A change of protection may have split a module's text into many mappings.
		module, ok := place(o.file, m, maps)
		if !ok || slices.Contains(modules, module) {
			continue
		}
		if modules = append(modules, module); module.Contains(s.auxv[inject.AtEntry]) {
			modules, mainErr = slices.Insert(modules[:len(modules)-1], 0, module), nil
		}
	}
	s.loaded = loaded
	if mainErr != nil {
		return nil, fmt.Errorf("find the program of process %d: %w", s.pid, mainErr)
	}
	return modules, nil
}

// place finds where f is loaded, given that m is some of its text. It fails
// for a file that is mapped otherwise than a loader does it, or not yet wholly.
func place(f *image.File, m inject.Mapping, maps []inject.Mapping) (target.Module, bool) {
	text := inject.TextSegments(f)
	for _, seg := range text {
		if m.Offset >= seg.Off+seg.Filesz || m.Offset+m.Len() <= seg.Off {
			continue
		}
		bias := m.Start - m.Offset + seg.Off - seg.Vaddr
		if f.Fixed() && bias != 0 {
			continue
		}
		module := inject.Module(f, bias)
		_, mapped := inject.MappingAt(maps, module.End-1)
		return module, mapped
	}
	return target.Module{}, false
}

// open opens the file of a mapping. Its path may lead nowhere, or to another
// file, if it has been replaced or is in another mount namespace.
func (s *space) open(m inject.Mapping) (*image.File, error) {
	path := strings.TrimSuffix(m.Path, " (deleted)")
	inRoot := s.path("root") + path
	for _, name := range []string{s.path(fmt.Sprintf("map_files/%x-%x", m.Start, m.End)), s.path("exe"), inRoot, path} {
		// Only the first is sure to be the file, and it needs privilege. The
		// device is not compared: overlayfs and btrfs show maps another.
		var st unix.Stat_t
		if unix.Stat(name, &st) != nil || st.Mode&unix.S_IFMT != unix.S_IFREG || st.Ino != m.Inode && !strings.Contains(name, "/map_files/") {
			continue
		}
		id := fileID{st.Dev, st.Ino, st.Size, st.Mtim}
		if f := s.p.files[id]; f != nil {
			return f, nil
		}
		file, err := os.OpenFile(name, os.O_RDONLY|unix.O_NONBLOCK, 0)
		if err != nil {
			continue
		}
		f, err := image.FromFile(file, path, s.p.backend)
		_ = file.Close() // it was only read
		if err == nil {
			s.p.files[id] = f
		}
		return f, err
	}
	return nil, fmt.Errorf("%q has been replaced or cannot be read; run as root: %w", path, os.ErrPermission)
}

func (s *space) readAuxv() error {
	if s.auxv != nil {
		return nil
	}
	data, err := s.readFile("auxv")
	if err == nil {
		s.auxv = inject.ParseAuxv(s.p.backend, data)
	}
	return err
}

func (s *space) LoaderHook() uint64 {
	if s.hook == 0 {
		if modules, err := s.Modules(); err == nil {
			s.hook = inject.LoaderHook(inject.Loader(modules, s.auxv))
		}
	}
	return s.hook
}
