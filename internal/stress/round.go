//go:build linux

package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"runtime/pprof"
	"syscall"
	"time"

	"github.com/ktext/ktext/ftrace/filter"
	"github.com/ktext/ktext/target"
	"github.com/ktext/ktext/target/process"
)

// round is one subject, from its start to its end.
type round struct {
	seed    uint64
	rand    *rand.Rand
	program *program
	log     *journal
	subject *subject
	wait    func() (syscall.WaitStatus, error)
	killed  bool
}

func newRound(seed uint64, programs []*program) *round {
	r := &round{seed: seed, rand: rand.New(rand.NewPCG(seed, 0)), log: &journal{}}
	// The last program costs far more than the others.
	if r.program = programs[len(programs)-1]; r.rand.IntN(12) != 0 {
		r.program = pick(r.rand, programs[:len(programs)-1]...)
	}
	return r
}

func pick[T any](r *rand.Rand, from ...T) T { return from[r.IntN(len(from))] }

// moment returns up to some milliseconds, and short times as often as long.
func moment(r *rand.Rand) time.Duration { return time.Duration(r.Int64N(50_000 << r.IntN(10))) }

func (r *round) play() error {
	watchdog := time.AfterFunc(2*patience, func() {
		fmt.Fprintf(os.Stderr, "seed %d: the tracer hangs\n%s%s", r.seed, r.log, describeThreads(os.Getpid()))
		_ = pprof.Lookup("goroutine").WriteTo(os.Stderr, 2) // there is nobody else to tell
		os.Exit(1)
	})
	defer watchdog.Stop()
	before, err := ourHoldings()
	if err != nil {
		return err
	}
	r.log.did("round of " + r.program.Name)
	if r.subject, err = newSubject(r.program, r.log); err != nil {
		return err
	}
	err = pick(r.rand, r.launch, r.attach, r.attach, r.killSubject, r.killTracer)()
	r.subject.started()
	if r.wait == nil {
		return err
	}
	status, endErr := r.subject.end(r.wait)
	if endErr == nil && status != 0 && (!r.killed || status.Signal() != syscall.SIGKILL) {
		endErr = fmt.Errorf("the subject ended with the status %#x", int(status))
	}
	r.wait = nil // it may hold the target
	return cmp.Or(errors.Join(err, endErr), awaitOurHoldings(before))
}

// start runs the subject untraced, and returns what it holds before it is busy.
func (r *round) start() (holdings, error) {
	if err := r.subject.cmd.Start(); err != nil {
		return nil, err
	}
	r.subject.started()
	r.wait = r.subject.wait
	if _, err := r.subject.ask(ping); err != nil {
		return nil, err
	}
	before, err := holdingsOf(r.subject.pid(), r.program.isGo())
	_, askErr := r.subject.ask(getBusy)
	return before, errors.Join(err, askErr)
}

func (r *round) driver() *driver {
	return &driver{rand: r.rand, program: r.program, log: r.log, subject: r.subject, traps: true}
}

// launch has the subject traced from its start.
func (r *round) launch() error {
	r.log.did("launch")
	p, err := process.Launch(r.subject.cmd)
	if err != nil {
		return err
	}
	r.subject.started()
	r.wait = p.Wait
	d := r.driver()
	d.held = true
	if err := d.drive(p); err != nil {
		return err
	}
	return r.checkSubject(nil)
}

// attach joins the subject and lets it go, once or twice.
func (r *round) attach() error {
	before, err := r.start()
	for i := r.rand.IntN(4) / 3; err == nil && i >= 0; i-- {
		_, err = r.driver().attach(r.subject.pid())
	}
	if err != nil {
		return err
	}
	return r.checkSubject(before)
}

