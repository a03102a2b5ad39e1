//go:build linux && (amd64 || arm64 || ppc64le)

package suite

import (
	"errors"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/internal/flow"
	"github.com/ktext/ktext/internal/procfs"
	"github.com/ktext/ktext/internal/testenv"
	"github.com/ktext/ktext/kprobes"
	"github.com/ktext/ktext/target"
)

// busy lists the functions that the case of that name calls from its threads.
var busy = []subject{{"", "p_leaf"}, {"", "p_steps"}, {"", "p_switch"}, {"", "p_even"}, {"", "p_odd"}}

func in(module string, subjects []subject) (list []subject) {
	for _, s := range subjects {
		list = append(list, subject{module, s.name})
	}
	return list
}

// await returns once a counter has gone up.
func (r *run) await(count func() uint64) {
	r.t.Helper()
	from := count()
	r.eventually("the probe does not fire", func() bool { return count() >= from+3 })
}

func (r *run) eventually(otherwise string, holds func() bool) {
	r.t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			r.must(errors.New(otherwise))
		}
	}
}

// startBusy returns an untraced program whose threads are at work.
func startBusy(t *testing.T, path string) *run {
	r := here.start(t, exec.Command(path, "busy"))
	r.until("ready")
	return r
}

func TestDetachingRacesWithHits(t *testing.T) {
	r := startBusy(t, build(t, here.Toolchain, "hard"))
	tiers := affordableTiers()
	for i, tier := range append(tiers, tiers...) {
		r.attach()
		w := tier.watch(r, in("hard", busy))
		var seen atomic.Uint64
		witness := r.session(&kprobes.Probe{Symbol: "p_steps", Pre: counter(&seen)})
		if r.await(seen.Load); i < len(tiers) {
			r.must(errors.Join(w.close(), witness.Close()))
			r.checkRestored()
		}
		r.detach()
		r.must(witness.Err())
	}
	r.attach()
	r.checkRestored()
	r.detach()
	r.release()
	r.finish()
}

// Probes that stay count exactly while others come and go all around them.
func TestCountsHoldThroughChanges(t *testing.T) {
	tiers := []tier{actionTier, handlerTier, returnTier, graphTier}
	if sparing() {
		tiers = tiers[:2]
	}
	for _, tier := range tiers {
		t.Run(tier.name, func(t *testing.T) {
			r := here.launch(t, "hard", "busy")
			w := tier.watch(r, in("hard", busy))
			insns := r.instructions(r.module("hard"), func(name string) bool { return name == "p_steps" || name == "p_leaf" || name == "p_even" })
			var seen atomic.Uint64
			s := r.session(&kprobes.Probe{Symbol: "p_odd", Pre: counter(&seen)})
			r.until("ready")
			random := rand.New(rand.NewPCG(1, 2))
			probes := make([]*kprobes.Probe, len(insns))
			for round := range 20 + here.many()/10 {
				i := random.IntN(len(insns))
				if probes[i] != nil {
					r.must(s.Unregister(probes[i]))
					probes[i] = nil
					continue
				}
				probes[i] = styles[random.IntN(len(styles))].probe("hard", insns[i].Addr, new(atomic.Uint64))
				r.must(s.Register(probes[i]))
				if round%8 == 0 {
					r.must(s.SetOptimization(random.IntN(3) > 0))
					r.await(seen.Load)
				}
			}
			r.release()
			r.finish()
			w.check()
			equal(t, "hits of the witness", seen.Load(), r.expected()["p_odd"].calls)
		})
	}
}

func TestProbingAroundASignalFrame(t *testing.T) {
	each(t, func(t *testing.T, m machine) {
		for _, tier := range affordableTiers() {
			t.Run(tier.name, func(t *testing.T) {
				r := m.launch(t, "hard", "parked_in_text")
				r.until("ready")
				w := tier.watch(r, []subject{{"hard", "p_faults_later"}})
				r.release()
				r.finish()
				w.check()
			})
		}
	})
}

// inLibc returns the instructions of a function, and which is its local entry.
func (r *run) inLibc(name string) (insns []arch.Insn, entry int) {
	libc := r.module("libc.so.6")
	f := libc.Object.Funcs()[target.FuncAt(libc.Object.Funcs(), libc.Object.Lookup(name)[0].Addr)]
	insns = r.instructions(libc, func(name string) bool { return name == f.Name })
	entry, _ = flow.Index(insns, f.Start+uint64(f.Local))
	return insns, entry
}

func TestSignalInAMovedSystemCall(t *testing.T) {
	if here.Arch == "arm64" {
		t.Skip("its kernel restarts or fails the call by the address that it was made from")
	}
	for _, style := range styles[:3] { // a post handler has to stay in the copy
		r := here.launch(t, "hard", "interrupted_call")
		insns, _ := r.inLibc("sigsuspend")
		s := r.session(style.probes("libc.so.6", insns)...)
		r.finish()
		r.checkClean(s)
	}
}

