//go:build linux

package main

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/ktext/ktext/ftrace"
	"github.com/ktext/ktext/ftrace/report"
	"github.com/ktext/ktext/ftrace/tracefile"
	"github.com/ktext/ktext/kprobes"
	"github.com/ktext/ktext/target/process"
)

// driver takes random steps in one target, and then lets go of it.
type driver struct {
	rand    *rand.Rand
	program *program
	log     *journal
	subject *subject // nil if another process commands it
	traps   bool
	held    bool // the subject waits at its start
	onStep  func()
	doomed  atomic.Bool // the subject is being killed

	target   *process.Process
	session  *kprobes.Session
	points   []*point
	disarmed bool
	tracer   *ftrace.Tracer
	trace    bytes.Buffer
	ops      *ftrace.Ftrace
	wrong    atomic.Pointer[error] // what a handler has seen
}

func (d *driver) attach(pid int) (*process.Process, error) {
	d.announce()
	d.log.did("attach")
	p, err := process.Attach(pid)
	if err != nil {
		return nil, err
	}
	return p, d.drive(p)
}

func (d *driver) announce() {
	if d.onStep != nil {
		d.onStep()
	}
}

// drive closes p, whatever happens.
func (d *driver) drive(p *process.Process) (err error) {
	d.target = p
	if d.session, err = kprobes.New(p); err != nil {
		return errors.Join(err, p.Close())
	}
	// Some programs read their figures while they change their probes.
	var readers sync.WaitGroup
	quit, nap := make(chan struct{}), time.Millisecond+moment(d.rand)
	readers.Go(func() {
		for {
			select {
			case <-quit:
				return
			case <-time.After(nap):
				d.session.Flush()
				_, _ = d.session.List() // it fails once the target has gone
			}
		}
	})
	err = d.steps()
	began := time.Now()
	closeErr := d.close()
	fmt.Fprintln(d.log, "   which took", time.Since(began))
	close(quit)
	readers.Wait()
	if wrong := d.wrong.Load(); wrong != nil {
		return *wrong
	}
	if lost := d.session.Lost(); lost > 0 {
		return fmt.Errorf("%d hits were lost", lost)
	}
	return cmp.Or(errors.Join(closeErr, d.session.Err(), p.Err()), err)
}

func (d *driver) steps() error {
	if d.held {
		err := errors.Join(d.register(), d.target.Resume())
		if _, askErr := d.subject.ask(getBusy); err != nil || askErr != nil {
			return errors.Join(err, askErr)
		}
	}
	steps := []func() error{
		d.register, d.register, d.register, d.register, d.unregister, d.toggle, d.arm, d.optimize,
		d.switchTracer, d.switchCallback, d.count, d.count, d.disturb,
	}
	for range 1 + d.rand.IntN(10) {
		d.announce()
		if err := pick(d.rand, steps...)(); err != nil {
			return err
		}
		time.Sleep(moment(d.rand) / 16)
	}
	return nil
}

// close closes the target either first or last.
func (d *driver) close() (err error) {
	d.announce()
	first := d.rand.IntN(2) == 0
	if d.log.did("detach", first); first {
		err = d.target.Close()
	}
	if d.tracer != nil {
		err = errors.Join(err, d.switchTracer())
	}
	if d.ops != nil {
		err = errors.Join(err, d.switchCallback())
	}
	return errors.Join(err, d.session.Close(), d.target.Close())
}

func (d *driver) arm() error {
	d.disarmed = !d.disarmed && d.rand.IntN(2) == 0
	d.log.did("arm", !d.disarmed)
	return d.session.SetArmed(!d.disarmed)
}

func (d *driver) optimize() error {
	on := !d.traps || d.rand.IntN(2) == 0
	d.log.did("optimize", on)
	return unlessCrowded(d.session.SetOptimization(on))
}

// unlessCrowded takes a refusal as an answer if a trap would leave no room for
// the jump of a tracer or a callback, which have not asked for traps.
func unlessCrowded(err error) error {
	if errors.Is(err, syscall.EINVAL) && strings.Contains(err.Error(), "another probe would lose its place") {
		return nil
	}
	return err
}

// switchTracer starts a trace, or ends one and reads it.
func (d *driver) switchTracer() (err error) {
	if tracer := d.tracer; tracer != nil {
		d.log.did("end a trace")
		d.tracer = nil
		if err := tracer.Close(); err != nil {
			return err
		}
		r, err := tracefile.NewReader(&d.trace)
		if err == nil {
			_, err = report.Summarize(r, report.ByTotal)
		}
		return err
	}
	o := ftrace.Options{Mode: pick(d.rand, tracefile.Graph, tracefile.Graph, tracefile.Entry, tracefile.Count, tracefile.Stack)}
	if d.program.isGo() {
		o.Filter = []string{"main.*"}
	} else if d.rand.IntN(3) == 0 {
		o.Filter = []string{"work", "fib", "*:mod:libplugin", "pthread_*:mod:libc", "*fork*:mod:libc"}
	}
	d.log.did("trace", o.Mode, o.Filter)
	d.trace.Reset()
	d.tracer, err = ftrace.Trace(d.target, &d.trace, o)
	return err
}

// switchCallback attaches or detaches an ftrace callback.
func (d *driver) switchCallback() (err error) {
	if ops := d.ops; ops != nil {
		d.log.did("end a callback")
		d.ops = nil
		return ops.Close()
	}
	d.log.did("callback")
	if d.ops, err = ftrace.Attach(d.target, ftrace.Trampolines{}); err != nil {
		return err
	}
	_, err = d.ops.Register(ftrace.Ops{Filter: []string{d.program.Prefix + "mix"}, Func: func(c *ftrace.Call) {
		d.checkArgs(c.Arg(0), c.Arg(1))
	}})
	if errors.Is(err, syscall.EAGAIN) {
		return nil // a word on a stack may look like a waiting thread for ever
	}
	return err
}

// disturb has the subject exec, or stops it and lets it go on.
func (d *driver) disturb() error {
	if d.subject == nil {
		return nil
	}
	if d.rand.IntN(2) == 0 {
		d.log.did("exec")
		if _, err := d.subject.ask(rest, execAgain); err != nil {
			return err
		}
		err := d.register() // while the exec is under way
		_, askErr := d.subject.ask(getBusy)
		return cmp.Or(err, askErr)
	}
	d.log.did("stop and continue")
	signal := d.subject.cmd.Process.Signal
	stopErr, err, contErr := signal(syscall.SIGSTOP), d.register(), signal(syscall.SIGCONT)
	if d.doomed.Load() {
		return err
	}
	return errors.Join(stopErr, err, contErr)
}
