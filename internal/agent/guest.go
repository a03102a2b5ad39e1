package agent

import (
	"cmp"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/ktext/ktext/target"
)

// The rings are drained as often as their filling demands, within these limits.
const (
	leastPoll = time.Millisecond
	mostPoll  = 16 * time.Millisecond
)

// IdleTID + n stands for the idle task of CPU n, since Linux gives them all the
// ID 0. It is above every real one.
const IdleTID = 1 << 22

// maxRecent is how many tasks are remembered without a look for the dead.
const maxRecent = 4096

// guest is the agent of a kernel, whose memory we can only copy.
type guest struct {
	Config
	space  target.Guest
	layout target.TaskLayout
	region target.Region
	// recording is set once there is a routine that writes events.
	recording atomic.Bool
	stop      chan struct{}

	mu     sync.Mutex // guards the rest; taken with the guest paused
	cpus   []guestCPU
	counts []uint64 // as last read
	left   bool
	// recent has, for the tasks with events, how often they were since found alive.
	recent map[guestTask]int
}

// guestCPU is our side of a CPU's block.
type guestCPU struct {
	block            uint64
	head, tail, lost uint64
	// ring is a copy of the part from tail to head, in our byte order.
	ring []uint64
	task guestTask
}

type guestTask struct {
	addr uint64
	ThreadID
}

func startGuest(s target.Guest, c Config) (Agent, error) {
	a := &guest{Config: c, space: s, layout: s.TaskLayout(), cpus: make([]guestCPU, len(s.Threads())), stop: make(chan struct{})}
	a.recent = map[guestTask]int{}
	var err error
	if a.region, err = s.Alloc(target.Request{Use: target.Shared, Size: uint64(len(a.cpus)) << cpuShift}); err != nil {
		return nil, err
	}
	for i := range a.cpus {
		a.cpus[i] = guestCPU{block: a.region.Start + uint64(i)<<cpuShift, task: guestTask{ThreadID: ThreadID{TID: IdleTID + i}}}
	}
	go a.poll()
	return a, nil
}

// paused calls f unless the guest has gone, which leaves the figures as last read.
func (a *guest) paused(f func() error) {
	_ = a.space.Pause(func() error {
		a.mu.Lock()
		defer a.mu.Unlock()
		if a.left {
			return nil
		}
		return f()
	})
}

func (a *guest) poll() {
	for period := mostPoll; ; {
		select {
		case <-a.stop:
			return
		case <-time.After(period):
		}
		if !a.recording.Load() {
			continue
		}
		a.paused(func() error {
			most, err := a.drain()
			if len(a.recent) > maxRecent && err == nil {
				a.reportEnds()
			}
			if period = min(2*period, mostPoll); most > ringSize/4 {
				period = max(period/4, leastPoll)
			}
			return err
		})
	}
}

// read fills words from the guest.
func (a *guest) read(addr uint64, words []uint64) error {
	if len(words) == 0 {
		return nil
	}
	m := newMemory(unsafe.Slice((*byte)(unsafe.Pointer(&words[0])), 8*len(words)), a.Emitter.Info().ByteOrder)
	err := a.space.Read(addr, m.bytes)
	for i := 0; m.swapped && i < len(words); i++ {
		words[i] = m.order(words[i])
	}
	return err
}

// drain empties the rings, and returns the bytes that the fullest had. The sinks
// work while the guest is paused, so a slow one loses nothing.
func (a *guest) drain() (most uint64, err error) {
	for i := range a.cpus {
		c := &a.cpus[i]
		if err := a.fetch(c); err != nil {
			return 0, err
		}
		most = max(most, c.head-c.tail)
	}
	if most > 0 {
		a.merge()
		a.Sinks.each(Sink.Idle)
	}
	return most, nil
}

// fetch copies the new part of a ring, and gives its room back.
func (a *guest) fetch(c *guestCPU) error {
	var header [2]uint64
	if err := a.read(c.block+cpuHead, header[:]); err != nil {
		return err
	}
	head := header[0]
	if c.lost = header[1]; head == c.tail {
		return nil
	}
	if head-c.tail > ringSize || head%eventSize != 0 {
		c.tail = head // The guest has written over the block.
		c.lost++
	}
	if c.ring == nil {
		c.ring = make([]uint64, (ringSize+ringSlack)/8)
	}
	from := c.tail % ringSize
	to := from + head - c.tail
	err := a.read(c.block+cpuRing+from, c.ring[from/8:min(to, ringSize+ringSlack)/8])
	if err == nil && to > ringSize {
		err = a.read(c.block+cpuRing, c.ring[:(to-ringSize)/8])
	}
	if err != nil {
		return err
	}
	c.head = head
	var tail [8]byte
	a.Emitter.Info().ByteOrder.PutUint64(tail[:], head)
	return a.space.Write(c.block+cpuTail, tail[:])
}

