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
	// quarantine is for how many sweeps a block waits, if others are free.
	quarantine = 4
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
	wait := quarantine
	if len(m.threads) >= strangerBlocks-sweepEvery {
		wait = 1
	}
	for _, t := range m.threads {
		switch _, found := slices.BinarySearch(alive, t.TID); {
		case !found && t.missing >= wait && (t.block == nil || t.block.mailbox(0).load(mailInUse) == 0):
			a.release(m, t)
		case !found:
			t.missing++
			t.setTwin(1)
		case t.missing > 0: // a listing may miss a thread while others end
			t.missing = 0
			t.setTwin(0)
		}
	}
}
