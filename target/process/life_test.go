//go:build linux && (amd64 || arm64 || ppc64le)

package process_test

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ktext/ktext/internal/inject"
	"github.com/ktext/ktext/internal/procfs"
	"github.com/ktext/ktext/internal/testenv"
	"github.com/ktext/ktext/target"
	"github.com/ktext/ktext/target/process"
)

func rounds(quick int) int {
	if testenv.Full() {
		return 20 * quick
	}
	return quick
}

func TestHeldAfterRelocationAndBeforeConstructors(t *testing.T) {
	check := func(r *run, s target.Space) {
		word := func(name string) uint64 { return get(inject.Word(r.Backend(), s, symbol(s, name))) }
		if word("constructed") != 0 {
			t.Error("a constructor has run")
		}
		for _, m := range get(s.Modules()) {
			if m.Object.Name() == "libc.so.6" && m.Contains(word("relocated")) && s.LoaderHook() != 0 {
				return
			}
		}
		t.Errorf("the pointer to puts is %#x, and not in libc", word("relocated"))
	}
	r := launch(t, "run", subject(t, "subject"), "calls")
	o := &afterExec{recorder: observe(r.Process), f: func(s target.Space) { check(r, s) }}
	r.stop(func(s target.Space) {
		check(r, s)
		r.Observe(o)
	})
	if r.finish(); o.execs != 1 {
		t.Errorf("%d execs, want 1", o.execs)
	}
}

type afterExec struct {
	*recorder
	f func(target.Space)
}

func (o *afterExec) SpaceStarted(s, parent target.Space) {
	o.f(s)
	o.recorder.SpaceStarted(s, parent)
}

func TestEventsAreExact(t *testing.T) {
	for _, c := range []struct {
		name, args                  string
		hits, threads, forks, execs int
	}{
		{"subject", "calls 100", 100, 0, 0, 0},
		{"static", "calls 100", 100, 0, 0, 0},
		{"subject", "threads 25", 2000, 200, 0, 0},
		{"subject", "family", 7, 4, 1, 1},
		{"static", "family", 7, 4, 1, 1},
		{"subject", "exec", 3, 5, 0, 1},
		{"subject", "sigtrap", 1, 0, 0, 0},
	} {
		t.Run(c.name+" "+c.args, func(t *testing.T) {
			r := launchPath(t, subject(t, c.name), strings.Fields(c.args)...)
			o := observe(r.Process)
			r.finish()
			if o.hits != c.hits || o.started != c.threads || o.forks != c.forks || o.execs != c.execs {
				t.Errorf("%d hits, %d threads, %d forks, %d execs; want %+v", o.hits, o.started, o.forks, o.execs, c)
			}
			if len(o.threads) != 0 || o.ended != 1+c.forks+c.execs {
				t.Errorf("threads %v never ended, and %d spaces did", o.threads, o.ended)
			}
		})
	}
}

func TestStatusAndStreams(t *testing.T) {
	for _, closeFirst := range []bool{false, true} {
		var out bytes.Buffer
		cmd := exec.Command(subject(t, "subject"), "exit", "7")
		cmd.Stdout = &out
		p := get(process.Launch(cmd))
		if closeFirst {
			must(t, p.Close())
		} else {
			must(t, p.Resume())
		}
		if status, err := p.Wait(); status.ExitStatus() != 7 || err != nil || out.String() != "out\n" {
			t.Errorf("status %#x, %v, output %q", status, err, &out)
		}
		must(t, p.Close())
		// Stop still works, and still nests.
		err := p.Stop(func([]target.Space) error {
			return p.Stop(func(spaces []target.Space) error {
				if len(spaces) != 0 {
					t.Error("spaces after the end")
				}
				return os.ErrExist
			})
		})
		if !errors.Is(err, os.ErrExist) {
			t.Errorf("Stop returned %v", err)
		}
	}
}

func TestInheritsNothingOfOurs(t *testing.T) {
	untraced := testenv.Output(t, exec.Command(subject(t, "subject"), "descriptors"))
	r := launch(t, "descriptors")
	r.finish()
	r.expect(strings.TrimSpace(untraced))
}

func TestFaultIsReportedAndDelivered(t *testing.T) {
	r := launch(t, "crash")
	o := observe(r.Process)
	must(t, r.Resume())
	if status := get(r.Wait()); status.Signal() != syscall.SIGSEGV || o.faults != 1 {
		t.Errorf("status %#x after %d faults", status, o.faults)
	}
}

func TestOtherChildrenAreLeftAlone(t *testing.T) {
	path := subject(t, "subject")
	var others []*exec.Cmd
	for range 8 {
		others = append(others, start(t, path, "calls").cmd)
	}
	launchPath(t, path, "family").finish()
	for _, cmd := range others {
		must(t, cmd.Wait())
	}
}

