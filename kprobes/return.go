package kprobes

import (
	"fmt"
	"math/bits"
	"sync/atomic"
	"syscall"

	"github.com/ktext/ktext/internal/detour"
	"github.com/ktext/ktext/target"
)

// Limits of return probes.
const (
	// MaxDataSize is the most per-call data, as in Linux.
	MaxDataSize = 4096
	// DefaultMaxActive is how many calls the return probes of a session that set
	// no MaxActive can wait on together.
	DefaultMaxActive = 1 << 18
)

// ReturnProbe fires when a function returns, also by way of a tail call. It
// leaves the return address alone, so exceptions, longjmp, coroutines and moving
// stacks work as before; a call that they cut short fires nothing. A call that
// forks returns in both processes.
type ReturnProbe struct {
	// The function is named as in a [Probe].
	Module, Symbol string
	Addr           uint64
	Object         target.Object

	// Entry, unless nil, runs when the function is called, and reports whether
	// Return is to run for this call. Return, unless nil, may read and change
	// the result. Neither may block.
	Entry  func(Hit, Call) bool
	Return func(Hit, Call)

	// DataSize is the length of [Call.Data].
	DataSize int
	// MaxActive, if positive, is how many calls may be under way. Any more run
	// neither handler, and are counted as missed.
	MaxActive int

	// Disabled registers the probe without arming it.
	Disabled bool
	Traps    Traps

	point
}

// Call is one call of a function that has a return probe.
type Call struct {
	// ReturnAddr is where it returns to.
	ReturnAddr uint64
	// Data is for the two handlers of this call. It is not cleared, and is
	// aligned to 8 bytes.
	Data []byte
}

// follower follows the calls of one return probe.
type follower struct {
	*ReturnProbe
	session *Session
	table   *callTable
	data    *dataPool
	active  atomic.Int64
	// number is its calls' owner. It changes when they are given up.
	number atomic.Uint32
	// sites says for each return address whether it has a hook. It is replaced,
	// never changed.
	sites  atomic.Pointer[map[site]bool]
	hooked map[spot]*detour.Hook
}

type site struct {
	pid  int
	addr uint64
}

var followers atomic.Uint32

func (p *ReturnProbe) prepare(s *Session) (*point, error) {
	if err := p.reset(s, place{module: p.Module, symbol: p.Symbol, addr: p.Addr}.within(p.Object)); err != nil {
		return nil, err
	}
	if p.DataSize < 0 || p.DataSize > MaxDataSize || p.MaxActive > 16*DefaultMaxActive {
		return nil, failure{fmt.Errorf("the data may have at most %d bytes, and MaxActive be at most %d", MaxDataSize, 16*DefaultMaxActive), syscall.E2BIG}
	}
	p.choose(p.Traps, p.Disabled)
	f := &follower{ReturnProbe: p, session: s}
	f.number.Store(followers.Add(1))
	f.allocate()
	p.kind, p.hook, p.applied, p.follower = 'r', f.hooksFor, f.applied, f
	return &p.point, nil
}

func (f *follower) allocate() {
	s, size := f.session, 0
	if f.DataSize > 0 {
		size = 1 << bits.Len(uint(max(f.DataSize, 8)-1))
	}
	if f.MaxActive > 0 {
		if f.table = newCallTable(f.MaxActive); size > 0 {
			f.data = newDataPool(size, f.MaxActive)
		}
		return
	}
	if s.calls == nil {
		s.calls = newCallTable(DefaultMaxActive)
	}
	if size > 0 && s.data[size] == nil {
		const most = 256 << 20 // of address space, which is only touched when used
		s.data[size] = newDataPool(size, min(DefaultMaxActive, most/size))
	}
	f.table, f.data = s.calls, s.data[size]
}
