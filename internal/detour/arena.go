package detour

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sort"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/internal/agent"
	"github.com/ktext/ktext/target"
)

const (
	// stubAlign keeps a short stub within one fetch block.
	stubAlign = 16
	// An arena holds at least a few routines, and usually some hundred stubs.
	leastArena = 16 << 10
	usualArena = 64 << 10
	// flushAt is how much code is written at a time, from a buffer that is reused.
	flushAt = 128 << 10
	// reclaimAt is how many stubs retire before we look for threads in them.
	reclaimAt = 256
)

// arena is executable memory near some text, with stubs and their routines.
type arena struct {
	target.Region
	next uint64 // where its unused part starts
	full bool
	// unwritten is the code that belongs just before next.
	unwritten []byte
	// reused is the code that belongs in the place of vacant stubs.
	reused []arch.Code

	stubs    []*stub // in order of address
	vacant   map[uint32][]*stub
	routines map[routineKey]*agent.Routine
}

// routineKey tells routines apart. Hooks that do the same share one.
type routineKey struct {
	kind agent.Kind
	env  arch.Env
	// parameters spells out the job's tests and values, if it has any.
	parameters string
}

func keyOf(job agent.Job, env arch.Env) routineKey {
	key := routineKey{kind: job.Kind, env: env}
	if len(job.If)+len(job.Values) > 0 {
		key.parameters = fmt.Sprint(job.If, job.Values)
	}
	return key
}

var errArenaFull = errors.New("the arena is full")

func (a *arena) clone() *arena {
	c := *a
	c.unwritten, c.stubs, c.routines = nil, slices.Clone(a.stubs), maps.Clone(a.routines)
	c.vacant, c.reused = nil, nil
	return &c
}

// add appends code that was made for the address a.next.
func (a *arena) add(code []byte) error {
	size := alignStub(len(code))
	if a.next+uint64(size) > a.End {
		a.full = true
		return errArenaFull
	}
	var zeros [stubAlign]byte
	a.unwritten = append(append(a.unwritten, code...), zeros[:int(size)-len(code)]...)
	a.next += uint64(size)
	return nil
}

func alignStub(size int) uint32 { return (uint32(size) + stubAlign - 1) &^ (stubAlign - 1) }

// reachMargin is for a window's own length, and the way to its pad.
const reachMargin = 1 << 10

// reaches reports whether jumps between a window at addr and the arena do.
func (a *arena) reaches(addr uint64, jump arch.Branch) bool {
	within := around(addr, jump.Reach-reachMargin)
	return within.Start <= a.Start && a.End <= within.End
}

// flush writes the code that has been added.
func (s *space) flush() error {
	for _, a := range s.arenas {
		if err := cmp.Or(a.flush(s), a.flushReused(s)); err != nil {
			return err
		}
		a.unwritten = nil
	}
	return nil
}

// flushReused makes one write of stubs that lie side by side.
func (a *arena) flushReused(s *space) error {
	pieces := a.reused
	a.reused = nil
	slices.SortFunc(pieces, func(a, b arch.Code) int { return cmp.Compare(a.Addr, b.Addr) })
	var run arch.Code
	for i, piece := range pieces {
		if len(run.Bytes) == 0 {
			run.Addr = piece.Addr
		}
		run.Bytes = append(run.Bytes, piece.Bytes...)
		if i+1 == len(pieces) || pieces[i+1].Addr != run.End() || len(run.Bytes) >= flushAt {
			if err := s.Write(run.Addr, run.Bytes); err != nil {
				return err
			}
			run.Bytes = run.Bytes[:0]
		}
	}
	return nil
}

func (a *arena) flush(s *space) error {
	if len(a.unwritten) == 0 {
		return nil
	}
	err := s.Write(a.next-uint64(len(a.unwritten)), a.unwritten)
	if err == nil {
		a.unwritten = a.unwritten[:0]
	}
	return err
}

// around returns the addresses within a distance of addr.
func around(addr, distance uint64) arch.Range {
	return arch.Range{Start: addr - min(addr, distance), End: addr + min(^addr, distance)}
}

// inArena calls add with arenas that a jump from near reaches, until one has
// room. want is how much code is still to come.
func (s *space) inArena(near, want uint64, add func(*arena) error) error {
	jump := s.engine.abi.Jump
	reach := jump.Reach - reachMargin
	for _, a := range slices.Backward(s.arenas) {
		if !a.full && a.reaches(near, jump) {
			if err := add(a); !errors.Is(err, errArenaFull) {
				return err
			}
		}
	}
	for want = max(want, usualArena); ; want *= 4 {
		a, err := s.newArena(near, reach, min(want, reach/4))
		if err != nil {
			return err
		}
		if err := add(a); !errors.Is(err, errArenaFull) {
			return err
		}
		if a.Len() < want {
			return fmt.Errorf("no memory that is large enough is near: %w", arch.ErrReach)
		}
	}
}

// newArena prefers to be well within reach, where it also serves the rest of
// the module, and reaches the module's data.
func (s *space) newArena(near, reach, size uint64) (*arena, error) {
	var err error
	for _, try := range [...]struct{ size, distance uint64 }{{size, reach / 2}, {size, reach}, {leastArena, reach}} {
		var r target.Region
		r, err = s.Alloc(target.Request{Use: target.Executable, Size: try.size, Within: around(near, try.distance)})
		if err == nil {
			a := &arena{Region: r, next: r.Start, routines: map[routineKey]*agent.Routine{}}
			s.arenas = append(s.arenas, a)
			return a, nil
		}
		if !errors.Is(err, arch.ErrReach) {
			break
		}
	}
	return nil, err
}

func (s *space) arenaAt(addr uint64) *arena {
	for _, a := range s.arenas {
		if a.Contains(addr) {
			return a
		}
	}
	return nil
}

// search returns the index of the first stub that ends after addr.
func (a *arena) search(addr uint64) int {
	return sort.Search(len(a.stubs), func(i int) bool { return a.stubs[i].addr+uint64(a.stubs[i].size) > addr })
}

// stubAt returns the stub, in use or retired, whose code has addr, or nil.
func (s *space) stubAt(addr uint64) *stub {
	if a := s.arenaAt(addr); a != nil {
		if i := a.search(addr); i < len(a.stubs) && a.stubs[i].addr <= addr {
			return a.stubs[i]
		}
	}
	return nil
}

func (s *space) retire(stubs ...*stub) {
	for _, st := range stubs {
		if st.addr != 0 && st.redirect == nil {
			s.retired = append(s.retired, st)
		}
	}
}

// reclaim offers the room of retired stubs again, once no thread is in them.
func (s *space) reclaim() {
	if len(s.retired) < reclaimAt {
		return
	}
	c := s.takeCensus()
	s.retired = slices.DeleteFunc(s.retired, func(st *stub) bool {
		if !c.complete || c.busy[st] {
			return false
		}
		a := s.arenaAt(st.addr)
		if a.vacant == nil {
			a.vacant = map[uint32][]*stub{}
		}
		a.vacant[st.size] = append(a.vacant[st.size], st)
		return true
	})
}
