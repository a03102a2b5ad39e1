package kernel

import (
	"bytes"
	"errors"
	"time"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/internal/rsp"
)

// view is the CPU through which memory is seen. A stub translates addresses as
// that CPU would at the moment, so one that runs a program is given the
// kernel's privilege for as long as the guest is stopped.
type view struct {
	cpu *cpu
	// raised is set while its mode register differs from mode, the true value.
	raised bool
	mode   uint64
}

// arrive finds a view after a stop, by preference through the CPU that trapped,
// which also sees the memory of its task.
func (l *link) arrive(stop rsp.Stop) bool {
	if c := l.trapper(stop); c != nil {
		// Even if it fails, the trap is served before the guest runs again.
		_ = l.enterView(c)
		return true
	}
	// With page-table isolation a program's CPU may see the kernel's text but not
	// its data, and one that was never started sees something else.
	mark := l.k.mark
	probes := []arch.Code{{Addr: mark.Addr, Bytes: make([]byte, len(mark.Bytes))}, {Addr: l.k.anyData, Bytes: make([]byte, 1)}}
	for _, c := range l.cpus {
		if l.enterView(c) == nil && l.client.ReadRuns(probes) == nil && bytes.Equal(probes[0].Bytes, mark.Bytes) {
			return true
		}
	}
	return false
}

// maxNudges bounds the wait for a CPU to enter the kernel, at some seconds.
const maxNudges = 20000

// settle lets the guest run on from a stop until there is a view.
func (l *link) settle(stop rsp.Stop) (_ rsp.Stop, err error) {
	for try := 0; err == nil && stop.Kind == rsp.Stopped && !l.arrive(stop); try++ {
		if try == maxNudges {
			return stop, errors.New("the guest no longer runs this kernel: was it reset?")
		}
		stop, err = l.nudge()
	}
	return stop, err
}

// nudge lets the guest run for a moment.
func (l *link) nudge() (rsp.Stop, error) {
	if err := l.resume(); err != nil {
		return rsp.Stop{}, err
	}
	time.Sleep(100 * time.Microsecond)
	_ = l.client.Interrupt() // Wait sees the same failure.
	return l.client.Wait()
}

func (l *link) enterView(c *cpu) error {
	if err := errors.Join(l.leaveView(), l.client.Select(c.thread)); err != nil {
		return err
	}
	l.view.cpu = c
	m := l.k.machine
	if m.mode == "" {
		return nil
	}
	mode, err := l.regs.Get(c.thread, m.mode)
	if err != nil || m.privileged(mode) == mode {
		return err
	}
	// Callers see the registers as they were.
	if err := c.load(); err != nil {
		return err
	}
	l.view.raised, l.view.mode = true, mode
	return l.regs.Set(c.thread, m.mode, m.privileged(mode))
}

func (l *link) leaveView() error {
	if !l.view.raised {
		return nil
	}
	l.view.raised = false
	return l.regs.Set(l.view.cpu.thread, l.k.machine.mode, l.view.mode)
}

// withMemory calls f, which may read and write memory, whether or not the guest runs.
func (l *link) withMemory(f func() error) error {
	if err := l.hold(); err != nil {
		return err
	}
	defer l.release()
	return l.use(func() error {
		if err := l.client.Select(l.view.cpu.thread); err != nil {
			return err
		}
		return f()
	})
}
