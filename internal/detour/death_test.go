//go:build linux && amd64

package detour_test

import (
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"github.com/ktext/ktext/internal/detour"
	"github.com/ktext/ktext/internal/testenv"
	"github.com/ktext/ktext/target/process"
)

// doomed holds a process's number, and the edit after which its tracer dies.
const doomed = "KTEXT_DOOMED"

func TestProgramSurvivesADeathAfterAnyEdit(t *testing.T) {
	if job := os.Getenv(doomed); job != "" {
		hookUntilDeath(t, job)
		return
	}
	program := testenv.AMD64.Build(t, "narrow", "-O2", "-pthread", "testdata/narrow.c")
	s := &session{tb: t}
	for edit := 1; ; edit++ {
		subject := exec.Command(program)
		in, err := subject.StdinPipe()
		s.must(err)
		out, err := subject.StdoutPipe()
		s.must(err)
		s.must(subject.Start())
		_, err = out.Read(make([]byte, 1))
		s.must(err)

		tracer := exec.Command("/proc/self/exe", "-test.run=^"+t.Name()+"$")
		tracer.Env = append(os.Environ(), fmt.Sprint(doomed, "=", subject.Process.Pid, " ", edit))
		said, tracerErr := tracer.CombinedOutput()
		s.must(in.Close())
		if err := subject.Wait(); err != nil {
			t.Errorf("after a death at edit %d, the program ended with %v", edit, err)
		}
		if tracer.ProcessState.Exited() {
			if tracerErr != nil || edit < 5 {
				t.Errorf("the tracer ended before edit %d: %v\n%s", edit, tracerErr, said)
			}
			return
		}
	}
}

func hookUntilDeath(t *testing.T, job string) {
	s := &session{tb: t}
	var pid, edits int
	_, err := fmt.Sscan(job, &pid, &edits)
	s.must(err)
	s.process, err = process.Attach(pid)
	s.must(err)
	s.acquire()
	s.AfterEachEdit(func() {
		if edits--; edits == 0 {
			s.must(syscall.Kill(os.Getpid(), syscall.SIGKILL))
		}
	})
	dawdle, entry, inner := s.hook("dawdle", &detour.Count{}, 0), s.hook("tight", &detour.Count{}, 0), s.hook("tight", &detour.Count{}, 0)
	inner.Addr += 2 // in the window that has the pad of the entry
	for _, h := range []*detour.Hook{dawdle, entry, inner} {
		s.must(s.Change([]*detour.Hook{h}, nil))
	}
	s.must(s.Change(nil, []*detour.Hook{inner}))
	s.must(s.process.Close())
}