// merge delivers in order of time, since a task moves between CPUs.
func (a *guest) merge() {
	for {
		var first *guestCPU
		earliest, next := ^uint64(0), ^uint64(0)
		for i := range a.cpus {
			if ticks, ok := a.cpus[i].peek(i); ok && ticks <= earliest {
				first, earliest, next = &a.cpus[i], ticks, earliest
			} else if ok {
				next = min(next, ticks)
			}
		}
		if first == nil {
			return
		}
		words := first.ring[first.tail%ringSize/8:]
		n, end := 0, int(min(first.head-first.tail, ringSize-first.tail%ringSize)/8)
		for n < end && words[n] <= next && words[n+1]&taskSwitch == 0 {
			if words[n+1]&wide == 0 {
				n += eventSize / 8
			} else {
				n += recordSize(int(min(words[n+2], MaxValues))) / 8
			}
		}
		a.Sinks.deliver(first.task.ThreadID, words, min(n, end), decoder{earliest, 1<<32 - 1})
		if first.task.PID != 0 {
			a.recent[first.task] = 0
		}
		first.tail += min(8*uint64(n), first.head-first.tail)
	}
}

// peek returns the time of the CPU's next event, whose task it learns on the way.
func (c *guestCPU) peek(number int) (ticks uint64, ok bool) {
	for ; int64(c.head-c.tail) > 0; c.tail += eventSize {
		entry := c.ring[c.tail%ringSize/8:]
		if entry[1]&taskSwitch == 0 {
			return entry[0], true
		}
		c.task = guestTask{entry[0], ThreadID{PID: int(entry[1] >> 32), TID: cmp.Or(int(entry[1]%taskSwitch), IdleTID+number)}}
	}
	c.head = c.tail
	return 0, false
}

func (a *guest) readCounts() error {
	n := min(a.Counters.Load(), Counters)
	counts, own := make([]uint64, n), make([]uint64, n)
	for _, c := range a.cpus {
		if err := a.read(c.block+cpuCounters, own); err != nil {
			return err
		}
		for i, hits := range own {
			counts[i] += hits
		}
	}
	a.counts = counts
	return nil
}

func (a *guest) AddCounts(dst []uint64) {
	a.paused(a.readCounts)
	a.mu.Lock()
	defer a.mu.Unlock()
	for i := range min(len(dst), len(a.counts)) {
		dst[i] += a.counts[i]
	}
}

func (a *guest) Flush() {
	a.paused(func() error {
		_, err := a.drain()
		if err == nil {
			a.reportEnds()
		}
		return err
	})
}

// reportEnds tells the sinks of the tasks that have died, and whose calls will
// never return. A task that is in such a call dies soon after entering it.
func (a *guest) reportEnds() {
	const looks = 10
	for t, alive := range a.recent {
		now, err := a.space.TaskAt(t.addr)
		ended := err == nil && (now.Dead || now.TID != t.TID)
		if ended {
			a.Sinks.each(func(s Sink) { s.ThreadEnded(t.ThreadID) })
		}
		if a.recent[t]++; ended || alive == looks {
			delete(a.recent, t)
		}
	}
}

func (a *guest) Lost() (lost uint64) {
	a.paused(func() error {
		for i := range a.cpus {
			var n [1]uint64
			if err := a.read(a.cpus[i].block+cpuLost, n[:]); err != nil {
				return err
			}
			a.cpus[i].lost = n[0]
		}
		return nil
	})
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, c := range a.cpus {
		lost += c.lost
	}
	return lost
}

// Leave relies on the guest's Free to wait for CPUs that are still in a routine.
func (a *guest) Leave(s target.Space, free bool) (last bool, err error) {
	a.Flush()
	a.paused(a.readCounts)
	a.mu.Lock()
	defer a.mu.Unlock()
	a.left = true
	close(a.stop)
	if free {
		err = s.Free(a.region)
	}
	return true, err
}
