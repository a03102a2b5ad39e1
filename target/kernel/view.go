package kernel

import (
	"errors"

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
	var probe [1]byte
	for _, c := range l.cpus {
		if l.enterView(c) == nil && l.client.Read(l.k.vmlinux.bounds.Start+l.k.slide, probe[:]) == nil {
			return true
		}
	}
	return false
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
