package agent

import "github.com/ktext/ktext/arch"

// Compile returns a chain of programs. The entry serves a thread that has been
// here before and need not wait, with few registers and no system call. Each
// passes on to the next what it cannot do.
func (a *shared) Compile(at uint64, job Job, env arch.Env) (r Routine, err error) {
	add := func(write func(b *sharedBuilder)) {
		if err == nil {
			b := sharedBuilder{builder{emitter: a.Emitter}, a}
			write(&b)
			err = b.appendTo(&r, at, env)
		}
	}
	add(func(b *sharedBuilder) { b.slowPath(job) })
	if job.Kind != Count {
		add(func(b *sharedBuilder) { b.quickPath(job, job.If, b.byThread, r.Entry) })
		return r, err
	}
	// Reading the thread pointer can wait for all that went before. A count is
	// short enough for that to treble its cost, unless the lookup can start from
	// the stack pointer, and the thread pointer only confirms it.
	add(func(b *sharedBuilder) { b.quickPath(job, nil, b.byThreadTeachingStack, r.Entry) })
	add(func(b *sharedBuilder) { b.quickPath(job, job.If, b.byStack, r.Entry) })
	return r, err
}

type sharedBuilder struct {
	builder
	agent *shared
}

// lookup puts the thread's block in t1, or goes to miss.
type lookup func(miss label)

func (b *sharedBuilder) quickPath(job Job, tests []Test, find lookup, next uint64) {
	out, miss := b.label(), b.label()
	b.require(tests, out)
	find(miss)
	b.work(job, t1, miss, out)
	b.place(out)
	b.op(arch.OpReturn, 0)
	b.place(miss)
	b.add(arch.Op{Code: arch.OpChain, Imm: int64(next)})
}

func (b *sharedBuilder) byThread(miss label) {
	b.op(arch.OpThread, t0)
	b.cacheSlot(t1, privateByThread, t0, t2)
	b.load(t1, t1, 0)
	b.ifZero(t1, miss)
	b.confirm(miss)
}

func (b *sharedBuilder) byStack(miss label) {
	b.stackSlot(t1, t2)
	b.load(t1, t1, 0)
	b.ifZero(t1, miss)
	b.op(arch.OpThread, t0)
	b.confirm(miss)
}

// byThreadTeachingStack also fills the entry that byStack missed, unless that
// is another living thread's: they would take it from each other at every hit.
func (b *sharedBuilder) byThreadTeachingStack(miss label) {
	teach, done := b.label(), b.label()
	b.byThread(miss)
	b.stackSlot(t3, t2)
	b.load(t2, t3, 0)
	b.ifZero(t2, teach)
	b.load(t2, t2, blockKey)
	b.constant(t0, noKey)
	b.branch(arch.OpIfNotEqual, t2, t0, done)
	b.place(teach)
	b.store(t1, t3, 0)
	b.place(done)
}

// confirm goes to miss unless the block in t1 is for the thread pointer in t0.
func (b *sharedBuilder) confirm(miss label) {
	b.load(t2, t1, blockKey)
	b.branch(arch.OpIfNotEqual, t2, t0, miss)
}

func (b *sharedBuilder) stackSlot(t, scratch arch.Temp) {
	b.value(t, Value{Reg: b.emitter.ABI().SP})
	b.cacheSlot(t, privateByStack, t, scratch)
}

func (b *sharedBuilder) slowPath(job Job) {
	const block = t5
	out, full := b.label(), b.label()
	b.findBlock(block, out)
	again := b.here()
	b.work(job, block, full, out)
	b.place(out)
	b.op(arch.OpReturn, 0)
	b.place(full)
	b.ifTracerGone(out)
	b.constant(t0, 1)
	b.access(arch.OpStore, 4, t0, block, blockAsleep)
	b.wakeTracer()
	b.imm(arch.OpAddImm, t0, block, blockAsleep)
	b.futex(futexWait, 1, headerPatience)
	b.jump(again)
}

