//go:build linux && (amd64 || arm64 || ppc64le)

package suite

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ktext/ktext/internal/testenv"
	"github.com/ktext/ktext/kprobes"
	"github.com/ktext/ktext/target"
	"github.com/ktext/ktext/target/gdbremote"
	"github.com/ktext/ktext/target/process"
)

// patience bounds each wait for a program.
const patience = 2 * time.Minute

// machine is where programs run: here under ptrace, or behind qemu-user's stub.
type machine struct{ testenv.Toolchain }

var here = machine{map[string]testenv.Toolchain{"amd64": testenv.AMD64, "arm64": testenv.ARM64, "ppc64le": testenv.PPC64LE}[runtime.GOARCH]}

// each runs f here, and for big-endian ppc64, which has no kernel to boot.
func each(t *testing.T, f func(*testing.T, machine)) {
	t.Run("native", func(t *testing.T) { f(t, here) })
	if !inGuest() {
		t.Run("ppc64", func(t *testing.T) { f(t, machine{testenv.PPC64}) })
	}
}

// many is how deep a recursion goes, and how many threads come and go.
func (m machine) many() int {
	switch {
	case testenv.Full():
		return 2000
	case inGuest() || !m.Native():
		return 64
	}
	return 256
}

// run is one run of a program.
type run struct {
	target.Target
	t     *testing.T
	cmd   *exec.Cmd
	wait  func() (syscall.WaitStatus, error)
	stdin io.Writer
	pipe  *os.File
	out   *bufio.Reader
	said  strings.Builder
}

// prepare returns a run that is still to be started.
func (m machine) prepare(t *testing.T, cmd *exec.Cmd) (r *run, started func()) {
	in, stdin, err := os.Pipe()
	sure(err)
	pipe, out, err := os.Pipe()
	sure(err)
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.Dir = in, out, out, t.TempDir()
	cmd.Env = append(cmd.Environ(), "MANY="+strconv.Itoa(m.many()))
	r = &run{t: t, cmd: cmd, stdin: stdin, pipe: pipe, out: bufio.NewReader(pipe)}
	r.wait = func() (syscall.WaitStatus, error) {
		_ = cmd.Wait() // the status says it all
		return cmd.ProcessState.Sys().(syscall.WaitStatus), nil
	}
	t.Cleanup(func() {
		if cmd.Process != nil {
			_ = cmd.Process.Kill() // it has ended, unless the test failed
		}
		if r.Target != nil {
			r.Close()
		}
		stdin.Close()
		pipe.Close()
	})
	return r, func() { sure(errors.Join(in.Close(), out.Close())) }
}

// start starts a command that is not traced.
func (m machine) start(t *testing.T, cmd *exec.Cmd) *run {
	r, started := m.prepare(t, cmd)
	r.must(cmd.Start())
	started()
	return r
}

// launch returns a program of testdata that is held at its start.
func (m machine) launch(t *testing.T, program string, args ...string) *run {
	t.Helper()
	r, err := m.open(t, build(t, m.Toolchain, program), args...)
	r.must(err)
	return r
}

func (m machine) open(t *testing.T, path string, args ...string) (*run, error) {
	if m.Native() {
		r, started := m.prepare(t, exec.Command(path, args...))
		p, err := process.Launch(r.cmd)
		if started(); err == nil {
			r.Target, r.wait = p, p.Wait
		}
		return r, err
	}
	socket := filepath.Join(builtDir, "stub")
	defer os.Remove(socket)
	r := m.start(t, m.Emulate(t, append([]string{"-cpu", "power10", "-g", socket, path}, args...)...))
	for deadline := time.Now().Add(patience); ; time.Sleep(time.Millisecond) {
		p, err := gdbremote.Dial(socket, path)
		if err == nil {
			r.Target = p
		}
		if !errors.Is(err, syscall.ENOENT) && !errors.Is(err, syscall.ECONNREFUSED) || time.Now().After(deadline) {
			return r, err
		}
	}
}

// attach joins a program that start has started.
func (r *run) attach() {
	r.t.Helper()
	p, err := process.Attach(r.cmd.Process.Pid)
	r.must(err)
	r.Target, r.wait = p, p.Wait
}

