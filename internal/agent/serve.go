package agent

import (
	"runtime"
	"time"

	"github.com/ktext/ktext/arch"
)

// The server spins while handlers are being called, since a wake costs more
// than a hundred hits. It naps between drains while events flow, and for
// longer and longer when they do not.
const (
	spinFor    = 200 * time.Microsecond
	shortest   = 50 * time.Microsecond
	longest    = 50 * time.Millisecond
	drainEvery = 100 * time.Microsecond
)

// serve runs handlers and drains rings until the agent is closed.
func (a *shared) serve(started chan<- error) {
	// The thread is never unlocked, so that it ends with its robust list.
	runtime.LockOSThread()
	disown, err := own(a.header.word32(headerAlive))
	started <- err
	call := a.NewCall()
	call.Regs = new(arch.Regs)
	nap := shortest
	for !a.stopped.Load() {
		if a.unmapping.Swap(false) {
			a.unmapChunks()
		}
		served := a.poll(call) != nil
		if served {
			a.spin(call)
		}
		drained := a.drainAll()
		switch {
		case drained >= ringSize/4:
			continue
		case drained > 0 || served:
			nap = shortest
		default:
			nap = min(2*nap, longest)
		}
		a.sleep(call, nap)
	}
	disown()
	a.unmapChunks()
	unmap(a.headerRegion)
}

// sleep waits for a wake or for time to pass; pairs with wakeTracer.
func (a *shared) sleep(call *Call, d time.Duration) {
	a.header.store32(headerAsleep, 1)
	if a.poll(call) == nil && !a.stopped.Load() {
		wait(a.header.word32(headerAsleep), a.header.order32(1), d)
	}
	a.header.store32(headerAsleep, 0)
}

// spin serves mailboxes until none has been posted for a while.
func (a *shared) spin(call *Call) {
	const burst = 256 // polls between looks at the other threads and the time
	var hot *block
	lastHit := time.Now()
	for lastDrain := lastHit; !a.stopped.Load() && !a.unmapping.Load(); {
		served := a.poll(call)
		if served != nil {
			hot = served
		}
		if hot != nil && hot.sleeps >= hastyFrom {
			yield()
		}
		for i := 0; hot != nil && i < burst; i++ {
			if a.serveMailbox(hot, 0, call) {
				if served = hot; hot.sleeps > 0 {
					break
				}
			}
		}
		now := time.Now()
		if served != nil {
			lastHit = now
		} else if idle := now.Sub(lastHit); idle > spinFor {
			return
		} else if idle > spinFor/100 {
			yield() // the thread may be waiting for this very core
		}
		if now.Sub(lastDrain) > drainEvery {
			a.drainAll()
			lastDrain = now
		}
	}
}

// poll serves every posted mailbox, and returns the last block that had one.
func (a *shared) poll(call *Call) (served *block) {
	for _, b := range *a.polled.Load() {
		n := 1
		if b.rotated.Load() {
			n = mailboxes
		}
		for i := range n {
			if a.serveMailbox(b, i, call) {
				served = b
			}
		}
	}
	return served
}

func (a *shared) serveMailbox(b *block, i int, call *Call) bool {
	if b.load32(blockMailboxes+i*mailboxSize+mailState) != mailPosted {
		return false
	}
	// The block of a thread that is killed now must not go to another.
	b.serving.Store(true)
	defer b.serving.Store(false)
	box, t := b.mailbox(i), b.owner.Load()
	if t == nil || box.load32(mailState) != mailPosted {
		return false
	}
	call.Space, call.TID = t.space, t.TID
	box.store32(mailState, answer(box, a.Emitter.ABI(), call))
	slept := box.load32(mailAsleep) != 0
	b.adaptSpins(slept)
	if slept {
		box.store32(mailAsleep, 0)
		wake(box.word32(mailState))
	}
	return true
}

// A patient thread spins for some microseconds, in which a server on another
// core has answered. On the same core that only keeps the server waiting.
const (
	patientSpins = 10000
	hastySpins   = 1
	// A thread turns hasty after some sleeps in a row, and tries patience again
	// after some more.
	hastyFrom, hastyUntil = 3, 128
)

func (b *block) adaptSpins(slept bool) {
	if !slept && b.sleeps == 0 {
		return
	}
	if b.sleeps++; !slept || b.sleeps == hastyUntil {
		b.sleeps = 0
		b.store(blockSpins, patientSpins)
	} else if b.sleeps == hastyFrom {
		b.store(blockSpins, hastySpins)
	}
}

// Flush implements [Agent].
func (a *shared) Flush() { a.drainAll() }

// drainAll returns the most bytes that any one ring had.
func (a *shared) drainAll() (most uint64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.closed {
		return 0
	}
	for i := range askSlots {
		if id := a.header.load(headerAsks + 8*i); id != 0 {
			a.header.store(headerAsks+8*i, 0)
			a.answerAsk(id)
		}
	}
	for _, b := range *a.polled.Load() {
		most = max(most, a.drain(b))
	}
	a.Sinks.each(Sink.Idle)
	return most
}

// ringLimit returns the last head at which the largest record still fits.
func ringLimit(tail uint64) uint64 { return tail + ringSize - ringSlack }

// drain gives the sinks a block's events, and returns their size.
func (a *shared) drain(b *block) uint64 {
	const piece = ringSize / 8 // the thread gets its room back this often
	head, t := b.load(blockHead), b.owner.Load()
	size, d := head-b.tail, decoder{b.load(blockClock), 1<<48 - 1}
	if size > ringSize || size%eventSize != 0 {
		// The target wrote over the head. Its events cannot be trusted.
		a.lost++
		b.tail, size = head&^(eventSize-1), 0
		b.store(blockHead, b.tail)
	}
	for done := uint64(0); done < size; {
		at := int(b.tail % ringSize)
		n := min(int(size-done), ringSize-at, piece)
		words := b.words(blockRing+at, min(int(size-done), n+ringSlack)/8)
		if b.swapped {
			a.swapped = append(a.swapped[:0], words...)
			words = a.swapped
			b.reorder(words)
		}
		taken := min(uint64(8*a.Sinks.deliver(t.ThreadID, words, n/8, d)), size-done)
		b.tail, done = b.tail+taken, done+taken
		b.giveRoom()
	}
	b.giveRoom()
	return size
}

// giveRoom lets the thread write over what has been read, and wakes it if it
// waits for that. One that falls asleep just after this wakes the server.
func (b *block) giveRoom() {
	if limit := ringLimit(b.tail); b.load(blockLimit) != limit {
		b.store(blockLimit, limit)
	}
	if b.load32(blockAsleep) != 0 {
		b.store32(blockAsleep, 0)
		wake(b.word32(blockAsleep))
	}
}
