//go:build !linux || !(amd64 || arm64 || ppc64le)

package self

import (
	"errors"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/target"
)

// New fails here, so the rest only has to compile.
const (
	supported      = false
	pushedByCall   = 0
	savedInMachine = 0
)

type machine struct{ state }

func (*machine) prepare(arch.Callee, []uint64) {}

func run(c *call, _ *machine)                        { serve(c) }
func goroutine() uintptr                             { return 1 }
func upcallThunk(int) []byte                         { return nil }
func reserve(int) ([]byte, func() error, error)      { return nil, nil, errors.ErrUnsupported }
func makeWritable([]byte) error                      { return errors.ErrUnsupported }
func accessThroughKernel(uint64, []byte, bool) error { return errors.ErrUnsupported }
func clock() (target.Clock, error)                   { return target.Clock{}, errors.ErrUnsupported }
