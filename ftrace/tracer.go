package ftrace

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"sync"
	"syscall"
	"time"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/ftrace/filter"
	"github.com/ktext/ktext/ftrace/internal/recorder"
	"github.com/ktext/ktext/ftrace/tracefile"
	"github.com/ktext/ktext/internal/detour"
	"github.com/ktext/ktext/target"
)

// Options says what to trace. The zero value is the call graph of the main program.
type Options struct {
	Mode tracefile.Mode
	// Filter chooses functions, in the program and all its libraries, with the
	// patterns of package filter. If it is empty or starts with a !pat, it
	// starts from the main program's functions.
	Filter []string

	// These cut a graph down. Depth leaves out calls that are nested deeper,
	// MinDuration those that are shorter, and Under all but the calls of the
	// functions that it chooses and the calls within those.
	Depth       int
	MinDuration time.Duration
	Under       []string

	// AllowTraps lets an entry that has no room for a jump be a trap even in a
	// process that we did not start, which then does not survive our being killed,
	// or among more than a hundred chosen functions of a module.
	AllowTraps bool
}

func (o Options) check() error {
	switch {
	case o.Mode > tracefile.Stack:
		return refuse(syscall.EINVAL, "there is no trace mode %d", o.Mode)
	case o.Depth < 0 || o.MinDuration < 0:
		return refuse(syscall.EINVAL, "a depth or minimum duration cannot be negative")
	case o.Mode != tracefile.Graph && (o.Depth > 0 || o.MinDuration > 0 || len(o.Under) > 0):
		return refuse(syscall.EINVAL, "a depth, a minimum duration and tracing under a function need mode graph, not %s", o.Mode)
	}
	return nil
}

// A stack pointer this far from the open calls is taken to be on another stack.
const (
	programStackGap = 8 << 20
	kernelStackGap  = 16 << 10
)

// syncEvery bounds what a killed tracer loses.
const syncEvery = 100 * time.Millisecond

// Tracer records the calls of a running target.
type Tracer struct {
	target     target.Target
	engine     *detour.Engine
	prober     arch.Prober
	options    Options
	recorder   *recorder.Recorder
	now        func() uint64
	lostBefore uint64
	actions

	// These belong to the engine's lock.
	filter, under *filter.Filter
	seen          map[target.Object]bool
	modules       int // that have traced functions
	funcs         uint32
	hooks         []*detour.Hook
	unwatch       func()

	mu       sync.Mutex // never held in a call of the engine
	coverage Coverage
	counters []*detour.Hook

	written    []uint64 // the counts that are in the file
	wake       chan struct{}
	stop, done chan struct{}
	close      func() error
}

// Coverage is how much of what was chosen a tracer could see.
type Coverage struct {
	// Traced is the number of functions whose calls are recorded.
	Traced int
	// Untraced has the others.
	Untraced []Gap
	// Estimated has the traced functions with an exit that could not be hooked.
	// Their counts are exact, but some of their durations may be estimates.
	Estimated []Gap
	// Lost is the number of events missing from the trace, once it is closed.
	Lost uint64
}

// Gap is a function that is not wholly traced, and the reason.
type Gap struct {
	Function, Module string
	Why              error
}

// Trace starts recording into out, which [tracefile.Create] makes for a file. It
// follows the target's threads, forks, execs and libraries. A target that is
// held at its start is still to be resumed. If Trace fails, the target is as it was.
func Trace(t target.Target, out io.Writer, o Options) (*Tracer, error) {
	tr := &Tracer{
		target: t, options: o, seen: map[target.Object]bool{}, unwatch: func() {},
		wake: make(chan struct{}, 1), stop: make(chan struct{}), done: make(chan struct{}),
	}
	var filterErr, underErr, err error
	tr.filter, filterErr = filter.New(o.Filter...)
	tr.under, underErr = filter.New(o.Under...)
	if err := cmp.Or(o.check(), filterErr, underErr); err != nil {
		return nil, err
	}
	if tr.filter.Subtracts() {
		defer readAhead(t)()
	}
	if tr.engine, err = detour.Acquire(t); err != nil {
		return nil, err
	}
	tr.prober = t.Backend().(arch.Prober) // the engine needs one too
	if err := tr.engine.Do(func() error { return tr.start(out) }); err != nil {
		return nil, errors.Join(err, tr.detach(), tr.engine.Release())
	}
	tr.close = sync.OnceValue(tr.finish)
	go tr.keepWriting()
	return tr, nil
}

