package arm64

import (
	"fmt"

	"github.com/ktext/ktext/arch"
)

// Steps implements [arch.Backend]. At most one instruction may change, within
// the few that the Arm ARM allows, and before it a site's ops pointer.
//
// Traps do not help: the rule holds for writing brk too.
func (Backend) Steps(dst []arch.Step, addr uint64, from, to []byte, live arch.Live) ([]arch.Step, error) {
	if len(from) != len(to) {
		return dst, fmt.Errorf("cannot turn %d bytes into %d", len(from), len(to))
	}
	if (addr|uint64(len(to)))%4 != 0 {
		return dst, fmt.Errorf("%d bytes at %#x are %w", len(to), addr, arch.ErrAlign)
	}

	steps, phase, off := dst, uint8(0), 0
	if hasOps(from) && hasOps(to) {
		off = 8
		if le.Uint64(from) != le.Uint64(to) {
			// A tracer may be reading it even while the site is off.
			if addr%8 != 0 || live.AtomicStore < 8 {
				return dst, arch.ErrNeedsStop
			}
			steps = append(steps, arch.Step{Addr: addr, Bytes: [8]byte(to), Len: 8})
			phase++
		}
	}
	for changed := false; off < len(to); off += 4 {
		was, will := le.Uint32(from[off:]), le.Uint32(to[off:])
		if was == will {
			continue
		}
		if changed || live.AtomicStore < 4 || !isSwappable(was) || !isSwappable(will) {
			return dst, arch.ErrNeedsStop
		}
		changed = true
		step := arch.Step{Addr: addr + uint64(off), Len: 4, Phase: phase}
		le.PutUint32(step.Bytes[:], will)
		steps = append(steps, step)
	}
	return steps, nil
}

// hasOps reports whether window is that of a ready site with an ops pointer.
func hasOps(window []byte) bool {
	switch len(window) {
	case patchableOps.Size:
		return le.Uint32(window[8:]) == saveLink
	case patchableOpsBTI.Size:
		return le.Uint64(window[8:]) == saveLink<<32|btiC
	}
	return false
}

// isSwappable reports whether w is b, bl, nop, brk, svc, hvc or smc. Only if
// the old and the new instruction both are does a core run one or the other:
// see "Concurrent modification and execution of instructions" in the Arm ARM.
func isSwappable(w uint32) bool {
	if w == nop || isB(w) || isBL(w) {
		return true
	}
	switch w &^ (0xffff << 5) {
	case 0xd4200000, 0xd4000001, 0xd4000002, 0xd4000003:
		return true
	}
	return false
}
