package detour

import (
	"slices"

	"github.com/ktext/ktext/target"
)

// Kin hears of processes that come and go. Other processes may be running.
type Kin interface {
	// Forked says that child, which has not run yet, is a copy of parent.
	Forked(parent, child target.Thread)
	// Ended says that a space has gone, by an exit or an exec.
	Ended(s target.Space)
}

// AddKin is called inside Do. k is comparable.
func (e *Engine) AddKin(k Kin) { e.kin = append(e.kin, k) }

// RemoveKin is called inside Do.
func (e *Engine) RemoveKin(k Kin) {
	e.kin = slices.DeleteFunc(slices.Clone(e.kin), func(other Kin) bool { return other == k })
}
