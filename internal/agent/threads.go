package agent

import (
	"slices"
	"sync/atomic"

	"github.com/ktext/ktext/target"
)

// maxChunk bounds the blocks that are mapped at once.
const maxChunk = 64

// chunk is a run of blocks, mapped in the space that needed them and in those
// forked from it since.
type chunk struct {
	target.Region
	blocks []block
	spaces int
}

// block is the memory of one thread at a time. Its counters outlive the thread.
type block struct {
	memory
	addr  uint64
	owner atomic.Pointer[thread]
	// serving is set while the server runs a handler for the block.
	serving atomic.Bool
	// rotated is set once more than the first mailbox may be in use.
	rotated atomic.Bool
	// sleeps counts the hits in a row that the thread has slept through.
	sleeps int
	used   bool
	tail   uint64 // the bytes of events read
}

type thread struct {
	ThreadID
	space   target.Space
	id      uint64 // salted
	key     uint64 // its thread pointer, when last seen
	block   *block // nil if there was no memory for one
	missing int    // how many sweeps have found it gone
}

// grow gives a space n more blocks.
func (a *shared) grow(m *member, n int) error {
	r, err := a.allocShared(m.space, n*blockSize)
	if err != nil {
		return err
	}
	c := &chunk{Region: r, blocks: make([]block, n), spaces: 1}
	all := newMemory(r.Local, a.Emitter.Info().ByteOrder)
	for i := range c.blocks {
		c.blocks[i].memory, c.blocks[i].addr = all.slice(i*blockSize, blockSize), r.Start+uint64(i*blockSize)
	}
	m.chunks, a.chunks = append(m.chunks, c), append(a.chunks, c)
	return nil
}

func (m *member) freeBlock() *block {
	for _, c := range m.chunks {
		for i := range c.blocks {
			if b := &c.blocks[i]; b.owner.Load() == nil && !b.serving.Load() {
				return b
			}
		}
	}
	return nil
}

// ThreadStarted implements [Follower].
func (a *shared) ThreadStarted(t, creator target.Thread) {
	a.mu.Lock()
	defer a.mu.Unlock()
	m := a.members[t.Space()]
	if m.threads[t.ID()] != nil {
		return
	}
	if m.freeBlock() == nil {
		// Without a block, the thread's hits are counted as lost.
		_ = a.grow(m, min(len(m.threads)+1, maxChunk))
	}
	added := a.admit(m, t.ID(), m.salt+uint64(t.OwnID()))
	m.setKey(added, t)
	// A thread that is given no pointer has its creator's, which may be new.
	if creator != nil && creator.Space() == t.Space() && m.threads[creator.ID()] != nil {
		m.setKey(m.threads[creator.ID()], creator)
	}
}

// admit gives a thread a block.
func (a *shared) admit(m *member, tid int, id uint64) *thread {
	t := &thread{ThreadID: ThreadID{m.space.PID(), tid}, space: m.space, id: id, key: noKey, block: m.freeBlock()}
	m.threads[tid] = t
	if b := t.block; b != nil {
		b.used, b.tail = true, 0
		b.store(blockKey, noKey)
		b.store(blockHead, 0)
		b.store(blockLimit, ringLimit(0))
		b.store(blockTwin, 0)
		b.store(blockMailbox, 0)
		b.store(blockSpins, patientSpins)
		b.resetMailboxes()
		b.rotated.Store(false)
		b.owner.Store(t)
		polled := append(slices.Clip(*a.polled.Load()), b)
		a.polled.Store(&polled)
	}
	a.publish(t)
	return t
}

func directorySlot(id uint64) int { return headerDirectory + 16*int(id%directorySlots) }

// publish lets a thread find its block; pairs with findBlock.
func (a *shared) publish(t *thread) {
	slot, addr := directorySlot(t.id), uint64(0)
	if t.block != nil {
		addr = t.block.addr
	}
	a.header.store(slot, 0)
	a.header.store(slot+8, addr)
	a.header.store(slot, t.id)
}

// answerAsk serves a thread that did not find itself in the directory.
func (a *shared) answerAsk(id uint64) {
	for _, m := range a.members {
		if m.salt>>32 != id>>32 {
			continue
		}
		for _, t := range m.threads {
			if t.id == id {
				a.publish(t)
				return
			}
		}
		if !a.Caps.Follows {
			a.admitStranger(m, id)
		}
	}
}

