//go:build linux && (amd64 || arm64 || ppc64le)

package process_test

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/internal/inject"
	"github.com/ktext/ktext/internal/testenv"
	"github.com/ktext/ktext/target"
	"github.com/ktext/ktext/target/process"
)

// builtEnv names a folder of subjects built elsewhere, for a machine without a compiler.
const builtEnv = "KTEXT_TEST_SUBJECTS"

var subjectFlags = map[string][]string{"subject": nil, "static": {"-static"}}

func buildSubject(t testing.TB, c testenv.Toolchain, name string) string {
	return c.Build(t, name, append([]string{"-O1", "-pthread", "testdata/subject.c"}, subjectFlags[name]...)...)
}

func native() testenv.Toolchain {
	return map[string]testenv.Toolchain{"amd64": testenv.AMD64, "arm64": testenv.ARM64, "ppc64le": testenv.PPC64LE}[runtime.GOARCH]
}

var built = map[string][]byte{}

// subject returns the path of the test's own copy of a program.
func subject(t testing.TB, name string) string {
	t.Helper()
	if built[name] == nil {
		path := filepath.Join(os.Getenv(builtEnv), name)
		if os.Getenv(builtEnv) == "" {
			path = buildSubject(t, native(), name)
		}
		built[name] = get(os.ReadFile(path))
	}
	path := filepath.Join(t.TempDir(), name)
	must(t, os.WriteFile(path, built[name], 0o755))
	return path
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// get is must for a value. It panics, since it may run on the tracer's thread.
func get[T any](v T, err error) T {
	sure(err)
	return v
}

func sure(err error) {
	if err != nil {
		panic(err)
	}
}

// run is a subject, with pipes to it.
type run struct {
	*process.Process
	t   testing.TB
	cmd *exec.Cmd
	in  io.Closer
	out *bufio.Reader
}

// prepare makes the command, and has begin start it.
func prepare(t testing.TB, begin func(*run), path string, args ...string) *run {
	inR, inW, err := os.Pipe()
	must(t, err)
	outR, outW, err := os.Pipe()
	must(t, err)
	r := &run{t: t, cmd: exec.Command(path, args...), in: inW, out: bufio.NewReader(outR)}
	r.cmd.Stdin, r.cmd.Stdout, r.cmd.Stderr = inR, outW, os.Stderr
	t.Cleanup(func() {
		if r.cmd.Process != nil {
			_ = r.cmd.Process.Kill()
		}
		if r.Process != nil {
			r.Close()
		}
		inW.Close()
		outR.Close()
	})
	defer inR.Close()
	defer outW.Close()
	begin(r)
	return r
}

func launch(t testing.TB, args ...string) *run { return launchPath(t, subject(t, "subject"), args...) }

func launchPath(t testing.TB, path string, args ...string) *run {
	return prepare(t, func(r *run) { r.Process = get(process.Launch(r.cmd)) }, path, args...)
}

// start runs a subject untraced.
func start(t testing.TB, path string, args ...string) *run {
	return prepare(t, func(r *run) { must(t, r.cmd.Start()) }, path, args...)
}

func (r *run) attach() *run {
	r.t.Helper()
	var err error
	r.Process, err = process.Attach(r.cmd.Process.Pid)
	must(r.t, err)
	return r
}

func (r *run) expect(want string) *run {
	r.t.Helper()
	if line, err := r.out.ReadString('\n'); line != want+"\n" {
		r.t.Fatalf("the program said %q (%v), want %q", line, err, want)
	}
	return r
}

// stop calls f with the first space, inside Stop.
func (r *run) stop(f func(s target.Space)) {
	r.t.Helper()
	must(r.t, r.Stop(func(spaces []target.Space) error {
		f(spaces[0])
		return nil
	}))
}

// finish lets the program run to its end, which must be a success.
func (r *run) finish() {
	r.t.Helper()
	must(r.t, r.Resume())
	if status, err := r.Wait(); status != 0 || err != nil || r.Err() != nil {
		r.t.Fatalf("the program ended with status %#x, %v, %v", status, err, r.Err())
	}
	must(r.t, r.Close())
}

// finishUntraced is finish for a program that we have let go.
func (r *run) finishUntraced() {
	r.t.Helper()
	r.in.Close()
	must(r.t, r.cmd.Wait())
}

// eventually waits for something that no event announces.
func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("never saw that %s", what)
		}
	}
}

