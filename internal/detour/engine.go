// Package detour places hooks in running code, and keeps the one record of who
// holds each byte of its text.
//
// A planner covers the hooks of each function with windows (plan.go). Each
// address space then gets a stub for every window (stub.go) in memory that it
// lends us (arena.go), and a jump or trap that leads there (place.go).
package detour

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/internal/agent"
	"github.com/ktext/ktext/internal/flow"
	"github.com/ktext/ktext/target"
)

// Engine places the hooks of one target. Its state belongs to whoever has the
// target stopped, so its methods may be called from any goroutine, and from
// handlers and watchers. A caller must not hold a lock that a watcher takes:
// [Engine.Do] is the lock to use.
type Engine struct {
	target  target.Target
	caps    target.Caps
	prober  arch.Prober
	emitter arch.Emitter // nil if the backend cannot emit
	abi     *arch.ABI
	// actions and handlers say what jumps can lead to in this target.
	actions, handlers bool

	objects  map[target.Object]*object
	spaces   []*space // changed under mu too
	watchers []*watcher
	kin      []Kin
	sinks    agent.Sinks
	counters atomic.Uint32
	overflow overflow
	attaches int64
	planner  planner
	shaper   flow.Shaper
	trapHit  Hit
	held     []arch.Range // by a kernel itself, as loaded
	closed   bool

	mu       sync.Mutex // guards the rest
	users    int
	families []*family
	totals   []uint64 // the counts of families that have ended
	lost     uint64
	err      error

	failed   atomic.Bool
	shutdown func() error
	done     chan struct{}
}

var engines = struct {
	sync.Mutex
	of map[target.Target]*Engine
}{of: map[target.Target]*Engine{}}

// Acquire returns the engine of a target, which all its users share.
func Acquire(t target.Target) (*Engine, error) {
	prober, ok := t.Backend().(arch.Prober)
	if !ok {
		return nil, fmt.Errorf("the %s backend cannot probe: %w", t.Backend().Info().Name, errors.ErrUnsupported)
	}
	for {
		engines.Lock()
		e := engines.of[t]
		if e == nil {
			e = newEngine(t, prober)
			engines.of[t] = e
		}
		engines.Unlock()
		if !e.addUser() {
			<-e.done
			continue
		}
		if err := t.Stop(e.start); err != nil {
			return nil, errors.Join(err, e.Release())
		}
		return e, nil
	}
}

func newEngine(t target.Target, prober arch.Prober) *Engine {
	e := &Engine{target: t, caps: t.Caps(), prober: prober, abi: prober.ABI(), done: make(chan struct{})}
	e.emitter, _ = prober.(arch.Emitter)
	e.planner.Engine, e.trapHit.Regs = e, new(arch.Regs)
	e.shutdown = sync.OnceValue(e.close)
	return e
}

// addUser fails if the engine is closing.
func (e *Engine) addUser() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.users < 0 {
		return false
	}
	e.users++
	return true
}

func (e *Engine) start(spaces []target.Space) error {
	if e.objects != nil {
		return nil
	}
	if len(spaces) == 0 {
		return target.ErrGone
	}
	e.objects = map[target.Object]*object{}
	if e.emitter != nil {
		e.actions, e.handlers = agent.Offers(spaces[0], e.caps)
	}
	e.target.Observe(observer{e})
	for _, s := range spaces {
		if err := e.addSpace(s); err != nil {
			return err
		}
	}
	return nil
}

// Release ends one use. The last restores the target and frees what it lent.
func (e *Engine) Release() error {
	e.mu.Lock()
	e.users--
	last := e.users <= 0
	if last {
		e.users = -1
	}
	e.mu.Unlock()
	if last {
		return e.shutdown()
	}
	return nil
}

// Do calls f with the target stopped. It may be called from within f.
func (e *Engine) Do(f func() error) error {
	return e.target.Stop(func([]target.Space) error { return f() })
}

// RunsActions reports whether [Count], [Mark] and [Record] work in the target.
func (e *Engine) RunsActions() bool { return e.actions }

// Done is closed once the engine has restored the target and let go of it:
// after the last Release, the target's Close, or a handler's panic.
func (e *Engine) Done() <-chan struct{} { return e.done }

// Err returns the first failure that had no caller to be reported to, such as
// a handler's panic.
func (e *Engine) Err() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.err
}

// note keeps a failure for Err. The end of a target is none.
func (e *Engine) note(err error) {
	if err == nil || errors.Is(err, target.ErrGone) {
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.err == nil {
		e.err = err
	}
}

// fail takes all the hooks out after a failure that leaves them unreliable.
func (e *Engine) fail(err error) {
	e.note(err)
	if !e.failed.Swap(true) {
		go func() { e.note(e.shutdown()) }()
	}
}

type watcher struct{ call func(target.Module, bool) }

// Watch calls f, with the target stopped, for each module that is loaded now,
// and later whenever a space loads or unloads one. A fork loads nothing. The
// same object comes again with each exec.
func (e *Engine) Watch(f func(m target.Module, loaded bool)) (cancel func(), err error) {
	w := &watcher{f}
	err = e.Do(func() error {
		if e.closed {
			return target.ErrGone
		}
		e.watchers = append(e.watchers, w)
		for _, s := range e.spaces {
			for _, l := range s.modules {
				f(l.Module, true)
			}
		}
		return nil
	})
	return func() {
		e.note(e.Do(func() error {
			e.watchers = slices.DeleteFunc(slices.Clone(e.watchers), func(other *watcher) bool { return other == w })
			return nil
		}))
	}, err
}

type (
	// Shape is where the calls of a function begin and end.
	Shape = flow.Shape
	// Exit is an instruction that may end a call.
	Exit = flow.Exit
	// ExitKind is how it does.
	ExitKind = flow.ExitKind
)

// The kinds of exit.
const (
	Return   = flow.Return
	Tail     = flow.Tail
	Indirect = flow.Indirect
	Again    = flow.Again
)

// Shape returns the entry and exits of the function with an index in
// [target.Object.Funcs]. It is called inside Do or a watcher, and the result is
// valid until the next call.
func (e *Engine) Shape(o target.Object, fn int) (Shape, error) {
	return e.shaper.Shape(e.object(o).flow(), fn)
}

// Entry returns the Entry of a function's Shape, more quickly.
func (e *Engine) Entry(o target.Object, fn int) (uint64, error) {
	return e.shaper.Entry(e.object(o).flow(), fn)
}

// Insns appends the instructions of a function. It is called as Shape is.
func (e *Engine) Insns(dst []arch.Insn, o target.Object, fn int) []arch.Insn {
	return e.object(o).flow().Insns(dst, fn)
}
