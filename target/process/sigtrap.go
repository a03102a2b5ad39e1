//go:build linux && (amd64 || arm64 || ppc64le)

package process

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/ktext/ktext/internal/procfs"
	"github.com/ktext/ktext/target"
)

// When a thread meets a trap while it blocks or ignores SIGTRAP, Linux unblocks
// the signal and resets its action, and keeps no record of either. So while a
// space has traps we keep our own: its threads stop at each system call and at
// the start of each signal handler, where alone the two can change.

// sigaction is the kernel's struct of that name.
type sigaction struct{ handler, flags, restorer, mask uint64 }

const (
	sigDefault, sigIgnore = 0, 1
	saResetHand           = 1 << 31
	trapBit               = 1 << (unix.SIGTRAP - 1)
)

// trapAction is the action that a process has chosen for SIGTRAP.
type trapAction struct {
	sigaction
	reset bool // the kernel has the default in its place
}

// sigtrap is what one thread would know of SIGTRAP if it were not traced.
type sigtrap struct {
	action  *trapAction // nil unless the thread is watched
	blocked bool
	stale   bool // blocked is to be read at the next stop
	// swallowed is set if a pending SIGTRAP was taken to report a trap.
	swallowed bool
	// change is the rt_sigaction for SIGTRAP that the thread is making.
	change *actionChange
}

type actionChange struct {
	to  *sigaction // nil if it only asks
	old uint64     // where it wants the former action
}

var _ target.TrapWatcher = (*space)(nil)

func (s *space) WatchTraps(on bool) error {
	if on && !s.hasTraps {
		s.p.mendActions()
		actions := map[int]*trapAction{}
		for _, t := range s.threads {
			if actions[t.tgid] == nil {
				actions[t.tgid] = new(trapAction)
				if err := s.readAction(t.tgid, actions[t.tgid]); err != nil {
					return fmt.Errorf("learn what the program does with SIGTRAP: %w", err)
				}
			}
			t.sigtrap.action = actions[t.tgid]
			t.readBlocked()
		}
	}
	s.hasTraps = on
	return nil
}

func (s *space) readAction(pid int, a *trapAction) (err error) {
	status := procfs.ReadStatus(pid)
	if (status.Signals("SigCgt")|status.Signals("SigIgn"))&trapBit != 0 {
		a.sigaction, err = s.swapAction(pid, nil)
	}
	return err
}

// swapAction has a process call rt_sigaction for SIGTRAP.
func (s *space) swapAction(pid int, to *sigaction) (old sigaction, err error) {
	t, err := s.borrowOf(func(t *thread) bool { return t.tgid == pid })
	if err != nil {
		return old, err
	}
	insn, err := s.findSyscall()
	if err = cmp.Or(err, t.fetch()); err != nil {
		return old, err
	}
	saved := make([]byte, unsafe.Sizeof(old))
	at, from := (*t.reg(s.p.abi.SP)-uint64(s.p.abi.RedZone+len(saved)))&^7, uint64(0)
	if err = s.Read(at, saved); err != nil {
		return old, err
	}
	if to != nil {
		from, err = at, s.Write(at, to.bytes())
	}
	if err == nil {
		_, err = t.syscall(insn, unix.SYS_RT_SIGACTION, uint64(unix.SIGTRAP), from, at, 8)
	}
	return old, errors.Join(err, s.Read(at, old.bytes()), s.Write(at, saved))
}

func (a *sigaction) bytes() []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(a)), unsafe.Sizeof(*a))
}

func (t *thread) readBlocked() {
	mask, _ := t.mask() // fails only if it has died
	t.sigtrap.blocked, t.sigtrap.stale = mask&trapBit != 0, false
}

// passOnSigtrap watches a child of t, which was made with the given flags.
func (t *thread) passOnSigtrap(child *thread, flags uint64) {
	action := t.sigtrap.action
	if action == nil {
		return
	}
	child.sigtrap = sigtrap{action: action, stale: true}
	if flags&unix.CLONE_SIGHAND == 0 {
		own := *action
		if flags&unix.CLONE_CLEAR_SIGHAND != 0 && own.handler != sigIgnore {
			own = trapAction{}
		}
		if child.sigtrap.action = &own; len(t.space.threads) > 1 {
			child.noteReset() // another thread may have met a trap just then
		}
	}
}

// syscallInfo is the start of struct ptrace_syscall_info.
type syscallInfo struct {
	op     uint8
	_      [2]uint64
	number uint64 // at an exit, the result
	args   [3]uint64
}

