package agent

// The memory of a shared agent. Fields are 64 bits unless they say otherwise,
// and what the two sides write often is on separate cache lines.

// The header is shared by all the agent's spaces.
const (
	// headerAlive is a robust futex of 32 bits: the kernel marks it when the
	// tracer dies, and routines then stop waiting.
	headerAlive = 0
	// headerAsleep is a futex of 32 bits, 1 while the tracer needs a wake.
	headerAsleep = 64
	// headerNever is a futex that is only waited on, for a pause.
	headerNever = 68
	// Two timespecs: see pause and patience.
	headerPause    = 80
	headerPatience = 96
	headerLost     = 128
	// headerAsks holds the IDs of threads that find no entry in the directory.
	headerAsks = 256
	askSlots   = 8
	// The directory holds pairs of a thread's ID and its block.
	headerDirectory = 4096
	directorySlots  = 1 << 16
	headerSize      = headerDirectory + 16*directorySlots
)

// The private region belongs to one space, and is zero after a fork.
const (
	// privateSalt is added to a thread's own ID, which may recur in another PID
	// namespace. Zero means that nobody follows this space.
	privateSalt = 0
	// Two caches hold blocks, by the hash of the thread or the stack pointer.
	privateByThread = 64
	privateByStack  = privateByThread + 8<<16
	privateSize     = privateByStack + 8<<16
)

// Each thread has a block.
const (
	blockKey   = 0  // the thread pointer under which the block is cached
	blockHead  = 8  // the bytes of events written
	blockClock = 16 // the time of the last
	// blockLimit is the head at which the ring is full.
	blockLimit = 64
	// blockTwin is 1 if another thread has the same thread pointer, so that
	// neither may be found by it.
	blockTwin      = 72
	blockMailbox   = 80 // which mailbox to use, as an offset among them
	blockSpins     = 88 // how often to look for an answer before sleeping
	blockAsleep    = 96 // a futex of 32 bits, 1 while the thread waits for room
	blockMailboxes = 512
	mailboxes      = 16

	// A record that starts near the end of the ring runs on into the slack.
	blockRing = blockMailboxes + mailboxes*mailboxSize
	ringSize  = 1 << 20
	ringSlack = 2048

	blockCounters = blockRing + ringSize + ringSlack
	// Counters is the number of counters that each thread has.
	Counters = 1 << 18

	// The odd size spreads the blocks' first lines over the sets of a cache.
	blockSize = blockCounters + 8*Counters + 128
)

// noKey is no thread's pointer.
const noKey = ^uint64(0)

// From futex(2).
const (
	futexWait      = 0
	futexWake      = 1
	futexOwnerDied = 1 << 30
)
