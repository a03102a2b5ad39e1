package kernel

import (
	"errors"
	"fmt"
	"time"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/internal/rsp"
	"github.com/ktext/ktext/target"
)

// cpu is a [target.Thread].
type cpu struct {
	link   *link
	index  int
	thread rsp.Thread
	regs   arch.Regs
	cached bool
}

func (c *cpu) Space() target.Space { return c.link.k.space }
func (c *cpu) ID() int             { return c.index }
func (c *cpu) OwnID() int          { return c.index }

// Pointer returns the task_struct of the running task.
func (c *cpu) Pointer() (uint64, error) {
	k := c.link.k
	var base uint64
	// A CPU that runs a program keeps the kernel's pointer elsewhere, or nowhere.
	for _, name := range k.machine.taskRegs {
		var err error
		if base, err = c.named(name); err != nil {
			return 0, err
		} else if isKernel(base) {
			break
		}
	}
	if !isKernel(base) {
		return 0, fmt.Errorf("CPU %d is not in the kernel", c.index)
	}
	if k.machine.current == nil {
		return base, nil
	}
	r := k.reader()
	return r.word(base + uint64(k.layout.Current)), r.err
}

// named returns a register by the stub's name for it.
func (c *cpu) named(name string) (value uint64, err error) {
	err = c.link.use(func() error {
		value, err = c.link.regs.Get(c.thread, name)
		return err
	})
	return value, err
}

func (c *cpu) load() error {
	if c.cached {
		return nil
	}
	err := c.link.regs.Read(c.thread, &c.regs)
	c.cached = err == nil
	return err
}

func (c *cpu) Regs(r *arch.Regs) error {
	return c.link.use(func() error {
		err := c.load()
		*r = c.regs
		return err
	})
}

func (c *cpu) SetRegs(r *arch.Regs) error {
	l := c.link
	return l.use(func() error {
		if err := c.load(); err != nil {
			return err
		}
		want := *r
		l.k.abi.Moved(&want, c.regs[l.k.abi.PC])
		// The flags may share a register with the mode.
		raised := l.view.raised
		if err := errors.Join(l.leaveView(), l.regs.Write(c.thread, &c.regs, &want)); err != nil {
			c.cached = false
			return err
		}
		if c.regs = want; raised {
			return l.enterView(l.view.cpu)
		}
		return nil
	})
}

// arg returns an argument of the function that the CPU is entering.
func (c *cpu) arg(i int) (uint64, error) {
	var regs arch.Regs
	err := c.Regs(&regs)
	return regs[c.link.k.abi.Args[i]], err
}

// maxSteps bounds the steps of one instruction. A stub may report a step before
// it is made, when a stop that was due anyway comes first.
const maxSteps = 4

const stepTime = 2 * time.Second

// Step runs one instruction, with interrupts and the other CPUs held back. If
// it faults, the CPU is at the start of the kernel's handler.
func (c *cpu) Step() (bool, error) {
	l, abi := c.link, c.link.k.abi
	err := l.use(func() error {
		if err := c.load(); err != nil {
			return err
		}
		pc := c.regs[abi.PC]
		if l.breaks[pc] > 0 {
			if err := l.client.ClearBreak(len(abi.Trap), pc); err != nil {
				return err
			}
		}
		for try := 0; try < maxSteps && c.regs[abi.PC] == pc; try++ {
			if err := l.resume(rsp.Action{Thread: c.thread, Step: true}); err != nil {
				return err
			}
			// An instruction that halts the CPU would wait for ever for an interrupt.
			stuck := time.AfterFunc(stepTime, func() { _ = l.client.Interrupt() })
			_, err := l.client.Wait()
			if stuck.Stop(); err != nil {
				return err
			}
			if err := c.load(); err != nil {
				return err
			}
		}
		if err := l.enterView(c); err != nil || l.breaks[pc] == 0 {
			return err
		}
		return l.client.SetBreak(len(abi.Trap), pc)
	})
	return err == nil, err
}

// isKernel reports whether an address is in the upper half.
func isKernel(addr uint64) bool { return int64(addr) < 0 }