// cacheSlot puts in t the address of a cache's entry for a key.
func (b *sharedBuilder) cacheSlot(t arch.Temp, cache uint64, key, scratch arch.Temp) {
	b.add(arch.Op{Code: arch.OpHash, A: t, B: key})
	b.constant(scratch, b.agent.private.Start+cache)
	b.index(t, scratch, t)
}

// findBlock finds the thread's block by its ID, and caches it if it may.
func (b *sharedBuilder) findBlock(block arch.Temp, out label) {
	const id = t4
	header := b.agent.headerRegion.Start
	ask, none, cache, found := b.label(), b.label(), b.label(), b.label()
	b.ifTracerGone(out)
	b.constant(id, b.agent.private.Start)
	b.load(id, id, privateSalt)
	b.ifZero(id, out)
	b.syscall(b.emitter.ABI().System.Numbers.Gettid)
	b.sum(id, id, t0)

	// The ID is read on both sides of the block; pairs with publish.
	look := b.here()
	b.imm(arch.OpAnd, t0, id, directorySlots-1)
	b.sum(t0, t0, t0)
	b.constant(t1, header+headerDirectory)
	b.index(t1, t1, t0)
	b.access(arch.OpLoadAcquire, 8, t0, t1, 0)
	b.branch(arch.OpIfNotEqual, t0, id, ask)
	b.access(arch.OpLoadAcquire, 8, block, t1, 8)
	b.load(t0, t1, 0)
	b.branch(arch.OpIfNotEqual, t0, id, ask)
	b.ifZero(block, none)
	b.op(arch.OpThread, t0)
	b.ifZero(t0, found)
	b.load(t1, block, blockTwin)
	b.ifZero(t1, cache)
	b.jump(found)

	// Threads may overwrite each other's question, and then ask again.
	b.place(ask)
	b.imm(arch.OpAnd, t0, id, askSlots-1)
	b.constant(t1, header+headerAsks)
	b.index(t1, t1, t0)
	b.store(id, t1, 0)
	b.wakeTracer()
	b.pause()
	b.ifTracerGone(out)
	b.jump(look)

	b.place(none)
	b.constant(t1, header)
	b.increment(t1, headerLost, t0)
	b.jump(out)

	// The key goes first: the slot may be read by another thread with this hash.
	// Pairs with byThread and byStack, whose load of the key depends on the slot.
	b.place(cache)
	b.store(t0, block, blockKey)
	b.cacheSlot(t1, privateByThread, t0, t2)
	b.access(arch.OpStoreRelease, 8, block, t1, 0)
	b.place(found)
}

// work does the job with the thread's block, or goes to full.
func (b *sharedBuilder) work(job Job, block arch.Temp, full, out label) {
	start := b.here()
	switch job.Kind {
	case Count:
		b.op(arch.OpArg, t0)
		b.index(t0, block, t0)
		b.increment(t0, blockCounters, t2)
	case Mark, Record:
		const head = t0
		b.load(head, block, blockHead)
		// Pairs with the store in giveRoom: the tracer is done with the slot.
		b.access(arch.OpLoadAcquire, 8, t2, block, blockLimit)
		b.branch(arch.OpIfBelow, t2, head, full)
		b.imm(arch.OpAnd, t2, head, ringSize-1)
		b.sum(t2, t2, block)
		b.op(arch.OpClock, t3)
		b.store(t3, block, blockClock)
		b.event(job, t2, blockRing, t3, true)
		b.imm(arch.OpAddImm, head, head, job.size())
		// Pairs with the load in drain: the event is whole.
		b.access(arch.OpStoreRelease, 8, head, block, blockHead)
	case Handle:
		b.handOver(block, start, out)
		return
	}
	b.critical = append(b.critical, [2]label{start, b.here()})
}

