package patch

import (
	"fmt"

	"github.com/ktext/ktext/arch"
)

// Bytes is a stopped Text in a slice, which it changes in place.
type Bytes arch.Code

// Read implements [Text].
func (b Bytes) Read(addr uint64, p []byte) error {
	mem, err := slice(arch.Code(b), addr, len(p))
	copy(p, mem)
	return err
}

// Write implements [Text].
func (b Bytes) Write(addr uint64, p []byte) error {
	mem, err := slice(arch.Code(b), addr, len(p))
	copy(mem, p)
	return err
}

func slice(c arch.Code, addr uint64, n int) ([]byte, error) {
	mem := c.At(addr, n)
	if len(mem) != n {
		return nil, &outsideError{addr, n, arch.Range{Start: c.Addr, End: c.End()}}
	}
	return mem, nil
}

// outsideError is cheap to make, since probing a text's extent makes many.
type outsideError struct {
	addr uint64
	n    int
	text arch.Range
}

func (e *outsideError) Error() string {
	return fmt.Sprintf("%d bytes at %#x are not all in the text, %#x to %#x", e.n, e.addr, e.text.Start, e.text.End)
}