// passSyscall lets a watched thread go on from the entry or exit of a call. To
// the rest of the tracer it has been running all along.
func (t *thread) passSyscall() {
	var info syscallInfo
	_ = ptraceAt(unix.PTRACE_GET_SYSCALL_INFO, t.tid, unsafe.Sizeof(info), &info) // fails only if it has died
	switch st := &t.sigtrap; {
	case info.op == unix.PTRACE_SYSCALL_INFO_EXIT:
		if st.change != nil && info.number == 0 {
			t.changeAction(st.change)
		}
		if st.change = nil; st.stale {
			t.readBlocked()
		}
	case info.number == unix.SYS_RT_SIGPROCMASK, info.number == unix.SYS_RT_SIGRETURN, info.number == swapContext:
		st.stale = true
	case info.number == unix.SYS_RT_SIGACTION && uint32(info.args[0]) == uint32(unix.SIGTRAP):
		st.change = &actionChange{old: info.args[2]}
		if to := new(sigaction); info.args[1] != 0 && t.space.Read(info.args[1], to.bytes()) == nil {
			st.change.to = to
		}
	}
	if t.interrupted {
		t.interrupt() // any stop uses an interrupt up
	}
	t.p.eager = true
	t.proceed(unix.PTRACE_SYSCALL)
}

func (t *thread) changeAction(c *actionChange) {
	action := t.sigtrap.action
	if c.old != 0 && action.handler != sigDefault {
		// Another thread's trap may have reset what the kernel has just told it.
		_ = t.space.Write(c.old, binary.NativeEndian.AppendUint64(nil, action.handler)) // fails only if it has died
	}
	if c.to != nil {
		action.sigaction = *c.to
	}
}

// unblocked returns the mask of a thread that should block SIGTRAP, if a trap
// has made it stop doing so.
func (t *thread) unblocked() (mask uint64, ok bool) {
	if !t.sigtrap.blocked || t.lent {
		return 0, false
	}
	mask, err := t.mask()
	return mask, err == nil && mask&trapBit == 0
}

// reviewSigtrap is called at each stop of a watched thread. It blocks SIGTRAP
// again at once, and leaves the action to mendActions.
func (t *thread) reviewSigtrap() {
	if t.sigtrap.stale {
		t.readBlocked()
	}
	if t.signal != unix.SIGTRAP {
		return
	}
	if mask, ok := t.unblocked(); ok {
		_ = t.setMask(mask | trapBit) // fails only if it has died
		if t.noteReset(); !t.info.isFault() {
			t.sigtrap.swallowed, t.info.code = true, trapCode
		}
	} else if t.sigtrap.action.handler == sigIgnore && t.info.isFault() || t.lent && !t.info.isFault() {
		// A thread that is lent will have the program's SIGTRAP blocked as it steps.
		t.noteReset()
	}
}

func (t *thread) noteReset() {
	if action := t.sigtrap.action; action.handler != sigDefault {
		action.reset, t.p.unmended = true, true
	}
}

// keepTrap leaves a trap of the program's own as fatal as it would be untraced.
func (t *thread) keepTrap() {
	if st := &t.sigtrap; st.action != nil && (st.blocked || st.action.handler == sigIgnore) {
		mask, _ := t.mask() // both fail only if it has died
		_ = t.setMask(mask &^ trapBit)
		st.blocked, st.action.handler, st.action.reset = false, sigDefault, false
	}
}

// mendActions gives back the actions that traps have reset. It stops every
// thread first: to ignore SIGTRAP discards the traps that are yet to be reported.
func (p *tracer) mendActions() {
	if !p.unmended {
		return
	}
	p.halt()
	p.unmended = false
	for _, t := range p.threads {
		if a := t.sigtrap.action; a != nil && a.reset && !t.gone {
			a.reset = false
			_, _ = t.space.swapAction(t.tgid, &a.sigaction) // fails if it has died, or has confined itself since
		}
	}
}

// resumeWatched is resume for a watched thread.
func (t *thread) resumeWatched() {
	st := &t.sigtrap
	// No other thread may meet a trap until the kernel has read the action.
	own := t.signal == unix.SIGTRAP && st.action.handler != sigDefault
	if own {
		t.p.halt()
		if t.p.mendActions(); t.gone || t.running {
			return
		}
	}
	if t.signal == unix.SIGTRAP && st.action.handler != sigIgnore && st.action.flags&saResetHand != 0 {
		st.action.handler = sigDefault
	}
	if t.signal != 0 {
		st.stale = true
		t.interrupt() // which stops it before a handler's first instruction
	}
	own = own && t.signal != 0
	if t.proceed(unix.PTRACE_SYSCALL); own {
		_ = t.await() // if it has died, that is noted
	}
}

// repayTrap makes a swallowed SIGTRAP pending again.
func (t *thread) repayTrap() {
	if t.sigtrap.swallowed {
		t.sigtrap.swallowed = false
		_ = unix.Tgkill(t.tgid, t.tid, unix.SIGTRAP) // fails only if it has died
	}
}