// handOver posts the thread's registers, and waits for the answer.
func (b *sharedBuilder) handOver(block arch.Temp, start, out label) {
	const box = t4
	b.load(box, block, blockMailbox)
	b.imm(arch.OpAnd, box, box, (mailboxes-1)*mailboxSize)
	b.sum(box, box, block)
	b.imm(arch.OpAddImm, box, box, blockMailboxes)
	b.fillMailbox(box)
	b.constant(t0, mailPosted)
	b.store(t0, box, mailInUse)
	// Pairs with the load in serveMailbox: the registers are there.
	b.access(arch.OpStoreRelease, 4, t0, box, mailState)
	posted := b.here()

	sleep, gone, answered := b.label(), b.label(), b.label()
	ifAnswered := func() {
		// Pairs with the store in serveMailbox: the changed registers are there.
		b.access(arch.OpLoadAcquire, 4, t0, box, mailState)
		b.constant(t1, mailPosted)
		b.branch(arch.OpIfNotEqual, t0, t1, answered)
	}
	b.load(t2, block, blockSpins)
	b.constant(t3, b.agent.headerRegion.Start)
	spin := b.here()
	ifAnswered()
	b.imm(arch.OpAddImm, t2, t2, -1)
	b.ifZero(t2, sleep)
	b.access(arch.OpLoad, 4, t0, t3, headerAsleep)
	b.ifZero(t0, spin)

	b.place(sleep)
	b.ifTracerGone(gone)
	b.constant(t0, 1)
	b.access(arch.OpStore, 4, t0, box, mailAsleep)
	b.wakeTracer()
	b.imm(arch.OpAddImm, t0, box, mailState)
	b.futex(futexWait, mailPosted, headerPatience)
	ifAnswered()
	b.jump(sleep)

	b.place(gone)
	b.constant(t0, mailDone)
	b.place(answered)
	b.readAnswer(box)
	b.constant(t0, 0)
	b.store(t0, box, mailInUse)
	b.critical = append(b.critical, [2]label{start, posted})
	b.waiting = append(b.waiting, [2]label{posted, b.here()})
	b.returnAsAnswered(out)
}

// ifTracerGone uses t0.
func (b *sharedBuilder) ifTracerGone(gone label) {
	alive := b.label()
	b.constant(t0, b.agent.headerRegion.Start)
	b.access(arch.OpLoad, 4, t0, t0, headerAlive)
	// The kernel writes this word in its own byte order, which is ours.
	b.imm(arch.OpAnd, t0, t0, int(b.agent.header.order32(futexOwnerDied)))
	b.ifZero(t0, alive)
	b.jump(gone)
	b.place(alive)
}

// wakeTracer uses t0 to t3.
func (b *sharedBuilder) wakeTracer() {
	awake := b.label()
	// Pairs with sleep: either we see the flag, or the tracer sees our stores.
	// It does the same for mailAsleep with serveMailbox, and blockAsleep with giveRoom.
	b.op(arch.OpFence, 0)
	b.constant(t0, b.agent.headerRegion.Start+headerAsleep)
	b.access(arch.OpLoad, 4, t1, t0, 0)
	b.ifZero(t1, awake)
	b.constant(t1, 0)
	b.access(arch.OpStore, 4, t1, t0, 0)
	b.futex(futexWake, 1, headerPause)
	b.place(awake)
}

func (b *sharedBuilder) pause() {
	b.constant(t0, b.agent.headerRegion.Start+headerNever)
	b.futex(futexWait, 0, headerPause)
}

// futex acts on the word that t0 points to. A wait lasts at most as long as
// the header's field timeout says.
func (b *sharedBuilder) futex(op, value, timeout uint64) {
	b.constant(t1, op)
	b.constant(t2, value)
	b.constant(t3, b.agent.headerRegion.Start+timeout)
	b.syscall(b.emitter.ABI().System.Numbers.Futex)
}

func (b *sharedBuilder) syscall(number uint64) {
	b.add(arch.Op{Code: arch.OpSyscall, Imm: int64(number)})
}
