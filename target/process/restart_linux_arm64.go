package process

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/ktext/ktext/internal/procfs"
)

// Words of struct user_pt_regs.
const (
	rawX0 = 0
	rawX8 = 8
	rawSP = 31
	rawPC = 32
)

// restarter restarts calls by hand. Before a thread stops, arm64's kernel has
// forgotten that it was in a call, and x0 holds the error in place of the first
// argument. So that argument is noted beforehand.
type restarter struct {
	// blocked is the call that the thread was in when it was asked to stop, and
	// sleeps is how often it had then gone to sleep.
	blocked procfs.Call
	sleeps  int
	// rewound is the registers with which a call was last set to restart.
	rewound rawRegs
}

func (t *thread) countSleeps() int { return procfs.ReadStatus(t.tid).Number("voluntary_ctxt_switches") }

// beforeInterrupt notes the call that a running thread is blocked in.
func (t *thread) beforeInterrupt() {
	if call, ok := procfs.ReadCall(t.tid); ok && slices.Contains(unrestarted, call.Number) {
		sleeps := t.countSleeps()
		if again, _ := procfs.ReadCall(t.tid); again == call {
			t.blocked, t.sleeps = call, sleeps
		}
	}
}

// undoInterruption makes an unrestarted call restart, and reports whether it
// changed the fetched registers. If a signal's handler runs first, the call
// still fails, as it would untraced.
func (t *thread) undoInterruption() bool {
	r, call, eintr := &t.raw, t.blocked, uint64(unix.EINTR)
	t.blocked = procfs.Call{}
	failed := t.rewound
	failed[rawX0], failed[rawPC] = -eintr, failed[rawPC]+4
	switch {
	case *r == t.rewound, *r == failed:
	case r[rawX0] == -eintr && r[rawX8] == call.Number && r[rawSP] == call.SP && r[rawPC] == call.PC &&
		slices.Equal(r[1:6], call.Args[1:]) && t.countSleeps() <= t.sleeps+1: // the one more is this stop
		failed, t.rewound = *r, *r
		t.rewound[rawX0], t.rewound[rawPC] = call.Args[0], call.PC-4
	default:
		return false
	}
	if *r = t.rewound; t.signal != 0 && procfs.ReadStatus(t.tid).Signals("SigCgt")&signalBit(t.signal) != 0 {
		*r, t.rewound = failed, rawRegs{}
	}
	return true
}
