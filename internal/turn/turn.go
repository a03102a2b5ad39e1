// Package turn is the lock behind a target's Stop, which may be called again
// from within.
package turn

import (
	"bytes"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
)

// Lock is a lock that the goroutine that has it may take again.
type Lock struct {
	mu    sync.Mutex
	owner atomic.Uint64
	depth int
}

// Take reports whether the caller did not have the lock already.
func (l *Lock) Take() (outermost bool) {
	if id := goroutine(); l.owner.Load() != id {
		l.mu.Lock()
		l.owner.Store(id)
	}
	l.depth++
	return l.depth == 1
}

// Give undoes one Take.
func (l *Lock) Give() {
	if l.depth--; l.depth == 0 {
		l.owner.Store(0)
		l.mu.Unlock()
	}
}

// Held reports whether the caller has the lock.
func (l *Lock) Held() bool { return l.owner.Load() == goroutine() }

func goroutine() uint64 {
	var buf [40]byte // "goroutine 7 [running]:"
	id, _ := strconv.ParseUint(string(bytes.Fields(buf[:runtime.Stack(buf[:], false)])[1]), 10, 64)
	return id
}
