//go:build !linux || !(amd64 || arm64 || ppc64le || ppc64 || riscv64)

package patch

import (
	"errors"
	"fmt"
	"runtime"

	"github.com/ktext/ktext/arch"
)

var errNoSegments = fmt.Errorf("%w on %s/%s: use patch.Bytes, or 64-bit Linux", errors.ErrUnsupported, runtime.GOOS, runtime.GOARCH)

const coherent = true

func mapTwice(int, arch.Range) (uint64, []byte, error) { return 0, nil, errNoSegments }
func unmapBoth(uint64, []byte) error                   { return errNoSegments }
func syncCores() error                                 { return errNoSegments }
func flushCaches(_, _ uint64)                          {}
