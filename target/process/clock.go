//go:build linux && (amd64 || arm64 || ppc64le)

package process

import (
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ktext/ktext/target"
)

// counter reads what [arch.OpClock] does.
func counter() uint64

// reading is the counter at a known time, give or take slack ticks.
type reading struct {
	ticks, slack uint64
	nanos        int64
}

// read takes the tightest of a few tries, since any may be interrupted.
func read() reading {
	best := reading{slack: ^uint64(0)}
	for range 16 {
		var now unix.Timespec
		before := counter()
		_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // cannot fail
		if slack := (counter() - before) / 2; slack < best.slack {
			best = reading{before + slack, slack, now.Nano()}
		}
	}
	return best
}

// firstReading is taken when the first target is opened, so that by the time
// anyone wants the rate, enough time has usually passed to give it.
var firstReading = sync.OnceValue(read)

func clock() (target.Clock, error) {
	for first := firstReading(); ; time.Sleep(100 * time.Microsecond) {
		now := read()
		if ticks := now.ticks - first.ticks; ticks/1000 > first.slack+now.slack+1 {
			return target.Clock{Ticks: now.ticks, Nanos: now.nanos, Hz: 1e9 * float64(ticks) / float64(now.nanos-first.nanos)}, nil
		}
	}
}
