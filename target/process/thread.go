//go:build linux && (amd64 || arm64 || ppc64le)

package process

import (
	"bytes"
	"debug/elf"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/internal/procfs"
	"github.com/ktext/ktext/target"
)

// rawRegs is NT_PRSTATUS, whose length is rawWords.
type rawRegs [rawWords]uint64

// thread is a traced thread.
type thread struct {
	p         *tracer
	space     *space
	tid, tgid int
	ownID     int

	running bool // it has been resumed, and has not reported since
	listed  bool // it is in tracer.stopped
	lent    bool // it runs for us, and not for the program
	gone    bool

	interrupted bool // it has been asked to stop, and has not
	sigtrap     sigtrap
	restarter

	// Why it is stopped:
	last    status
	paused  bool        // job control has stopped its process
	signal  unix.Signal // what it gets on resuming, described by info
	info    siginfo
	unheard bool // the observer has yet to hear of signal
	checked bool // takeBackTrap has seen this stop

	vforked, vforker *thread // the child that it waits for, and the reverse

	raw    rawRegs
	cached bool
}

func (p *tracer) newThread(tid, tgid int, s *space) *thread {
	t := &thread{p: p, space: s, tid: tid, tgid: tgid}
	p.threads[tid] = t
	s.add(t)
	return t
}

func (t *thread) Space() target.Space { return t.space }
func (t *thread) ID() int             { return t.tid }

func (t *thread) OwnID() int {
	if t.ownID == 0 {
		if t.ownID = procfs.ReadStatus(t.tid).Number("NSpid"); t.ownID == 0 {
			t.ownID = t.tid
		}
	}
	return t.ownID
}

func (t *thread) Pointer() (uint64, error) {
	if err := t.fetch(); err != nil {
		return 0, err
	}
	return t.pointer()
}

func (t *thread) Regs(r *arch.Regs) error {
	if err := t.fetch(); err != nil {
		return err
	}
	for i := range t.p.abi.Regs {
		if at := t.p.abi.Regs[i].Ptrace; at >= 0 {
			r[i] = t.raw[at]
		}
	}
	return nil
}

func (t *thread) SetRegs(r *arch.Regs) error {
	if err := t.fetch(); err != nil {
		return err
	}
	return t.store(t.merged(r))
}

// merged returns the thread's fetched registers with r in their place.
func (t *thread) merged(r *arch.Regs) rawRegs {
	raw, regs := t.raw, *r
	t.p.abi.Moved(&regs, *t.reg(t.p.abi.PC))
	for i := range t.p.abi.Regs {
		if at := t.p.abi.Regs[i].Ptrace; at >= 0 {
			raw[at] = regs[i]
		}
	}
	return raw
}

// fetch fills t.raw.
func (t *thread) fetch() error {
	if t.gone {
		return target.ErrGone
	}
	if t.cached {
		return nil
	}
	_, err := regset(unix.PTRACE_GETREGSET, t.tid, uintptr(elf.NT_PRSTATUS), t.raw[:])
	t.cached = err == nil
	return err
}

func (t *thread) store(raw rawRegs) error {
	if t.gone {
		return target.ErrGone
	}
	t.raw = raw
	_, err := regset(unix.PTRACE_SETREGSET, t.tid, uintptr(elf.NT_PRSTATUS), t.raw[:])
	t.cached = err == nil
	return err
}

// reg returns a fetched register.
func (t *thread) reg(r arch.Reg) *uint64 { return &t.raw[t.p.abi.Regs[r].Ptrace] }

func (t *thread) setRunning(running bool) {
	switch {
	case running && !t.running:
		t.p.running++
	case !running && t.running:
		t.p.running--
	}
	t.running = running
}

func (t *thread) list() {
	if !t.listed {
		t.listed = true
		t.p.stopped = append(t.p.stopped, t)
	}
}

// noteStop records why t has stopped.
func (t *thread) noteStop(st status) {
	t.setRunning(false)
	t.list()
	t.last, t.checked, t.interrupted = st, false, false
	if t.sigtrap.action != nil {
		defer t.reviewSigtrap()
	}
	switch {
	case st.event == unix.PTRACE_EVENT_STOP:
		t.paused = st.signal != unix.SIGTRAP
	case st.event == 0 && st.signal != syscallStop:
		t.signal = st.signal
		t.unheard = ptraceAt(unix.PTRACE_GETSIGINFO, t.tid, 0, &t.info) == nil
	default:
		return
	}
	if !t.lent && t.fetch() == nil && t.undoInterruption() {
		_ = t.store(t.raw) // fails only if it has died
	}
}

