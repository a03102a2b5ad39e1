// Package tracefile writes and reads ktext's trace files, whose format
// docs/trace-format.md describes.
//
// A trace holds the calls of some tracks, each a thread or a goroutine, and the
// names of the functions called, so it needs neither the program nor the
// machine that it came from. One whose writer was killed can be read up to its
// last whole block.
package tracefile

import (
	"errors"
	"hash/crc32"
	"math/bits"
)

// Version is the format that this package writes, and the newest that it reads.
const Version = 1

// The limits of a trace.
const (
	MaxFuncs   = 1 << 22
	MaxTracks  = 1 << 22 // at one time
	MaxDepth   = 1 << 22 // of calls in a track
	MaxNameLen = 1 << 16 // longer names are cut
)

// Errors of a [Reader].
var (
	// ErrFormat means that a file is not a trace that this package can read.
	ErrFormat = errors.New("not a ktext trace")
	// ErrIncomplete means that a trace is cut short or damaged. What was read
	// before is good.
	ErrIncomplete = errors.New("the trace is incomplete")
)

// Mode is the tracer that made a trace.
type Mode uint8

// The tracers.
const (
	Graph Mode = iota // the entry and exit of every call
	Entry             // the entry of every call
	Count             // the number of calls of each function
	Stack             // the deepest stack
)

var modeNames = [...]string{"graph", "entry", "count", "stack"}

func (m Mode) String() string {
	if int(m) < len(modeNames) {
		return modeNames[m]
	}
	return "unknown"
}

// Func is a function. Its name is its symbol, not demangled, and like its
// module may hold any bytes.
type Func struct {
	Name, Module string
	// Addr is its address as linked.
	Addr uint64
}

// Track is a sequence of well-nested calls.
type Track struct {
	PID int
	// TID is a thread, or a task of a kernel. It is zero for a goroutine, and
	// [IdleTID] + n for the idle task of CPU n.
	TID int
	// Goroutine, unless zero, numbers a goroutine in order of appearance.
	Goroutine int
}

// IdleTID is above every ID that Linux gives to a thread.
const IdleTID = 1 << 22

// Event is the start or end of a call.
type Event struct {
	// Time is in ticks of the target's clock when written, and in nanoseconds
	// since the start of the trace when read.
	Time uint64
	// Func is the index of the function that is entered. An exit has none: it
	// ends the innermost open call.
	Func uint32
	Kind Kind
}

// Kind is what an event is.
type Kind uint8

// The kinds of event.
const (
	Enter Kind = iota
	Exit
	// EstimatedExit ends a call whose own end was not seen, at the first moment
	// at which it was known to be over, or when its track or the trace ended.
	EstimatedExit
	kindRecord
)

// Frame is one call of a stack.
type Frame struct {
	Func uint32
	// Size is the bytes of stack from its entry to that of the next frame.
	Size uint64
}

const (
	magic = "\x89ktext\r\n"

	blockHeader = 8
	blockSize   = 256 << 10 // when the writer ends a block
	maxBlock    = 1 << 20

	// An event is 1 to 8 bytes: its length less one, its kind, and a payload.
	lengthBits = 3
	headBits   = lengthBits + 2
	// maxDelta fits beside the index of any function.
	maxDelta = 1<<36 - 1
	// slack lets events be moved as whole 64-bit words.
	slack = 8
)

// The records, which are the payloads of events of kindRecord.
const (
	recordHeader = iota
	recordModule
	recordFunc
	recordTrack
	recordSwitch
	recordTrackEnd
	recordSkip
	recordCount
	recordStack
	recordFrame
	recordEnd
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// funcBits is the width of a function's index once n have been defined.
func funcBits(n int) uint { return uint(bits.Len(uint(max(n, 1) - 1))) }
