// Package mapped maps files for reading, and survives their truncation.
package mapped

import (
	"errors"
	"os"
	"runtime/debug"
)

// ErrChanged means that a mapped file shrank, or that its device failed.
var ErrChanged = errors.New("the file changed while it was being read; try again")

// Map returns the first size bytes of f, which may then be closed. They are
// read only under [Guard], and given back with [Unmap].
func Map(f *os.File, size int64) ([]byte, error) {
	if int64(int(size)) != size {
		return nil, errors.New("too large to map on this machine")
	}
	return mapFile(f, int(size))
}

// Guard calls read, and turns a fault on mapped memory into [ErrChanged]. It
// covers the calling goroutine only.
func Guard(read func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		switch r := recover().(type) {
		case nil:
		case interface{ Addr() uintptr }:
			err = ErrChanged
		default:
			panic(r)
		}
	}()
	return read()
}
