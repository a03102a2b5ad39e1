//go:build !linux

package inject

import (
	"errors"
	"fmt"
)

func mapMemfd(int, uint64, uint64) ([]byte, error) {
	return nil, fmt.Errorf("sharing memory with a program needs Linux: %w", errors.ErrUnsupported)
}

func unmap([]byte) {}
