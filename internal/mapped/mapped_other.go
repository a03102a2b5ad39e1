//go:build !unix && !windows

package mapped

import "os"

func mapFile(f *os.File, size int) ([]byte, error) {
	b := make([]byte, size)
	_, err := f.ReadAt(b, 0)
	return b, err
}

// Unmap gives back what [Map] returned.
func Unmap([]byte) error { return nil }