// A thread is blocked in the text as probes come, and in a copy as they go.
func TestProbingAroundABlockedCall(t *testing.T) {
	r := here.launch(t, "hard", slices.Repeat([]string{"waits"}, 2*len(styles)+1)...)
	insns, entry := r.inLibc("read")
	blocked := func() {
		r.until("ready")
		r.eventually("it does not block", func() bool {
			call, ok := procfs.ReadCall(r.cmd.Process.Pid)
			return ok && call.Number == syscall.SYS_READ
		})
	}
	for _, style := range styles {
		points := style.probes("libc.so.6", insns)
		blocked()
		s := r.session(points...)
		r.release()
		blocked()
		equal(t, string(style)+" hits", kprobes.Counts(points[entry])[0].Hits, 1)
		r.must(s.Close())
		r.checkRestored()
		r.release()
	}
	r.release()
	r.finish()
}

func TestTrapsInAProgramThatBlocksThem(t *testing.T) {
	r := here.start(t, exec.Command(build(t, here.Toolchain, "hard"), "trap_blocked_before"))
	r.until("ready")
	r.attach()
	w := postTier.watch(r, []subject{{"hard", "p_leaf"}})
	r.release()
	r.finish()
	w.check()
}

func TestClosingUnderASignalFrame(t *testing.T) {
	for _, tier := range []tier{actionTier, handlerTier, graphTier} {
		t.Run(tier.name, func(t *testing.T) {
			r := here.launch(t, "hard", "parked_in_a_hook")
			w := tier.watch(r, []subject{{"hard", "p_leaf"}})
			r.until("ready")
			t.Parallel() // each waits a while for the thread to leave
			r.must(w.close())
			r.checkRestored()
			r.must(r.Close())
			r.release()
			r.finish()
		})
	}
}

func TestTargetDiesInMidChange(t *testing.T) {
	for delay := range 4 {
		r := here.launch(t, "hard", "busy")
		s := r.session()
		r.until("ready")
		time.AfterFunc(time.Duration(delay)*3*time.Millisecond, func() { _ = r.cmd.Process.Kill() })
		for i, ended := 0, false; !ended; i++ {
			select {
			case <-r.Done():
				ended = true
			default:
			}
			p, _ := tiers[i%(len(tiers)-1)].point(busy[i%len(busy)], kprobes.TrapsIfOwned)
			if err := s.Register(p); err == nil {
				_ = s.Unregister(p) // it may die at any moment
			}
		}
		equal(t, "the end", get(r.wait()).Signal(), syscall.SIGKILL)
		r.must(s.Close())
	}
}

func TestProgramWhoseFileIsOutOfReach(t *testing.T) {
	for name, script := range map[string]string{
		"replaced":  `cp "$0" ./copy && exec ./copy busy`,
		"namespace": `mkdir own && exec unshare -rm sh -c 'mount -t tmpfs own own && cp "$0" own && exec own/hard busy' "$0"`,
	} {
		t.Run(name, func(t *testing.T) {
			for _, tool := range []string{"sh", "cp", "mkdir", "mount", "unshare"} {
				testenv.Tool(t, tool, "dash, coreutils, mount and util-linux")
			}
			if name == "namespace" && exec.Command("unshare", "-rm", "true").Run() != nil {
				t.Skip("this user cannot make a mount namespace")
			}
			r := here.start(t, exec.Command("sh", "-c", script, build(t, here.Toolchain, "hard")))
			r.until("ready")
			other := filepath.Join(r.cmd.Dir, "other")
			sure(os.WriteFile(other, get(os.ReadFile(build(t, here.Toolchain, "static"))), 0o755))
			sure(os.Rename(other, filepath.Join(r.cmd.Dir, "copy")))
			r.attach()
			p := &kprobes.Probe{Symbol: "p_leaf"}
			r.session(p)
			r.await(p.Hits)
			r.release()
			r.finish()
		})
	}
}

func TestAttachedProcessGetsNoTrapUnasked(t *testing.T) {
	r := startBusy(t, build(t, here.Toolchain, "hard"))
	r.attach()
	s := r.session()
	for _, subject := range here.subjects(t, "hard") {
		p := &kprobes.Probe{Symbol: subject.name}
		if err := s.Register(p); err != nil && !strings.Contains(err.Error(), "a trap would kill") {
			t.Error(err)
		} else if mode, _ := p.Mode(); mode == kprobes.Trap {
			t.Errorf("%s is a trap", subject.name)
		}
	}
	r.release()
	r.finish()
}
