package agent

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/target"
)

const (
	// pause is how long a thread sleeps between looks, if nobody will wake it.
	pause = 100 * time.Microsecond
	// patience is how long one waits for a wake before it looks whether the
	// tracer lives. Hundreds of threads that looked often would starve the server.
	patience = 250 * time.Millisecond
)

// shared is the agent of a program whose memory we can map.
type shared struct {
	Config
	headerRegion, private target.Region
	header                memory

	// polled is the blocks that have a thread, for the server to read unlocked.
	polled  atomic.Pointer[[]*block]
	stopped atomic.Bool
	// unmapping is set while there are chunks that no space has any more.
	unmapping atomic.Bool

	mu      sync.Mutex // guards the rest, and draining
	members map[target.Space]*member
	salts   uint64
	chunks  []*chunk
	totals  []uint64 // the counts of chunks that are gone
	lost    uint64
	swapped []uint64 // room for events in a foreign byte order
	closed  bool
}

// member is a space that the agent serves.
type member struct {
	space    target.Space
	salt     uint64
	chunks   []*chunk
	threads  map[int]*thread // by ID
	twins    map[uint64][]*thread
	admitted int // how many strangers it has had
}

func startShared(s target.Space, c Config) (Agent, error) {
	a := &shared{Config: c, members: map[target.Space]*member{}}
	a.polled.Store(new([]*block))
	var err error
	if a.headerRegion, err = a.allocShared(s, headerSize); err != nil {
		return nil, err
	}
	a.header = newMemory(a.headerRegion.Local, c.Emitter.Info().ByteOrder)
	a.header.store(headerPause+8, uint64(pause))
	a.header.store(headerPatience+8, uint64(patience))
	if a.private, err = s.Alloc(target.Request{Use: target.Private, Size: privateSize}); err != nil {
		unmap(a.headerRegion)
		return nil, errors.Join(err, s.Free(a.headerRegion))
	}
	started := make(chan error)
	go a.serve(started)

	a.mu.Lock()
	m, err := a.join(s, nil)
	threads := s.Threads()
	if err == nil {
		err = a.grow(m, a.firstChunk(len(threads)))
	}
	a.mu.Unlock()
	if err = errors.Join(<-started, err); err != nil {
		_, leaveErr := a.Leave(s, true)
		return nil, errors.Join(err, leaveErr)
	}
	for _, t := range threads {
		a.ThreadStarted(t, nil)
	}
	return a, nil
}

// firstChunk returns how many blocks to start with. A target that does not
// report its threads cannot be given more when they come.
func (a *shared) firstChunk(threads int) int {
	if !a.Caps.Follows {
		return threads + strangerBlocks
	}
	return threads + 3
}

// aside returns where large regions go, so that they leave the room within a
// branch's reach of the libraries to stubs. It is empty if any place will do.
func (a *shared) aside(s target.Space) arch.Range {
	const gap, room = 1 << 30, 64 << 30
	if a.Emitter.ABI().Jump.Reach >= gap {
		return arch.Range{}
	}
	modules, _ := s.Modules() // a space that has gone lends nothing anyway
	var top uint64
	for _, m := range modules {
		top = max(top, m.Start)
	}
	if top < gap+room {
		return arch.Range{}
	}
	return arch.Range{Start: top - gap - room, End: top - gap}
}

func (a *shared) allocShared(s target.Space, size int) (target.Region, error) {
	r, err := s.Alloc(target.Request{Use: target.Shared, Size: uint64(size), Within: a.aside(s)})
	if errors.Is(err, arch.ErrReach) {
		r, err = s.Alloc(target.Request{Use: target.Shared, Size: uint64(size)})
	}
	if err == nil && len(r.Local) < size {
		err = errors.Join(fmt.Errorf("the target cannot share memory with us: %w", errors.ErrUnsupported), s.Free(r))
	}
	return r, err
}

func unmap(r target.Region) {
	if r.Unmap != nil {
		r.Unmap()
	}
}

// join starts to serve a space that has the given chunks.
func (a *shared) join(s target.Space, chunks []*chunk) (*member, error) {
	a.salts++
	m := &member{space: s, salt: a.salts << 32, threads: map[int]*thread{}, twins: map[uint64][]*thread{}}
	for _, c := range chunks {
		c.spaces++
		m.chunks = append(m.chunks, c)
	}
	a.members[s] = m
	var salt [8]byte
	a.Emitter.Info().ByteOrder.PutUint64(salt[:], m.salt)
	return m, s.Write(a.private.Start+privateSalt, salt[:])
}

// Forked implements [Follower].
func (a *shared) Forked(child, parent target.Space) {
	a.mu.Lock()
	defer a.mu.Unlock()
	// The write only fails if the child has died.
	_, _ = a.join(child, a.members[parent].chunks)
}

func (a *shared) Leave(s target.Space, free bool) (last bool, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	m := a.members[s]
	delete(a.members, s)
	for _, t := range m.threads {
		a.release(m, t)
	}
	regions := []target.Region{a.headerRegion, a.private}
	for _, c := range m.chunks {
		regions = append(regions, c.Region)
		if c.spaces--; c.spaces == 0 {
			a.unmapping.Store(true)
		}
	}
	for _, r := range regions {
		if free {
			err = errors.Join(err, s.Free(r))
		}
	}
	if len(a.members) == 0 {
		a.close()
	}
	return a.closed, err
}

// close lets go of any thread that still waits, and ends the server.
func (a *shared) close() {
	a.Sinks.each(Sink.Idle)
	a.lost += a.header.load(headerLost)
	if atomic.SwapUint32(a.header.word32(headerAlive), futexOwnerDied)&futexOwnerDied != 0 {
		a.lost++ // the target wrote there, and has been dropping hits since
	}
	a.closed = true
	a.stopped.Store(true)
	a.header.store32(headerAsleep, 0)
	wake(a.header.word32(headerAsleep))
}

func (a *shared) Lost() uint64 {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.closed {
		return a.lost
	}
	return a.lost + a.header.load(headerLost)
}
