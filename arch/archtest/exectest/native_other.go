//go:build !linux

package exectest

import (
	"errors"
	"fmt"
	"os"

	"github.com/ktext/ktext/arch"
)

func runNatively(string, arch.Prober) (machine, error) {
	return nil, fmt.Errorf("%w: only Linux runs it", errors.ErrUnsupported)
}

func writeProgram(path string, file []byte) error { return os.WriteFile(path, file, 0o700) }