func (tr *Tracer) start(out io.Writer) error {
	clock := target.Clock{Hz: 1e9} // of the handlers that stand in for actions
	if tr.engine.RunsActions() {
		var err error
		if clock, err = tr.target.Clock(); err != nil {
			return err
		}
	}
	began := time.Now()
	ticks := func(d time.Duration) uint64 { return uint64(d.Seconds() * clock.Hz) }
	tr.now = func() uint64 { return clock.Ticks + ticks(time.Since(began)) }
	o := tr.options
	config := recorder.Config{
		Mode: o.Mode, Depth: o.Depth, MinTicks: ticks(o.MinDuration), Rooted: len(o.Under) > 0,
		StackGap: programStackGap, Now: tr.now, Wake: tr.wakeUp,
	}
	if tr.target.Caps().Kernel && tr.engine.RunsActions() {
		// Its clock stands still whenever we hold it, so ours is no guide.
		tr.now = func() uint64 {
			now, _ := tr.target.Clock() // It has worked before.
			return now.Ticks
		}
		config.StackGap, config.Now, config.LateEnds = kernelStackGap, tr.now, true
	}
	if tr.prober.ABI().Link == arch.NoReg {
		config.Pushed = 8
	}
	tr.recorder = recorder.New(tracefile.NewWriter(out, o.Mode, clock), config)
	tr.actions, tr.lostBefore = tr.newActions(), tr.engine.Lost()
	return tr.hookLoaded()
}

func (tr *Tracer) wakeUp() {
	select {
	case tr.wake <- struct{}{}:
	default:
	}
}

// keepWriting syncs the file until the tracer is closed or a write fails.
func (tr *Tracer) keepWriting() {
	defer close(tr.done)
	tick := time.NewTicker(syncEvery)
	defer tick.Stop()
	for tr.recorder.Sync(tr.engine.Flush) == nil {
		select {
		case <-tr.stop:
			return
		case <-tr.engine.Done():
			return
		case <-tr.wake:
		case <-tick.C:
			tr.writeCounts()
		}
	}
}

// writeCounts records the counters that have changed.
func (tr *Tracer) writeCounts() {
	tr.mu.Lock()
	counters := tr.counters
	tr.mu.Unlock()
	if len(counters) == 0 {
		return
	}
	hits := tr.engine.Counts(counters)
	tr.written = append(tr.written, make([]uint64, len(counters)-len(tr.written))...)
	for i := 0; i < len(counters); {
		// A function's entry comes first, and then its branches back to that.
		entry, calls := i, hits[i]
		_, fn := recorder.Untag(counters[i].Tag)
		for i++; i < len(counters) && counters[i].Tag == recorder.Tag(recorder.Again, fn); i++ {
			calls -= min(hits[i], calls)
		}
		if calls != tr.written[entry] {
			tr.written[entry] = calls
			tr.recorder.SetCount(fn, calls)
		}
	}
}

// Done is closed when the tracer has stopped writing: after [Tracer.Close] or the
// target's, or because of a failure, which Close then returns.
func (tr *Tracer) Done() <-chan struct{} { return tr.done }

// Close takes the hooks out of the target, which runs on, and ends the trace. It
// closes neither the target nor the writer.
func (tr *Tracer) Close() error { return tr.close() }

func (tr *Tracer) detach() error {
	return tr.engine.Do(func() error {
		tr.unwatch()
		select {
		case <-tr.target.Done():
			return nil // it has been restored, or is no more
		default:
			return tr.engine.Change(nil, tr.hooks)
		}
	})
}

func (tr *Tracer) finish() error {
	detachErr := tr.detach()
	now := tr.now()
	tr.coverYields()
	close(tr.stop)
	<-tr.done
	tr.engine.Flush()
	tr.writeCounts()
	lost, err := tr.recorder.Close(now, tr.engine.Lost()-tr.lostBefore)
	if err != nil {
		err = fmt.Errorf("the trace stops early: %w", err)
	}
	tr.mu.Lock()
	tr.coverage.Lost = lost
	tr.mu.Unlock()
	return cmp.Or(err, detachErr, tr.engine.Release(), tr.engine.Err())
}

// coverYields notes the functions that a kernel's own tracer took for a while.
func (tr *Tracer) coverYields() {
	if !tr.target.Caps().Kernel {
		return
	}
	var gaps Coverage
	for _, h := range tr.hooks {
		if kind, fn := recorder.Untag(h.Tag); kind == recorder.Entry && h.Yielded() {
			f := tr.recorder.Func(fn)
			gaps.Traced--
			gaps.Untraced = append(gaps.Untraced, Gap{f.Name, f.Module, detour.ErrHeld})
		}
	}
	tr.cover(gaps)
}

// Coverage says which functions have been traced so far.
func (tr *Tracer) Coverage() Coverage {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	return tr.coverage
}

// DisableStack keeps a tracer of [tracefile.Stack] from measuring until as many
// calls of [Tracer.EnableStack]. Like Linux's stack_tracer_disable it patches nothing.
func (tr *Tracer) DisableStack() {
	tr.engine.Flush()
	tr.recorder.DisableStack(1)
}

// EnableStack undoes one [Tracer.DisableStack].
func (tr *Tracer) EnableStack() error {
	tr.engine.Flush()
	if !tr.recorder.DisableStack(-1) {
		return refuse(syscall.EINVAL, "the stack tracer is not disabled")
	}
	return nil
}