func TestDescendantsAreRestoredAndLetGo(t *testing.T) {
	r := launch(t, "daemon")
	observe(r.Process)
	r.finish()
	r.in.Close()
	r.expect("done")
}

func TestChildOfAParentKilledInForkIsFollowed(t *testing.T) {
	r := launch(t, "orphan")
	o, pid := observe(r.Process), r.cmd.Process.Pid
	// While we serve the trap, we cannot hear of the fork.
	o.onTrap = func(target.Thread) {
		o.onTrap = nil
		r.in.Close()
		for end := time.Now().Add(10 * time.Second); time.Now().Before(end) && len(procfs.Children(slices.Max(procfs.Tasks(pid)))) == 0; {
			time.Sleep(time.Millisecond)
		}
		_ = r.cmd.Process.Kill()
	}
	must(t, r.Resume())
	r.expect("child")
}

func TestLeaderEndsFirst(t *testing.T) {
	for _, launched := range []bool{true, false} {
		var r *run
		if launched {
			r = launch(t, "leaderless")
			must(t, r.Resume())
		} else {
			r = start(t, subject(t, "subject"), "leaderless")
		}
		r.expect("ready")
		eventually(t, "the leader ends", func() bool { return strings.Contains(states(r.cmd.Process.Pid), "Z") })
		if !launched {
			r.attach()
		}
		o := observe(r.Process)
		r.in.Close()
		if r.finish(); o.hits != 1 {
			t.Errorf("%d hits, want 1", o.hits)
		}
	}
}

func TestCloseAfterLeaderEnded(t *testing.T) {
	r := launch(t, "leaderless")
	must(t, r.Resume())
	r.expect("ready")
	eventually(t, "the leader ends", func() bool { return strings.Contains(states(r.PID()), "Z") })
	must(t, r.Close())
	r.in.Close()
	if status := get(r.Wait()); status != 0 {
		t.Errorf("status %#x", status)
	}
}

func TestJobControl(t *testing.T) {
	r := launch(t, "spin", "2")
	o := observe(r.Process)
	must(t, r.Resume())
	r.expect("ready")
	// paused reports whether the threads stay stopped, whatever we do to them.
	paused := func() bool {
		before := o.count()
		r.stop(func(s target.Space) { sure(s.Free(get(s.Alloc(target.Request{Size: 1})))) })
		time.Sleep(20 * time.Millisecond)
		return states(r.PID()) == "ttt" && o.count() == before
	}
	r.signal(syscall.SIGSTOP)
	eventually(t, "it stops", paused)
	r.signal(syscall.SIGCONT)
	hits := o.count()
	eventually(t, "it goes on", func() bool { return o.count() > hits })

	r.signal(syscall.SIGSTOP)
	eventually(t, "it stops again", paused)
	must(t, r.Close())
	eventually(t, "it stays stopped untraced", func() bool { return states(r.PID()) == "TTT" })
	must(t, r.attach().Close())
	eventually(t, "attaching leaves it stopped", func() bool { return states(r.PID()) == "TTT" })
	r.signal(syscall.SIGCONT)
	r.finishUntraced()
}

func TestSystemCallsRestart(t *testing.T) {
	r := start(t, subject(t, "subject"), "block").expect("ready")
	for range 10 {
		eventually(t, "all threads sleep", func() bool { return strings.Trim(states(r.cmd.Process.Pid), "S") == "" })
		r.attach().stop(func(s target.Space) { get(s.Alloc(target.Request{Size: 1})) })
		must(t, r.Close())
	}
	r.finishUntraced()
}

// Only a signal that has a handler makes epoll_wait fail, and each one does, also
// if it comes while the thread is stopped.
func TestOnlyHandlersInterruptCalls(t *testing.T) {
	r := start(t, subject(t, "subject"), "interrupted").expect("ready")
	asleep := func() { eventually(t, "it sleeps", func() bool { return states(r.cmd.Process.Pid) == "S" }) }
	asleep()
	r.attach()
	for _, watched := range []bool{false, true} {
		for _, during := range []func(target.Space){
			func(target.Space) {},
			func(s target.Space) { get(s.Alloc(target.Request{Size: 1})) },
		} {
			asleep()
			r.stop(func(s target.Space) {
				sure(s.(target.TrapWatcher).WatchTraps(watched))
				during(s)
			})
			asleep()
			r.signal(syscall.SIGCHLD)
			eventually(t, "it has been ignored", func() bool { return procfs.ReadStatus(r.PID()).Signals("ShdPnd") == 0 })
			asleep()
			r.stop(func(s target.Space) {
				r.signal(syscall.SIGUSR1)
				during(s)
			})
			r.expect("interrupted")
			asleep()
			r.signal(syscall.SIGUSR1)
			r.expect("interrupted")
		}
	}
	r.in.Close()
	r.finish()
}

