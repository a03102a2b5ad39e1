//go:build linux && (amd64 || arm64 || ppc64le)

package process

import (
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// Taking the report of a signal makes the kernel forget that signal if we die.
// So such reports are only peeked at, and lapse when their threads run again.

func (st status) isSignal() bool { return !st.dead && st.event == 0 && st.signal != syscallStop }

func (t *thread) unpeek() {
	t.p.peeked = slices.DeleteFunc(t.p.peeked, func(other *thread) bool { return other == t })
}

// nextReport peeks at a report that we have not seen, unless it has had to take
// one. A wait for any thread would not get past those that we have seen.
func (p *tracer) nextReport(flags int) (st status, taken bool, err error) {
	for len(p.peeked) > 0 {
		// A fault would come again, and a trap is better lost.
		i := slices.IndexFunc(p.peeked, func(t *thread) bool { return t.info.isFault() })
		if i < 0 {
			if st, done := p.askEach(flags); done {
				return st, false, nil
			}
			i = 0
		}
		t := p.peeked[i]
		t.unpeek()
		if st, err := waitSurely(t.tid, onlyTracees|unix.WNOHANG); err == nil && st.tid != 0 && !st.isSignal() {
			return st, true, nil // it has been killed since
		}
	}
	st, err = waitid(0, onlyTracees|unix.WNOWAIT|flags)
	return st, false, err
}

// askEach waits by asking the threads one by one. It gives up after a while,
// since the others may be waiting for a thread that we have not been told of.
func (p *tracer) askEach(flags int) (st status, done bool) {
	const patience, longestNap = 2 * time.Second, 2 * time.Millisecond
	for nap, start := 10*time.Microsecond, time.Now(); time.Since(start) < patience; nap = min(2*nap, longestNap) {
		for _, t := range p.threads {
			if !t.running && nap < longestNap {
				continue // it has news only if it has been killed
			}
			st, err := waitSurely(t.tid, onlyTracees|unix.WNOHANG|unix.WNOWAIT)
			if err == nil && st.tid != 0 && (!st.isSignal() || !slices.Contains(p.peeked, t)) {
				return st, true
			}
		}
		if flags&unix.WNOHANG != 0 || p.door.waiting.Load() && p.door.knocks.Load() > 0 {
			return status{}, true
		}
		pause := unix.NsecToTimespec(int64(nap))
		_ = unix.Nanosleep(&pause, nil) // time.Sleep would take a millisecond
	}
	return status{}, false
}
