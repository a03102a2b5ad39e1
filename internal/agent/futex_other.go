//go:build !linux

package agent

import (
	"errors"
	"fmt"
	"time"
)

func wait(_ *uint32, _ uint32, d time.Duration) { time.Sleep(d) }
func wake(*uint32)                              {}
func yield()                                    {}

func own(*uint32) (disown func(), err error) {
	return func() {}, fmt.Errorf("memory is only shared with a target on Linux: %w", errors.ErrUnsupported)
}
