package agent

import (
	"slices"

	"github.com/ktext/ktext/internal/procfs"
)

// An emulator does not report its threads. Each is admitted when it first asks,
// and no block can be added then, so those of the dead have to be found.
const (
	strangerBlocks = 512
	sweepEvery     = 64 // admissions
	// maxStrangers is against a target that makes IDs up.
	maxStrangers = 1 << 16
)

func (a *shared) admitStranger(m *member, id uint64) {
	if m.admitted++; m.admitted%sweepEvery == 0 {
		a.sweep(m)
	}
	if len(m.threads) < maxStrangers {
		a.admit(m, int(uint32(id)), id)
	}
}

// sweep frees the blocks of threads that have ended. A new thread with the same
// thread pointer may be using one, so it is first only kept from being found.
func (a *shared) sweep(m *member) {
	// Only an emulator on this machine shares memory, and its threads are the program's.
	alive := procfs.Tasks(m.space.PID())
	slices.Sort(alive)
	for _, t := range m.threads {
		switch _, found := slices.BinarySearch(alive, t.TID); {
		case !found && t.ended:
			a.release(m, t)
		case !found:
			t.ended = true
			t.setTwin(1)
		case t.ended: // a listing may miss a thread while others end
			t.ended = false
			t.setTwin(0)
		}
	}
}
