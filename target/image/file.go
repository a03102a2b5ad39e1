// Package image reads and patches files of machine code: programs, shared
// libraries, Linux kernels (vmlinux, vmlinuz and Image) and their modules.
//
// A [File] is a [target.Object]: it lists functions and call sites. It is also
// a [patch.Text] over a private copy, which [File.Save] writes out.
//
// A file is mapped, and each table is read when first asked for. What a File
// returns is its own copy, and stays valid after the file is closed or changed.
package image

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/arch/all"
	"github.com/ktext/ktext/internal/cursor"
	"github.com/ktext/ktext/internal/mapped"
	"github.com/ktext/ktext/target"
)

// Kind is what a file holds.
type Kind uint8

// The kinds of file.
const (
	Program Kind = iota // a program or a shared library
	Kernel
	Module
)

// File is an open file of machine code. It is safe for concurrent use.
type File struct {
	// DebugDirs is where separate debug files are kept. It starts as
	// /usr/lib/debug, and may be changed before the file is first used.
	DebugDirs []string

	path, name string
	mode       fs.FileMode
	source     *source
	// raw is the ELF file or raw kernel, and packing what it was unpacked from.
	raw     []byte
	packing *packing

	backend arch.Backend
	info    *arch.Info
	order   cursor.Order
	header
	layout // of a module

	failure     atomic.Pointer[error]
	debug       lazy[*File]
	symbols     lazy[[]symbolTable]
	dynamic     lazy[symbolTable]
	index       symbolIndex
	descriptors lazy[descriptorTable]
	toc         lazy[uint64]
	goTable     lazy[*goTable]
	funcs       lazy[[]target.Func]
	found       lazy[siteList]
	tableList   lazy[[]arch.Range]
	frameIndex  lazy[frameIndex]
	entries     lazy[[]uint64]
	text, data  lazy[[]arch.Code]
	edits       edits
}

var _ target.Object = (*File)(nil)

// source is the mapping behind a file and the placed copies of a module.
type source struct {
	bytes   []byte
	mapped  bool
	cleanup runtime.Cleanup
	// users counts the reads in progress, plus one until Close.
	users  atomic.Int64
	closed atomic.Bool
}

func (s *source) acquire() bool {
	for {
		n := s.users.Load()
		if n == 0 {
			return false
		}
		if s.users.CompareAndSwap(n, n+1) {
			return true
		}
	}
}

func (s *source) release() error {
	if s.users.Add(-1) > 0 || !s.mapped {
		return nil
	}
	s.cleanup.Stop()
	return mapped.Unmap(s.bytes)
}

