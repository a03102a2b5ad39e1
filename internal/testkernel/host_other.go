//go:build !linux

package testkernel

import (
	"errors"
	"fmt"
	"os/exec"
)

func lock(string) (unlock func(), err error) {
	return nil, fmt.Errorf("fetching kernels needs Debian's apt: %w", errors.ErrUnsupported)
}

func dieWithUs(*exec.Cmd) {}
