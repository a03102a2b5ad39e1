package cli

import (
	"runtime"
	"time"
)

// hurry tunes Go's heap for starting on a target, which waits meanwhile. Hooking
// a large program allocates tens of megabytes that nearly all stay in use, so
// collecting them is wasted work. The function that it returns ends that.
//
// Memory that is never touched costs nothing, yet puts the next collection off.
// Turning the collector off would let a huge program's garbage reach gigabytes.
func hurry() (relax func()) {
	ballast := make([]byte, 96<<20)
	// A short run is over by then.
	return func() { time.AfterFunc(100*time.Millisecond, func() { runtime.KeepAlive(ballast) }) }
}
