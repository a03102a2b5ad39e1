//go:build linux && (amd64 || arm64 || ppc64le)

package suite

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/kprobes"
	"github.com/ktext/ktext/target"
	"github.com/ktext/ktext/target/process"
)

// tracerEnv makes this program a tracer of the program that it names.
const tracerEnv = "KTEXT_SUITE_TRACER"

// traceUntilKilled shares its streams with a program that it fills with jumps.
func traceUntilKilled(path string) {
	cmd := exec.Command(path, "busy", "plain", "signals", "masks", "threads", "libraries", "forks")
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	p := get(process.Launch(cmd))
	s := get(kprobes.New(p))
	if filepath.Base(path) == "gopher" {
		moveFaults(p, s)
	} else {
		jumpInBusy(s)
	}
	sure(p.Resume())
	time.Sleep(patience)
	os.Exit(1)
}

// moveFaults puts a jump wherever one fits in the Go functions that fault.
func moveFaults(p *process.Process, s *kprobes.Session) {
	r := &run{Target: p}
	sure(p.Stop(func(spaces []target.Space) error {
		for _, in := range r.instructions(get(spaces[0].Modules())[0], func(name string) bool {
			return slices.Contains([]string{"main.framed", "main.large", "main.leaf", "main.p_loads"}, name)
		}) {
			probe := &kprobes.Probe{Module: "gopher", Addr: in.Addr}
			sure(s.Register(probe))
			if mode, _ := probe.Mode(); mode == kprobes.Trap {
				sure(s.Unregister(probe))
			}
		}
		return nil
	}))
}

func jumpInBusy(session *kprobes.Session) {
	var points []kprobes.Point
	for _, s := range busy {
		for _, tier := range []tier{actionTier, recordTier, handlerTier, returnTier} {
			point, _ := tier.point(s, kprobes.TrapsIfOwned)
			points = append(points, point)
		}
	}
	// One thread is left waiting for a handler, and the other behind it.
	var hits atomic.Uint64
	points = append(points, &kprobes.Probe{Symbol: "p_steps", Pre: func(h kprobes.Hit) kprobes.Verdict {
		if hits.Add(1) == 50 {
			*h.Regs() = arch.Regs{}
			fmt.Println("stuck")
			time.Sleep(patience)
		}
		return kprobes.Continue
	}})
	sure(session.Register(points...))
	for _, c := range kprobes.Counts(points...) {
		if c.Mode <= kprobes.Trap {
			panic(c.Why)
		}
	}
}

func TestProgramOutlivesItsTracer(t *testing.T) {
	build(t, here.Toolchain, "libplug.so")
	for program, moment := range map[string]string{"hard": "stuck", "gopher": "ready"} {
		t.Run(program, func(t *testing.T) {
			cmd := exec.Command(get(os.Executable()))
			cmd.Env = append(os.Environ(), tracerEnv+"="+build(t, here.Toolchain, program))
			r := here.start(t, cmd)
			r.until(moment)
			r.must(cmd.Process.Kill())
			if get(r.wait()).Signal() != syscall.SIGKILL {
				r.must(errors.New("the tracer ended by itself"))
			}
			r.release()
			r.until("passed")
		})
	}
}