// Open opens a file for one of the backends, by default those of arch/all.
func Open(path string, backends ...arch.Backend) (*File, error) {
	// Opening a pipe would wait for its writer.
	if st, err := os.Stat(path); err == nil && !st.Mode().IsRegular() {
		return nil, notRegular(path)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return FromFile(file, path, backends...)
}

func notRegular(path string) error {
	return fmt.Errorf("%s: not a regular file; name a program, library, kernel or module", path)
}

// FromFile is [Open] for a file that is open already, and that the caller may
// then close. path gives its name, and the folder to search for a debug file.
func FromFile(file *os.File, path string, backends ...arch.Backend) (*File, error) {
	st, err := file.Stat()
	if err != nil {
		return nil, err
	}
	if !st.Mode().IsRegular() {
		return nil, notRegular(path)
	}
	src := new(source)
	if st.Size() > 0 {
		if src.bytes, err = mapped.Map(file, st.Size()); err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		src.mapped = true
		src.cleanup = runtime.AddCleanup(src, func(b []byte) { _ = mapped.Unmap(b) }, src.bytes)
	}
	return load(path, st.Mode(), src, backends)
}

// FromBytes is [Open] for a file in memory, which the caller no longer changes.
func FromBytes(data []byte, name string, backends ...arch.Backend) (*File, error) {
	return load(name, 0o644, &source{bytes: data}, backends)
}

func load(path string, mode fs.FileMode, src *source, backends []arch.Backend) (*File, error) {
	if len(backends) == 0 {
		backends = all.Backends()
	}
	src.users.Store(1)
	f := &File{
		DebugDirs: []string{"/usr/lib/debug"},
		path:      path, name: filepath.Base(path), mode: mode, source: src, raw: src.bytes,
	}
	if err := f.guard(func() error { return f.parse(backends) }); err != nil {
		_ = f.Close()
		return nil, err
	}
	return f, nil
}

// Close releases the file. What has been read from it stays valid. A File that
// is no longer referred to is closed by the garbage collector.
func (f *File) Close() error {
	if f.source.closed.Swap(true) {
		return nil
	}
	if d := f.debug.get(f, func() *File { return nil }); d != nil {
		_ = d.Close()
	}
	return f.source.release()
}

// guard runs a function that reads the mapping, and names the file in its error.
func (f *File) guard(read func() error) error {
	err := fs.ErrClosed
	if f.source.acquire() {
		defer func() { _ = f.source.release() }()
		err = mapped.Guard(read)
	}
	if named := (*fileError)(nil); err == nil || errors.As(err, &named) {
		return err
	}
	return &fileError{f.path, err}
}

type fileError struct {
	path string
	err  error
}

func (e *fileError) Error() string { return e.path + ": " + e.err.Error() }
func (e *fileError) Unwrap() error { return e.err }

// Err says why a method without an error result gave nothing: the file was
// closed, or cut short after it was opened.
func (f *File) Err() error {
	if err := f.failure.Load(); err != nil {
		return *err
	}
	return nil
}

// try is guard for a read whose failure is left for Err.
func (f *File) try(read func()) {
	if err := f.guard(func() error { read(); return nil }); err != nil {
		failure := err
		f.failure.CompareAndSwap(nil, &failure)
	}
}

// together runs two reads of the file, at once if there are so many bytes to
// read that it pays.
func (f *File) together(size int, a, b func()) {
	if size < 64<<10 {
		a()
		b()
		return
	}
	var other sync.WaitGroup
	defer other.Wait()
	other.Go(func() { f.try(a) })
	b()
}

// lazy is a value that is read from a file once, when first wanted.
type lazy[T any] struct {
	once  sync.Once
	value T
}

func (l *lazy[T]) get(f *File, read func() T) T {
	l.once.Do(func() { f.try(func() { l.value = read() }) })
	return l.value
}

// Name returns the base name of a program, a module's own name, or "vmlinux".
func (f *File) Name() string { return f.name }

// Path returns the path by which the file was opened.
func (f *File) Path() string { return f.path }

// Kind returns what the file holds.
func (f *File) Kind() Kind { return f.kind }

// Backend returns the backend for the file's code.
func (f *File) Backend() arch.Backend { return f.backend }

// BuildID returns the GNU build ID, or nil.
func (f *File) BuildID() []byte { return f.buildID }

// Interpreter returns the path of the dynamic loader that it asks for, or "".
func (f *File) Interpreter() string { return f.interpreter }

// Fixed reports whether the file can only run at the address it was linked for.
func (f *File) Fixed() bool { return f.fixed }

// Entry returns the first instruction that a program runs, or zero.
func (f *File) Entry() uint64 { return f.codeAddr(f.entry) }

// Text returns the executable bytes as the file has them, without any writes.
func (f *File) Text() []arch.Code {
	return f.text.get(f, func() []arch.Code { return f.copyRuns(true) })
}

// Data returns the other bytes that are loaded from the file.
func (f *File) Data() []arch.Code {
	return f.data.get(f, func() []arch.Code { return f.copyRuns(false) })
}

func (f *File) copyRuns(executable bool) (runs []arch.Code) {
	for _, s := range f.loaded {
		if s.Executable() == executable {
			runs = append(runs, arch.Code{Addr: s.Addr, Bytes: bytes.Clone(s.data)})
		}
	}
	return runs
}
