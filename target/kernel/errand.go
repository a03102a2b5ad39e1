package kernel

import (
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/target"
)

// patience is how long the guest may take to offer a task to borrow.
const patience = 30 * time.Second

// errand is work that needs the guest to run, such as a call of its allocator.
// It is a coroutine of the loop that serves traps: it goes on, with the turn
// and the guest held, when a CPU arrives where it waits.
type errand struct {
	k *Kernel
	// err is the first failure, after which calls do nothing.
	err error

	// cpu is where the errand's task is stopped.
	cpu *cpu
	// entry is the task's registers at the start of the function where it was
	// borrowed, and borrowed is set until it has them back.
	entry    arch.Regs
	borrowed bool

	addrs  []uint64
	wanted func(*arch.Regs) bool
	yield  func(struct{}) bool
	next   func() (struct{}, bool)
	stop   func()
	// then gets the errand's result, outside the coroutine.
	then func(error)
}

// startErrand runs work up to its first wait.
func (k *Kernel) startErrand(work func(*errand) error, then func(error)) *errand {
	e := &errand{k: k, then: then}
	e.next, e.stop = iter.Pull(func(yield func(struct{}) bool) {
		e.yield = yield
		e.fail(work(e))
		e.handBack()
	})
	k.errands = append(k.errands, e)
	e.advance()
	return e
}

func (e *errand) fail(err error) {
	if e.err == nil {
		e.err = err
	}
}

func (e *errand) advance() {
	if _, waits := e.next(); !waits {
		e.finish()
	}
}

func (e *errand) finish() {
	e.stop()
	e.k.errands = slices.DeleteFunc(e.k.errands, func(other *errand) bool { return other == e })
	e.then(e.err)
}

// advanceErrand reports whether an errand was waiting for the CPU.
func (k *Kernel) advanceErrand(c *cpu, regs *arch.Regs) bool {
	for _, e := range k.errands {
		if slices.Contains(e.addrs, regs[k.abi.PC]) && e.wanted(regs) {
			e.cpu = c
			e.advance()
			return true
		}
	}
	return false
}

func (k *Kernel) abandonErrands() {
	for len(k.errands) > 0 {
		k.errands[0].fail(target.ErrGone)
		k.errands[0].finish()
	}
}

// until lets the guest run until a wanted CPU is at one of addrs, and returns its registers.
func (e *errand) until(wanted func(*arch.Regs) bool, addrs ...uint64) (regs arch.Regs) {
	e.addrs, e.wanted = nil, wanted
	for _, addr := range addrs {
		if addr != 0 && e.err == nil {
			if e.fail(e.k.link.addBreak(addr)); e.err == nil {
				e.addrs = append(e.addrs, addr)
			}
		}
	}
	if e.err == nil && e.yield(struct{}{}) {
		e.fail(e.cpu.Regs(&regs))
	}
	for _, addr := range e.addrs {
		e.fail(e.k.link.dropBreak(addr))
	}
	return regs
}

// borrow takes the task on a CPU that is entering a function.
func (e *errand) borrow(c *cpu) {
	if e.err == nil {
		e.cpu = c
		e.fail(c.Regs(&e.entry))
		e.borrowed = e.err == nil
	}
}

// handBack restores what is live on entry to a function and not preserved by
// calls. The rest may belong to the CPU, which the task may have changed.
func (e *errand) handBack() {
	if !e.borrowed {
		return
	}
	e.borrowed = false
	abi := e.k.abi
	var regs arch.Regs
	err := e.cpu.Regs(&regs)
	for _, r := range append([]arch.Reg{abi.PC, abi.SP, abi.Link, abi.TOC, abi.Callee}, abi.Args...) {
		if r != arch.NoReg {
			regs[r] = e.entry[r]
		}
	}
	if err == nil {
		err = e.cpu.SetRegs(&regs)
	}
	e.fail(err)
}

// frame is the stack pointer of the borrowed task when a call has returned.
// There is room above it for what a callee stores in its caller's frame.
func (e *errand) frame() uint64 { return (e.entry[e.k.abi.SP] - 256) &^ 15 }