// detach lets go of a program that attach has joined.
func (r *run) detach() {
	r.t.Helper()
	r.must(r.Close())
	r.wait = func() (status syscall.WaitStatus, err error) {
		_, err = syscall.Wait4(r.cmd.Process.Pid, &status, 0, nil)
		return status, err
	}
}

func (r *run) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatalf("%v\n%s", err, r.tail())
	}
}

// tail returns the last that the program said, without its expectations.
func (r *run) tail() string {
	var lines []string
	for line := range strings.Lines(r.said.String()) {
		if !strings.HasPrefix(line, "expect ") {
			lines = append(lines, line)
		}
	}
	if len(lines) > 30 {
		lines = append(lines[:20], lines[len(lines)-10:]...)
	}
	return strings.Join(lines, "")
}

// session returns a session that has the points.
func (r *run) session(points ...kprobes.Point) *kprobes.Session {
	r.t.Helper()
	s, err := kprobes.New(r.Target)
	r.must(err)
	r.t.Cleanup(func() { s.Close() })
	if len(points) > 0 {
		r.must(s.Register(points...))
	}
	return s
}

// until resumes the program, and reads up to a line or, given none, to the end.
func (r *run) until(want string) {
	r.t.Helper()
	if r.Target != nil {
		if err := r.Resume(); !errors.Is(err, target.ErrGone) {
			r.must(err)
		}
	}
	r.must(r.pipe.SetReadDeadline(time.Now().Add(patience)))
	for {
		line, err := r.out.ReadString('\n')
		r.said.WriteString(line)
		if err == io.EOF && want == "" || line == want+"\n" && want != "" {
			return
		}
		r.must(err)
	}
}

// release answers a program that is ready.
func (r *run) release() { get(io.WriteString(r.stdin, "\n")) }

// finish lets the program run to its end, which must be a good one.
func (r *run) finish() {
	r.t.Helper()
	r.until("")
	status, err := r.wait()
	if r.must(err); status != 0 {
		r.must(fmt.Errorf("the program ended with status %#x", int(status)))
	}
}

// results returns what the program has computed for the test to check.
func (r *run) results() (results []string) {
	for line := range strings.Lines(r.said.String()) {
		if result, ok := strings.CutPrefix(line, "result "); ok {
			results = append(results, strings.TrimSpace(result))
		}
	}
	return results
}

// tally is what happens to one function. again counts the runs of its first
// instruction that begin no call.
type tally struct{ calls, returns, again uint64 }

// expected returns the program's own account of its calls.
func (r *run) expected() map[string]tally {
	all := map[string]tally{}
	for line := range strings.Lines(r.said.String()) {
		var name string
		var n tally
		if _, err := fmt.Sscanf(line, "expect %s %d %d %d", &name, &n.calls, &n.returns, &n.again); err == nil {
			all[name] = tally{all[name].calls + n.calls, all[name].returns + n.returns, all[name].again + n.again}
		}
	}
	return all
}

// module returns the first module whose name starts with prefix.
func (r *run) module(prefix string) (found target.Module) {
	r.t.Helper()
	r.must(r.Stop(func(spaces []target.Space) error {
		modules, err := spaces[0].Modules()
		for _, found = range modules {
			if strings.HasPrefix(found.Object.Name(), prefix) {
				return nil
			}
		}
		return errors.Join(fmt.Errorf("%s is not loaded", prefix), err)
	}))
	return found
}

// checkRestored compares the text of every module with its file.
func (r *run) checkRestored() {
	r.t.Helper()
	r.must(r.Stop(func(spaces []target.Space) error {
		modules, err := spaces[0].Modules()
		for _, m := range modules {
			for _, code := range m.Object.Text() {
				found := make([]byte, len(code.Bytes))
				if err := spaces[0].Read(m.Bias+code.Addr, found); err != nil || !bytes.Equal(found, code.Bytes) {
					return errors.Join(fmt.Errorf("the text of %s is not restored", m.Object.Name()), err)
				}
			}
		}
		return err
	}))
}

func (r *run) checkClean(s *kprobes.Session) {
	r.t.Helper()
	if r.must(errors.Join(s.Err(), r.Err())); s.Lost() != 0 {
		r.t.Errorf("%d hits were lost", s.Lost())
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}
