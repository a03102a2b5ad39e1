// Package outfile makes the files that hold what was seen in a target. A new one
// is for its owner alone to read, and none takes the place of a program.
package outfile

import (
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// Truncate empties or creates a file.
func Truncate(path string) (*os.File, error) {
	if err := spareProgram(path); err != nil {
		return nil, err
	}
	return os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
}

// Replace makes a new file, which takes the place of any at path once a write
// has succeeded. A pipe or device is written to as it is.
func Replace(path string) (io.WriteCloser, error) {
	if err := spareProgram(path); err != nil {
		return nil, err
	}
	if info, err := os.Stat(path); err == nil {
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

// spareProgram fails if path is an ELF file, as after a slip such as "-o ./prog".
func spareProgram(path string) error {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	file, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer file.Close()
	if start, _ := io.ReadAll(io.LimitReader(file, int64(len(elf.ELFMAG)))); string(start) == elf.ELFMAG {
		return fmt.Errorf("%s is a program or library, which the output would replace; name another file", path)
	}
	return nil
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