// interrupt asks t to stop. If it has died, collect hears of that.
func (t *thread) interrupt() (alive bool) {
	if t.running {
		t.beforeInterrupt()
	}
	t.interrupted = true
	return ptrace(unix.PTRACE_INTERRUPT, t.tid, 0, 0) == nil
}

// proceed makes a request that lets t run, with the signal that it is to get.
// If t has been killed, collect hears of that.
func (t *thread) proceed(request int) {
	t.unpeek()
	_ = ptrace(request, t.tid, 0, uintptr(t.signal))
	t.signal, t.unheard, t.cached = 0, false, false
	t.setRunning(true)
}

// resume gives the thread back to the program.
func (t *thread) resume() {
	if t.repayTrap(); !t.space.hasTraps {
		t.sigtrap = sigtrap{}
	}
	switch {
	case !t.paused && t.sigtrap.action != nil:
		t.resumeWatched()
	case !t.paused:
		t.proceed(unix.PTRACE_CONT)
	case t.last.event == unix.PTRACE_EVENT_STOP:
		t.proceed(unix.PTRACE_LISTEN)
	default:
		// Only the report of an interrupt says whether it is still paused.
		t.sigtrap.stale = true
		t.interrupt()
		t.proceed(unix.PTRACE_CONT)
	}
}

// detach lets go of a stopped thread. One that has been killed stays until it
// has reported that.
func (t *thread) detach() {
	t.unpeek()
	t.repayTrap()
	if ptrace(unix.PTRACE_DETACH, t.tid, 0, uintptr(t.signal)) == nil {
		t.p.forget(t)
	}
}

// trapAddress returns where the trap stands that stopped t, if one did.
func (t *thread) trapAddress() (uint64, bool) {
	if t.signal != unix.SIGTRAP || t.info.code != trapCode || t.fetch() != nil {
		return 0, false
	}
	addr := *t.reg(t.p.abi.PC)
	if t.p.abi.TrapAdvances {
		addr -= uint64(len(t.p.abi.Trap))
	}
	return addr, true
}

// deliver tells the observer of t's signal, which it may claim as its trap.
func (t *thread) deliver() {
	t.unheard = false
	if addr, ok := t.trapAddress(); ok {
		// The observer may lend the thread out, and must not be told again.
		info := t.info
		t.signal = 0
		if t.p.observer.Trap(t, addr) || t.gone {
			t.p.eager = true
			return
		}
		t.signal, t.info = unix.SIGTRAP, info
	}
	if t.signal == unix.SIGTRAP && t.info.isFault() {
		t.keepTrap()
	}
	t.p.observer.Signal(t, t.info.isFault())
}

// takeBackTrap makes sure that t is not between meeting a trap and the
// observer's hearing of it, since the trap may be about to go. It puts such a
// thread back on the trap. It reports whether t is running again to that end.
func (t *thread) takeBackTrap() bool {
	if t.gone || t.running || t.checked {
		return false
	}
	t.checked = true
	if t.last.event == unix.PTRACE_EVENT_STOP && t.faultPending() {
		t.proceed(unix.PTRACE_CONT)
		return true
	}
	if addr, ok := t.trapAddress(); ok && t.unheard {
		trap := t.p.abi.Trap
		found := make([]byte, len(trap))
		if t.space.Read(addr, found) == nil && bytes.Equal(found, trap) {
			*t.reg(t.p.abi.PC) = addr
			_ = t.store(t.raw) // fails only if it has died
			t.signal, t.unheard = 0, false
		}
	}
	return false
}

// faultPending reports whether an interrupt overtook a signal that t raised.
func (t *thread) faultPending() bool {
	if _, ok := t.unblocked(); ok {
		return true
	}
	var queue [8]siginfo
	for from := uint64(0); ; from += uint64(len(queue)) {
		n := peekSignals(t.tid, from, queue[:])
		if i := slices.IndexFunc(queue[:n], func(i siginfo) bool { return i.isFault() }); i >= 0 {
			// A true fault is never blocked; one that the program sent may be.
			mask, err := t.mask()
			if err == nil && mask&signalBit(unix.Signal(queue[i].signo)) == 0 {
				return true
			}
		}
		if n < len(queue) {
			return false
		}
	}
}

func (t *thread) mask() (mask uint64, err error) {
	err = ptraceAt(unix.PTRACE_GETSIGMASK, t.tid, 8, &mask)
	return mask, err
}

func (t *thread) setMask(mask uint64) error { return ptraceAt(unix.PTRACE_SETSIGMASK, t.tid, 8, &mask) }
