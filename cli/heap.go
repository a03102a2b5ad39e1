package cli

import (
	"runtime/debug"
	"time"
)

// hurry tunes Go's heap for starting on a target, which waits meanwhile. Hooking
// a large program allocates tens of megabytes that nearly all stay in use, so
// collecting them is wasted work. The function that it returns ends that.
func hurry() (relax func()) {
	percent := debug.SetGCPercent(-1)
	if percent < 0 {
		return func() {} // it was off already
	}
	// A short run is over by then.
	return func() { time.AfterFunc(100*time.Millisecond, func() { debug.SetGCPercent(percent) }) }
}