// states returns the state of each thread of a process, such as "SRt".
func states(pid int) (all string) {
	for _, path := range get(filepath.Glob(fmt.Sprintf("/proc/%d/task/*/stat", pid))) {
		if stat, err := os.ReadFile(path); err == nil {
			all += string(stat[strings.LastIndexByte(string(stat), ')')+2])
		}
	}
	return all
}

func (r *run) signal(sig syscall.Signal) { must(r.t, syscall.Kill(r.cmd.Process.Pid, sig)) }

func symbol(s target.Space, name string) uint64 { return inject.Symbol(get(s.Modules())[0], name) }

// recorder is an observer that traps leaf in every space and does its work.
type recorder struct {
	p   *process.Process
	abi *arch.ABI

	onTrap func(target.Thread)

	mu                  sync.Mutex
	hits, signals       int
	faults              int
	forks, execs, ended int
	threads             map[int]bool
	started             int
	traps               map[target.Space]trap
	busy                bool
}

// trap is where leaf is in a space, and what it had there if it is armed.
type trap struct {
	addr uint64
	old  []byte
}

func observe(p *process.Process) *recorder {
	o := &recorder{p: p, abi: p.Backend().(arch.Prober).ABI(), threads: map[int]bool{}, traps: map[target.Space]trap{}}
	sure(p.Stop(func(spaces []target.Space) error {
		p.Observe(o)
		for _, s := range spaces {
			o.arm(s, true)
			for _, t := range s.Threads() {
				o.threads[t.ID()] = true
			}
		}
		return nil
	}))
	return o
}

// arm sets or clears the trap. It ignores errors: a space may die at any time.
func (o *recorder) arm(s target.Space, on bool) {
	tr := o.traps[s]
	if tr.addr == 0 {
		modules, err := s.Modules()
		if err != nil {
			return
		}
		tr.addr = inject.Symbol(modules[0], "leaf")
	}
	if on && tr.old == nil && tr.addr != 0 {
		tr.old = make([]byte, len(o.abi.Trap))
		_ = s.Read(tr.addr, tr.old)
		_ = s.Write(tr.addr, o.abi.Trap)
	} else if !on {
		_ = s.Write(tr.addr, tr.old)
		tr.old = nil
	}
	o.traps[s] = tr
}

func (o *recorder) armAll(on bool) error {
	return o.p.Stop(func(spaces []target.Space) error {
		for _, s := range spaces {
			o.arm(s, on)
		}
		return nil
	})
}

func (o *recorder) count() int {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.hits
}

func (o *recorder) Trap(t target.Thread, addr uint64) bool {
	if tr := o.traps[t.Space()]; addr != tr.addr || tr.old == nil {
		return false
	}
	if o.busy {
		panic("calls of Trap overlap")
	}
	if o.busy = true; o.onTrap != nil {
		o.onTrap(t)
	}
	o.busy = false
	var r arch.Regs
	abi := o.abi
	_ = t.Regs(&r)
	r[abi.Result] = r[abi.Args[0]] + 1
	if abi.Link == arch.NoReg {
		r[abi.PC], _ = inject.Word(o.p.Backend(), t.Space(), r[abi.SP])
		r[abi.SP] += 8
	} else {
		r[abi.PC] = r[abi.Link]
	}
	_ = t.SetRegs(&r)
	o.mu.Lock()
	defer o.mu.Unlock()
	o.hits++
	return true
}

func (o *recorder) Signal(_ target.Thread, fault bool) {
	if o.signals++; fault {
		o.faults++
	}
}

func (o *recorder) ThreadStarted(t, _ target.Thread) {
	if o.threads[t.ID()] {
		panic("a thread started twice")
	}
	o.threads[t.ID()] = true
	o.started++
}

func (o *recorder) ThreadEnded(_ target.Space, id int) {
	if !o.threads[id] {
		panic("a thread ended that had not started")
	}
	delete(o.threads, id)
}

func (o *recorder) SpaceStarted(s, parent target.Space) {
	if parent != nil {
		o.forks++
		o.traps[s] = o.traps[parent]
		return
	}
	o.execs++
	o.arm(s, true)
}

func (o *recorder) SpaceEnded(s target.Space) {
	o.ended++
	delete(o.traps, s)
}

func (o *recorder) ModulesChanged(target.Space) {}

func (o *recorder) Closing() error {
	return o.p.Stop(func([]target.Space) error {
		o.p.Observe(nil)
		return o.armAll(false)
	})
}
