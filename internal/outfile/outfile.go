package tracefile

import (
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// Create makes a file for a trace that only its owner can read, since names and
// times say much about a program. A file that is already at path stays until the
// first write succeeds, so a tracer that fails to start costs nothing. A pipe or
// device is written to as it is, and a program is never replaced.
func Create(path string) (io.WriteCloser, error) {
	if info, err := os.Stat(path); err == nil {
		if info.Mode().IsRegular() && isELF(path) {
			return nil, fmt.Errorf("%s is a program, which a trace would replace; name another file", path)
		}
		// This also finds out whether the file is ours to replace.
		existing, err := os.OpenFile(path, os.O_WRONLY, 0)
		if err != nil {
			return nil, err
		}
		if !info.Mode().IsRegular() {
			return existing, nil
		}
		existing.Close()
		if path, err = filepath.EvalSymlinks(path); err != nil {
			return nil, err
		}
	}
	file, err := os.CreateTemp(filepath.Dir(path), ".ktext-*")
	if err != nil {
		return nil, named(err, path)
	}
	return &replacement{file: file, path: path}, nil
}

func isELF(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	start, _ := io.ReadAll(io.LimitReader(file, int64(len(elf.ELFMAG))))
	return string(start) == elf.ELFMAG
}

// replacement is a temporary file that takes its real name when it has content.
type replacement struct {
	file    *os.File
	path    string
	renamed bool
}

func (r *replacement) Write(p []byte) (int, error) {
	n, err := r.file.Write(p)
	if err == nil && !r.renamed {
		err = os.Rename(r.file.Name(), r.path)
		r.renamed = err == nil
	}
	return n, named(err, r.path)
}

func (r *replacement) Close() error {
	err := named(r.file.Close(), r.path)
	if !r.renamed {
		return errors.Join(err, os.Remove(r.file.Name()))
	}
	return err
}

// named puts path in the place of the temporary name in an error.
func named(err error, path string) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		pathErr.Path = path
	}
	return err
}
