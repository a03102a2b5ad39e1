//go:build linux && (amd64 || arm64 || ppc64le)

package hostclock

import (
	"sync"

	"golang.org/x/sys/unix"

	"github.com/ktext/ktext/internal/inject"
	"github.com/ktext/ktext/target"
)

// counter reads what [arch.OpClock] does.
func counter() uint64

// sample takes the tightest of a few tries, since any may be interrupted.
func sample() (best inject.Sample) {
	for i := range 16 {
		var now unix.Timespec
		before := counter()
		_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // cannot fail
		if s := (inject.Sample{Before: before, After: counter(), Nanos: now.Nano()}); i == 0 || s.Slack() < best.Slack() {
			best = s
		}
	}
	return best
}

var firstSample = sync.OnceValue(sample)

// Start takes a first sample, so that by the time anyone calls Read, enough
// time has usually passed to give the rate without waiting.
func Start() { firstSample() }

// Read relates the counter to the monotonic clock.
func Read() (target.Clock, error) {
	return inject.Calibrate(firstSample(), func() (inject.Sample, error) { return sample(), nil })
}
