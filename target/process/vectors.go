//go:build linux && (amd64 || arm64 || ppc64le)

package process

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/ktext/ktext/target"
)

// vectors is a set of registers that NT_PRSTATUS leaves out. Each host says
// which to save: in wipedBySyscall, and in vectorsForCall, which also makes them
// fit for a function to start with.
type vectors struct {
	kind uintptr
	data []byte
}

// getVectors returns those of the sets that this CPU has.
func (t *thread) getVectors(kinds ...uintptr) (sets []vectors, err error) {
	for _, kind := range kinds {
		buf := make([]byte, 64<<10)
		if n, err := regset(unix.PTRACE_GETREGSET, t.tid, kind, buf); err == nil && n > 0 {
			sets = append(sets, vectors{kind, buf[:n]})
		} else if errors.Is(err, target.ErrGone) {
			return nil, err
		}
	}
	return sets, nil
}

func (t *thread) putVectors(sets ...vectors) error {
	for _, set := range sets {
		if _, err := regset(unix.PTRACE_SETREGSET, t.tid, set.kind, set.data); err != nil {
			return fmt.Errorf("set vector registers: %w", err)
		}
	}
	return nil
}
