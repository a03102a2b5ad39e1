package agent

import "github.com/ktext/ktext/arch"

// Each CPU of a kernel has a block. A routine runs with interrupts masked, so
// only a non-maskable one can find the block in use.
const (
	cpuHead = 0 // the bytes of events written
	cpuLost = 8
	// cpuTail is the bytes that the tracer has read.
	cpuTail = 16
	// cpuGaveUp is 1 + the tail at which a wait was last in vain. Until the tail
	// moves nobody waits again, so a dead tracer costs one wait.
	cpuGaveUp = 24
	cpuBusy   = 32
	cpuTask   = 40 // the TID of the last event
	cpuRing   = 64

	cpuCounters = cpuRing + ringSize + ringSlack
	cpuShift    = 22
)

const (
	// taskSwitch, where an event has its argument, marks an entry that says whose
	// the next events are. It has the task_struct in place of the time, the PID in
	// place of the stack pointer, and the TID below the mark.
	taskSwitch = 1 << 31
	// guestSpins bounds the wait for room: about half a second under emulation.
	guestSpins = 1 << 27
)

// Compile implements [Agent].
func (a *guest) Compile(at uint64, job Job, env arch.Env) (r Routine, err error) {
	const block, task = t1, t3
	b := builder{emitter: a.Emitter}
	out, stranger := b.label(), b.label()
	if a.layout.Gate != 0 {
		b.add(arch.Op{Code: arch.OpThread, A: t0, Imm: a.layout.Gate})
		b.add(arch.Op{Code: arch.OpAnd, A: t0, B: t0, Imm: int64(a.layout.GateMask)})
		b.ifZero(t0, out)
	}
	b.require(job.If, out)

	current := task
	if job.Kind == Count {
		current = t0 // fewer registers to save
	}
	b.add(arch.Op{Code: arch.OpThread, A: current, Imm: a.layout.Current})
	b.access(arch.OpLoad, 4, block, current, a.layout.CPU)
	b.constant(t0, uint64(len(a.cpus)-1))
	b.branch(arch.OpIfBelow, t0, block, stranger)
	b.imm(arch.OpShiftLeft, block, block, cpuShift)
	b.constant(t0, a.region.Start)
	b.sum(block, block, t0)
	if job.Kind == Count {
		b.op(arch.OpArg, t0)
		b.index(block, block, t0)
		b.increment(block, cpuCounters, t0)
		b.place(out)
		b.op(arch.OpReturn, 0)
	} else {
		a.record(&b, job, block, task, out)
		a.recording.Store(true)
	}

	// A CPU that was plugged in after we came has no block.
	b.place(stranger)
	b.constant(block, a.region.Start)
	b.increment(block, cpuLost, t0)
	b.jump(out)
	err = b.appendTo(&r, at, env)
	return r, err
}

func (a *guest) record(b *builder, job Job, block, task arch.Temp, out label) {
	const head, slot = t0, t2
	free, full, lost, idle, same := b.label(), b.label(), b.label(), b.label(), b.label()
	b.load(t0, block, cpuBusy)
	b.ifZero(t0, free)
	b.increment(block, cpuLost, t0)
	b.jump(out)
	b.place(free)
	b.store(block, block, cpuBusy)

	// ifFull leaves the head in its temporary. The tracer only reads while every
	// CPU stands still, so no order of accesses matters but the program's.
	ifFull := func(to label) {
		b.load(head, block, cpuHead)
		b.load(t2, block, cpuTail)
		b.imm(arch.OpAddImm, t2, t2, ringSize-2*ringSlack)
		b.branch(arch.OpIfBelow, t2, head, to)
	}
	findSlot := func() {
		b.imm(arch.OpAnd, slot, head, ringSize-1)
		b.sum(slot, slot, block)
	}
	ifFull(full)
	room := b.here()
	b.access(arch.OpLoad, 4, t4, task, a.layout.TID)
	b.load(t2, block, cpuTask)
	b.branch(arch.OpIfEqual, t2, t4, same)
	b.store(t4, block, cpuTask)
	findSlot()
	b.store(task, slot, cpuRing)
	b.access(arch.OpLoad, 4, task, task, a.layout.PID)
	b.imm(arch.OpShiftLeft, task, task, 32)
	b.sum(task, task, t4)
	b.constant(t4, taskSwitch)
	b.sum(task, task, t4)
	b.store(task, slot, cpuRing+8)
	b.imm(arch.OpAddImm, head, head, eventSize)
	b.place(same)
	findSlot()
	b.op(arch.OpClock, t4)
	b.event(job, slot, cpuRing, t4, false) // its stacks are small, and close together
	b.imm(arch.OpAddImm, head, head, job.size())
	b.store(head, block, cpuHead)
	b.place(idle)
	b.constant(t0, 0)
	b.store(t0, block, cpuBusy)
	b.place(out)
	b.op(arch.OpReturn, 0)

	b.place(full)
	b.load(t2, block, cpuGaveUp)
	b.load(t4, block, cpuTail)
	b.imm(arch.OpAddImm, t4, t4, 1)
	b.branch(arch.OpIfEqual, t2, t4, lost)
	b.constant(t4, guestSpins)
	spin, still := b.here(), b.label()
	ifFull(still)
	b.jump(room)
	b.place(still)
	b.imm(arch.OpAddImm, t4, t4, -1)
	b.constant(t2, 0)
	b.branch(arch.OpIfNotEqual, t4, t2, spin)
	b.load(t4, block, cpuTail)
	b.imm(arch.OpAddImm, t4, t4, 1)
	b.store(t4, block, cpuGaveUp)
	b.place(lost)
	b.increment(block, cpuLost, t0)
	b.jump(idle)
}