func TestSleepEndsHoweverOftenItsThreadIsBorrowed(t *testing.T) {
	r := launch(t, "sleep")
	must(t, r.Resume())
	r.expect("ready")
	eventually(t, "the sleep ends", func() (ended bool) {
		_ = r.Stop(func(spaces []target.Space) error {
			if ended = len(spaces) == 0; ended {
				return nil
			}
			_, err := spaces[0].Alloc(target.Request{Size: 1})
			return err
		})
		return ended
	})
	r.finish()
}

func TestNoSignalIsLostOrRepeated(t *testing.T) {
	r := launch(t, "signals", "2000")
	must(t, r.Resume())
	for alive := true; alive; {
		_ = r.Stop(func(spaces []target.Space) error {
			if alive = len(spaces) > 0; alive {
				_, _ = spaces[0].Alloc(target.Request{Size: 1}) // it may have ended
			}
			return nil
		})
	}
	r.finish()
}

func TestTrapsRaceWithRemovalAndDetach(t *testing.T) {
	r := start(t, subject(t, "subject"), "spin", "3").expect("ready")
	for range rounds(15) {
		o := observe(r.attach().Process)
		for range 3 {
			hits := o.count()
			eventually(t, "the trap is hit", func() bool { return o.count() > hits })
			must(t, o.armAll(false))
			must(t, o.armAll(true))
		}
		must(t, r.Close())
	}
	r.finishUntraced()
}

func TestNoThreadStarves(t *testing.T) {
	r := start(t, subject(t, "subject"), "spin", "8").expect("ready").attach()
	o, seen := observe(r.Process), map[int]bool{}
	r.stop(func(target.Space) {
		o.onTrap = func(th target.Thread) {
			time.Sleep(50 * time.Microsecond) // long enough for the last thread to be back
			o.mu.Lock()
			defer o.mu.Unlock()
			seen[th.ID()] = true
		}
	})
	eventually(t, "every thread has had a turn", func() bool {
		o.mu.Lock()
		defer o.mu.Unlock()
		if len(seen) < 8 && o.hits > 1000 {
			t.Fatalf("only %d threads had a turn in %d traps", len(seen), o.hits)
		}
		return len(seen) == 8
	})
}

func TestStopFromInsideTheObserver(t *testing.T) {
	r := launch(t, "threads", "10")
	o := observe(r.Process)
	o.onTrap = func(target.Thread) {
		sure(r.Stop(func(spaces []target.Space) error {
			if n := len(spaces[0].Threads()); n > len(o.threads) {
				t.Errorf("%d threads, of which the observer knows %d", n, len(o.threads))
			}
			return o.armAll(true)
		}))
	}
	if r.finish(); o.hits != 800 {
		t.Errorf("%d hits, want 800", o.hits)
	}
}

func TestAttachWhileItForksAndExecs(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	r := start(t, subject(t, "subject"), "reexec")
	for range rounds(40) {
		observe(r.attach().Process)
		time.Sleep(time.Duration(random.IntN(3000)) * time.Microsecond)
		must(t, r.Close())
	}
	r.finishUntraced()
}

func TestDeathAtAnyMoment(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	path := subject(t, "subject")
	for i := range rounds(20) {
		r := launchPath(t, path, [][]string{{"spin", "2"}, {"threads", "100000"}}[i%2]...)
		observe(r.Process)
		must(t, r.Resume())
		time.AfterFunc(time.Duration(random.IntN(5000))*time.Microsecond, func() { _ = r.cmd.Process.Kill() })
		for alive := true; alive; {
			err := r.Stop(func(spaces []target.Space) error {
				if alive = len(spaces) > 0; !alive {
					return nil
				}
				_, err := spaces[0].Alloc(target.Request{Size: 1, Use: target.Private})
				return err
			})
			if err != nil && !errors.Is(err, target.ErrGone) {
				t.Fatal(err)
			}
		}
		if status := get(r.Wait()); status.Signal() != syscall.SIGKILL {
			t.Fatalf("status %#x", status)
		}
		must(t, r.Close())
	}
}

func TestNothingLeaks(t *testing.T) {
	path := subject(t, "subject")
	round := func() {
		p := get(process.Launch(exec.Command(path, "family")))
		observe(p)
		(&run{Process: p, t: t}).finish()
	}
	round()
	descriptors, goroutines := len(get(os.ReadDir("/proc/self/fd"))), runtime.NumGoroutine()
	for range 5 {
		round()
	}
	if n := len(get(os.ReadDir("/proc/self/fd"))); n > descriptors {
		t.Errorf("%d descriptors have become %d", descriptors, n)
	}
	eventually(t, "the goroutines end", func() bool { return runtime.NumGoroutine() <= goroutines })
	eventually(t, "the files are unmapped", func() bool {
		runtime.GC()
		return !bytes.Contains(get(os.ReadFile("/proc/self/maps")), []byte(path))
	})
}