// setKey notes a thread's pointer, and whether others have it too.
func (m *member) setKey(t *thread, stopped target.Thread) {
	key, err := stopped.Pointer()
	if err != nil || key == t.key {
		return
	}
	m.dropKey(t)
	t.key = key
	m.twins[key] = append(m.twins[key], t)
	if twins := m.twins[key]; len(twins) > 1 {
		twins[0].setTwin(1)
		t.setTwin(1)
	}
}

func (m *member) dropKey(t *thread) {
	twins := slices.DeleteFunc(m.twins[t.key], func(other *thread) bool { return other == t })
	m.twins[t.key] = twins
	t.setTwin(0)
	switch len(twins) {
	case 0:
		delete(m.twins, t.key)
	case 1:
		twins[0].setTwin(0)
	}
}

func (t *thread) setTwin(twin uint64) {
	if t.block != nil {
		t.block.store(blockTwin, twin)
		t.block.store(blockKey, noKey)
	}
}

// ThreadEnded implements [Follower].
func (a *shared) ThreadEnded(s target.Space, id int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if m := a.members[s]; m.threads[id] != nil {
		a.release(m, m.threads[id])
	}
}

func (a *shared) release(m *member, t *thread) {
	delete(m.threads, t.TID)
	m.dropKey(t)
	if slot := directorySlot(t.id); a.header.load(slot) == t.id {
		a.header.store(slot, 0)
	}
	if b := t.block; b != nil {
		a.drain(b)
		b.owner.Store(nil)
		polled := slices.DeleteFunc(slices.Clone(*a.polled.Load()), func(other *block) bool { return other == b })
		a.polled.Store(&polled)
	}
	a.Sinks.each(func(s Sink) { s.ThreadEnded(t.ThreadID) })
}

func (b *block) mailbox(i int) memory { return b.slice(blockMailboxes+i*mailboxSize, mailboxSize) }

func (b *block) resetMailboxes() {
	n := 1
	if b.rotated.Load() {
		n = mailboxes
	}
	for i := range n {
		b.mailbox(i).store(mailState, 0)
		b.mailbox(i).store(mailInUse, 0)
	}
}

// Interrupted implements [Follower]. The signal handler may hit a probe while
// the interrupted hit still needs its mailbox, so the thread gets another. If
// all are taken, the oldest was left for good by a longjmp.
func (a *shared) Interrupted(t target.Thread) {
	a.mu.Lock()
	defer a.mu.Unlock()
	known := a.members[t.Space()].threads[t.ID()]
	if known == nil || known.block == nil {
		return
	}
	b := known.block
	b.rotated.Store(true)
	now := int(b.load(blockMailbox) / mailboxSize % mailboxes)
	next := (now + 1) % mailboxes
	for i := mailboxes - 1; i > 0; i-- {
		if at := (now + i) % mailboxes; b.mailbox(at).load(mailInUse) == 0 {
			next = at
		}
	}
	b.store(blockMailbox, uint64(next*mailboxSize))
}

// AddCounts implements [Agent].
func (a *shared) AddCounts(dst []uint64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for i := range min(len(dst), len(a.totals)) {
		dst[i] += a.totals[i]
	}
	for _, c := range a.chunks {
		c.addCounts(dst)
	}
}

func (c *chunk) addCounts(dst []uint64) {
	for i := range c.blocks {
		if b := &c.blocks[i]; b.used {
			for j := range min(len(dst), Counters) {
				dst[j] += b.load(blockCounters + 8*j)
			}
		}
	}
}

// unmapChunks keeps the counts of the chunks that no space has, and unmaps
// them. Only the server calls it, since only the server reads blocks unlocked.
func (a *shared) unmapChunks() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.totals = append(a.totals, make([]uint64, min(int(a.Counters.Load()), Counters)-len(a.totals))...)
	a.chunks = slices.DeleteFunc(a.chunks, func(c *chunk) bool {
		if c.spaces == 0 {
			c.addCounts(a.totals)
			unmap(c.Region)
		}
		return c.spaces == 0
	})
}