// onStack reports whether registers are the borrowed task's, within a call.
func (e *errand) onStack(regs *arch.Regs) bool { return e.frame()-regs[e.k.abi.SP] < 2048 }

// enter sends the borrowed task into code that returns to where it was borrowed.
func (e *errand) enter(code uint64, args ...uint64) {
	if e.err != nil {
		return
	}
	abi := e.k.abi
	var regs arch.Regs
	e.fail(e.cpu.Regs(&regs))
	for i, arg := range args {
		regs[abi.Args[i]] = arg
	}
	// On top of the stack goes a link to the frame before, or the return address.
	sp, top := e.frame(), e.entry[abi.SP]
	if abi.Link == arch.NoReg {
		sp, top = sp-8, e.entry[abi.PC]
	} else {
		regs[abi.Link] = e.entry[abi.PC]
	}
	if abi.Callee != arch.NoReg {
		regs[abi.Callee] = code
	}
	regs[abi.PC], regs[abi.SP] = code, sp
	var word [8]byte
	e.k.prober.Info().ByteOrder.PutUint64(word[:], top)
	if e.fail(e.k.space.Write(sp, word[:])); e.err == nil {
		e.fail(e.cpu.SetRegs(&regs))
	}
}

// result waits for the call to return, or to reach the address early.
func (e *errand) result(early uint64) (regs arch.Regs, returned bool) {
	abi := e.k.abi
	back := func(regs *arch.Regs) bool { return regs[abi.PC] == e.entry[abi.PC] && regs[abi.SP] == e.frame() }
	regs = e.until(func(regs *arch.Regs) bool {
		return back(regs) || regs[abi.PC] == early && e.onStack(regs)
	}, e.entry[abi.PC], early)
	return regs, e.err != nil || back(&regs)
}

// function returns the first of the named functions that the kernel has.
func (e *errand) function(names ...string) uint64 {
	addr := e.k.symbol(names...)
	if addr == 0 {
		e.fail(e.k.lacks("function " + names[0]))
	}
	return addr
}

// call runs a function of the kernel in the borrowed task.
func (e *errand) call(fn uint64, args ...uint64) uint64 {
	e.enter(fn, args...)
	regs, _ := e.result(0)
	return regs[e.k.abi.Result]
}

// inWorker does work in a task that may sleep and holds no lock. An idle guest
// has no such task running, but does take interrupts. So the end of one is
// borrowed to queue a work item, and then the worker that comes to run it. The
// item's function merely frees the item, which is harmless should we die.
func (k *Kernel) inWorker(work func(*errand) error) error {
	done := make(chan error, 1)
	var e *errand
	err := k.locked(func() error {
		e = k.startErrand(func(e *errand) error {
			alloc, queue, free := e.function("__kmalloc", "__kmalloc_noprof"), e.function("execute_in_process_context"), e.function("kfree_sensitive")
			e.function("irq_exit")
			e.until(func(*arch.Regs) bool { return true }, k.entry("irq_exit"), k.entry("irq_exit_rcu"))
			e.borrow(e.cpu)
			const itemSize, neverWait = 256, 0
			item := e.call(alloc, itemSize, neverWait)
			if item == 0 {
				return errOutOfMemory
			}
			e.call(queue, free, item)
			e.handBack()
			e.until(func(regs *arch.Regs) bool { return regs[k.abi.Args[0]] == item }, k.entry("kfree_sensitive"))
			if e.borrow(e.cpu); e.err != nil {
				return e.err
			}
			return work(e)
		}, func(err error) { done <- err })
		return nil
	})
	for tick := time.Tick(patience); err == nil; {
		select {
		case err := <-done:
			return err
		case <-tick:
			// A task that is in one of our calls cannot be left there.
			err = k.locked(func() error {
				if !e.borrowed && slices.Contains(k.errands, e) {
					e.fail(fmt.Errorf("the guest did not take an interrupt and run a worker within %v: has it booted, or hung?", patience))
					e.finish()
				}
				return nil
			})
		}
	}
	return err
}

var errOutOfMemory = errors.New("the guest has no memory to lend")