// checkSubject checks a subject that has been let go in good order.
func (r *round) checkSubject(before holdings) error {
	pid := r.subject.pid()
	if _, err := r.subject.ask(rest, getBusy, rest); err != nil {
		return err
	}
	if answer, err := r.subject.ask(countCalls); err != nil || answer != '1' {
		return cmp.Or(err, errors.New("a redirect has outlived its session"))
	}
	now, err := holdingsOf(pid, r.program.isGo())
	if before == nil {
		// It has never run untraced, but after an exec it does.
		_, execErr := r.subject.ask(ping)
		err = errors.Join(err, execErr, checkText(pid), checkLetGo(pid))
		if _, execErr = r.subject.ask(execAgain, ping); err == nil && execErr == nil {
			before, err = holdingsOf(pid, r.program.isGo())
		}
		return cmp.Or(err, execErr, now.beyond(before))
	}
	return errors.Join(err, now.beyond(before), checkText(pid), checkLetGo(pid))
}

// killSubject kills the subject while the tracer works on it.
func (r *round) killSubject() error {
	if _, err := r.start(); err != nil {
		return err
	}
	d, delay, killed := r.driver(), moment(r.rand), make(chan error)
	go func() {
		time.Sleep(delay)
		r.log.did("kill the subject")
		d.doomed.Store(true)
		killed <- r.subject.cmd.Process.Kill()
	}()
	p, err := d.attach(r.subject.pid())
	// A child that has execed may outlive the subject, and lack its symbols.
	outlived := errors.Is(err, syscall.ENOENT) || errors.As(err, new(*filter.Error))
	if d.doomed.Load() && (outlived || errors.Is(err, target.ErrGone) || errors.Is(err, syscall.ESRCH) || errors.Is(err, errDied)) {
		err = nil
	}
	r.killed = true
	r.wait = func() (syscall.WaitStatus, error) {
		// We are its parent too, so the tracer may have reaped it.
		status, err := r.subject.wait()
		if errors.Is(err, syscall.ECHILD) {
			if p != nil {
				return p.Wait()
			}
			return syscall.WaitStatus(syscall.SIGKILL), nil
		}
		return status, err
	}
	return errors.Join(err, <-killed)
}

// tracerJob is in the environment of a tracer that is there to be killed.
type tracerJob struct {
	Seed    uint64
	PID     int
	Program *program
}

const tracerVariable = "KTEXT_STRESS_TRACER"

// killTracer has another process trace the subject without traps, and kills it.
func (r *round) killTracer() error {
	if _, err := r.start(); err != nil {
		return err
	}
	job, err := json.Marshal(tracerJob{r.rand.Uint64(), r.subject.pid(), r.program})
	if err != nil {
		return err
	}
	tracer := exec.Command("/proc/self/exe")
	tracer.Env, tracer.Stderr = append(os.Environ(), tracerVariable+"="+string(job)), r.log
	steps, err := tracer.StdoutPipe()
	if err != nil {
		return err
	}
	if err := tracer.Start(); err != nil {
		return err
	}
	for range 1 + r.rand.IntN(10) {
		_, _ = steps.Read(make([]byte, 1)) // if it has failed, Wait says so
	}
	time.Sleep(moment(r.rand) / 4)
	r.log.did("kill the tracer")
	_ = tracer.Process.Kill() // likewise
	if err := tracer.Wait(); tracer.ProcessState.Exited() {
		return fmt.Errorf("the tracer failed: %w", err)
	}
	if _, err := r.subject.ask(rest, getBusy, countCalls, rest); err != nil {
		return err
	}
	return checkLetGo(r.subject.pid())
}

// serveAsTracer does not return in a process that killTracer has started. That
// prints a byte before each step.
func serveAsTracer() {
	var job tracerJob
	if json.Unmarshal([]byte(os.Getenv(tracerVariable)), &job) != nil {
		return
	}
	random := rand.New(rand.NewPCG(job.Seed, 0))
	for {
		d := &driver{rand: random, program: job.Program, log: &journal{echo: os.Stderr}, onStep: func() { fmt.Print(".") }}
		if _, err := d.attach(job.PID); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
	}
}
