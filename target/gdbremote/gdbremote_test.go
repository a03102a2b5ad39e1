//go:build linux

package gdbremote

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"math"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/internal/inject"
	"github.com/ktext/ktext/internal/rsp"
	"github.com/ktext/ktext/internal/testenv"
	"github.com/ktext/ktext/target"
)

func get[T any](v T, err error) T {
	sure(err)
	return v
}

func sure(err error) {
	if err != nil {
		panic(err)
	}
}

// guest is a program under an emulator. As an observer, it steps over traps.
type guest struct {
	*Program
	target.Observer
	t             *testing.T
	cmd           *exec.Cmd
	addr          string
	in            io.Closer
	out           *bufio.Reader
	hits, signals int
}

func emulate(t *testing.T, c testenv.Toolchain, path string, args ...string) *guest {
	dir := get(os.MkdirTemp("", "stub")) // a test's own is too long for a socket
	g := &guest{t: t, Observer: inject.OrNobody(nil), addr: filepath.Join(dir, "s")}
	g.cmd = c.Emulate(t, append([]string{"-g", g.addr, path}, args...)...)
	g.cmd.Dir = dir
	g.in, g.out = get(g.cmd.StdinPipe()), bufio.NewReader(get(g.cmd.StdoutPipe()))
	sure(g.cmd.Start())
	t.Cleanup(func() {
		_, _ = g.cmd.Process.Kill(), g.cmd.Wait()
		if g.Program != nil {
			g.Close()
		}
		os.RemoveAll(dir)
	})
	return g
}

func (g *guest) dial(path string) (err error) {
	for range 60000 {
		if g.Program, err = Dial(g.addr, path); !errors.Is(err, syscall.ENOENT) && !errors.Is(err, syscall.ECONNREFUSED) {
			break
		}
		time.Sleep(time.Millisecond)
	}
	return err
}

func (g *guest) stop(f func(s target.Space)) {
	g.t.Helper()
	if err := g.Stop(func(spaces []target.Space) error { f(spaces[0]); return nil }); err != nil {
		g.t.Fatal(err)
	}
}

func (g *guest) symbol(name string) uint64 {
	funcs, addr := g.space.main.Object.Funcs(), inject.Symbol(g.space.main, name)
	if i := target.FuncAt(funcs, addr-g.space.main.Bias); i >= 0 {
		addr += uint64(funcs[i].Local)
	}
	return addr
}

func (g *guest) trapLeaf() *guest {
	g.stop(func(s target.Space) { sure(s.(target.Breaker).SetTrap(g.symbol("leaf"))) })
	return g
}

func (g *guest) Trap(t target.Thread, _ uint64) bool {
	g.hits++
	return get(t.Step())
}

func (g *guest) Signal(target.Thread, bool) { g.signals++ }

func (g *guest) ready() *guest {
	sure(g.Resume())
	if line, _ := g.out.ReadString('\n'); line != "ready\n" {
		g.t.Fatalf("the program said %q", line)
	}
	return g
}

// finish runs the program to its end.
func (g *guest) finish() syscall.WaitStatus {
	g.t.Helper()
	_ = g.Resume() // it may have ended
	g.in.Close()
	status, err := g.Wait()
	if err != nil {
		g.t.Fatal(err)
	}
	return status
}

func (g *guest) succeed() {
	g.t.Helper()
	if status := g.finish(); status != 0 {
		g.t.Errorf("status %#x", status)
	}
}

// refused checks that the program is let go, and does its work all the same.
func (g *guest) refused(why string) {
	g.t.Helper()
	sure(g.Resume())
	if _, err := g.Wait(); !errors.Is(err, errors.ErrUnsupported) || !strings.Contains(err.Error(), why) {
		g.t.Errorf("got %v, want a refusal of %s", err, why)
	}
	if err := g.Close(); !errors.Is(err, errors.ErrUnsupported) {
		g.t.Errorf("Close gave %v", err)
	}
	g.runsOn()
}

func (g *guest) runsOn() {
	g.t.Helper()
	g.in.Close()
	if err := g.cmd.Wait(); err != nil {
		g.t.Errorf("untraced: %v", err)
	}
}

var checks = map[string]func(t *testing.T, run func(args ...string) *guest){
	"held": func(t *testing.T, run func(...string) *guest) {
		g := run("exit", "7")
		g.stop(func(s target.Space) {
			hasLibc := slices.ContainsFunc(get(s.Modules()), func(m target.Module) bool { return m.Object.Name() == "libc.so.6" })
			word := func(name string) uint64 { return get(inject.Word(g.backend, s, g.symbol(name))) }
			if word("constructed") != 0 || word("relocated") == 0 || hasLibc != (g.space.loader != g.space.main) {
				t.Errorf("constructed %d, relocated %#x, libc %v", word("constructed"), word("relocated"), hasLibc)
			}
			if s.PID() != g.cmd.Process.Pid {
				t.Errorf("PID %d, want %d", s.PID(), g.cmd.Process.Pid)
			}
		})
		if status := g.finish(); status.ExitStatus() != 7 {
			t.Errorf("status %#x", status)
		}
	},
	"traps and signals": func(t *testing.T, run func(...string) *guest) {
		g := run("calls", "20").trapLeaf()
		if g.succeed(); g.hits != 20 {
			t.Errorf("%d hits", g.hits)
		}
		g = run("signals", "20")
		if g.succeed(); g.signals != 20 {
			t.Errorf("%d signals", g.signals)
		}
		if status := run("crash").finish(); status.Signal() != syscall.SIGSEGV {
			t.Errorf("status %#x", status)
		}
	},
	"memory": func(t *testing.T, run func(...string) *guest) {
		g := run("busy").ready()
		var shared target.Region
		g.stop(func(s target.Space) {
			text := g.space.main.Range
			near := arch.Range{Start: text.End - min(text.End, 30<<20), End: text.Start + 30<<20}
			if text.Start < 1<<20 {
				// There is no room below such a program, and above is its heap's.
				if _, err := s.Alloc(target.Request{Size: 100, Within: near}); !errors.Is(err, arch.ErrReach) {
					t.Errorf("with no room: %v", err)
				}
				near.End = 1 << 46
			}
			code := get(s.Alloc(target.Request{Use: target.Executable, Size: 100, Within: near}))
			for _, addr := range []uint64{code.Start, g.symbol("crash")} {
				found := make([]byte, 4)
				sure(s.Write(addr, []byte("text")))
				if sure(s.Read(addr, found)); string(found) != "text" || !near.Contains(addr) {
					t.Errorf("read %q at %#x", found, addr)
				}
			}
			shared = get(s.Alloc(target.Request{Use: target.Shared, Size: 8}))
			sure(s.Write(shared.Start, []byte("both")))
			if !s.Parked(func(uint64) {}) {
				t.Error("the stack was not searched")
			}
		})
		defer shared.Unmap()
		if !bytes.HasPrefix(shared.Local, []byte("both\x00")) {
			t.Errorf("shared memory has %q", shared.Local[:8])
		}
		g.stop(func(s target.Space) {
			if m, _ := inject.MappingAt(get(g.space.maps()), g.symbol("crash")); m.Write {
				t.Error("text was left writable")
			}
			sure(s.Write(g.symbol("quit"), []byte{1}))
		})
		g.succeed()
	},
	"call": func(t *testing.T, run func(...string) *guest) {
		g := run("busy").ready()
		for i := range uint64(3) {
			g.stop(func(s target.Space) {
				callee := func(m target.Module, name string) arch.Callee {
					return arch.Callee{Addr: inject.Symbol(m, name), TOC: m.TOC}
				}
				if got := get(s.Call(callee(g.space.main, "mix"), 2*i, 7)); got != 3*i+7 {
					t.Errorf("mix(%d, 7) = %d", 2*i, got)
				}
				if p := get(s.Threads()[0].Pointer()); get(s.Call(callee(g.space.main, "me")))-p+0x10000 > 0x20000 {
					t.Errorf("the thread pointer %#x is not near the thread", p)
				}
			})
			time.Sleep(time.Millisecond)
		}
		sure(g.space.Write(g.symbol("quit"), []byte{1}))
		g.succeed()
	},
	"clock": func(t *testing.T, run func(...string) *guest) {
		g := run("calls")
		clock := get(g.Clock())
		time.Sleep(50 * time.Millisecond)
		g.stop(func(target.Space) {
			now := get(g.sample())
			if off := float64(clock.Time(now.Ticks())-now.Nanos) / float64(now.Nanos-clock.Nanos); math.Abs(off) > 0.002 {
				t.Errorf("the rate %v is out by %v", clock.Hz, off)
			}
		})
	},
	"a read restarts, and Close lets go": func(t *testing.T, run func(...string) *guest) {
		g := run("wait").trapLeaf().ready()
		for range 3 {
			time.Sleep(5 * time.Millisecond)
			g.stop(func(target.Space) {})
		}
		sure(g.Close())
		if g.runsOn(); g.hits != 0 {
			t.Error("a trap outlived Close")
		}
	},
	"signals after Close": func(_ *testing.T, run func(...string) *guest) {
		g := run("signals", "20")
		sure(g.Close())
		g.runsOn()
	},
	"threads": func(t *testing.T, run func(...string) *guest) {
		g := run("spin", "2").ready()
		if err := g.Stop(func([]target.Space) error { return nil }); !errors.Is(err, errThreads) {
			t.Errorf("Stop gave %v", err)
		}
		g.succeed()
		run("threads", "2").trapLeaf().refused("thread")
		g = run("spin", "2").ready()
		sure(g.Close())
		g.runsOn()
	},
	"fork and exec": func(t *testing.T, run func(...string) *guest) {
		run("daemon").trapLeaf().refused("fork")
		run("run", testenv.Tool(t, "true", "coreutils")).trapLeaf().refused("exec")
	},
	"far away": func(t *testing.T, run func(...string) *guest) {
		g := run("wait").trapLeaf()
		g.local.close()
		g.local = nil
		g.stop(func(s target.Space) {
			if _, err := s.Alloc(target.Request{Use: target.Shared, Size: 1}); !errors.Is(err, errors.ErrUnsupported) {
				t.Errorf("shared memory: %v", err)
			}
		})
		if err := g.ready().Close(); !errors.Is(err, errors.ErrUnsupported) {
			t.Errorf("Close gave %v", err)
		}
		g.runsOn()
	},
	"killed": func(t *testing.T, run func(...string) *guest) {
		g := run("wait").ready()
		sure(g.cmd.Process.Kill())
		if _, err := g.Wait(); !errors.Is(err, rsp.ErrClosed) {
			t.Errorf("got %v", err)
		}
	},
}

func build(t *testing.T, c testenv.Toolchain, flags ...string) string {
	return c.Build(t, "subject", append(flags, "-O1", "-pthread", "../process/testdata/subject.c")...)
}

func TestEveryArchitecture(t *testing.T) {
	for _, c := range []testenv.Toolchain{testenv.AMD64, testenv.ARM64, testenv.PPC64LE, testenv.PPC64, testenv.RISCV64} {
		for _, link := range []string{"-pie", "-static"} {
			t.Run(c.Arch+link, func(t *testing.T) {
				path := build(t, c, "-fPIE", link)
				for name, check := range checks {
					if link == "-static" && name != "held" && name != "memory" && !testenv.Full() {
						continue
					}
					t.Run(name, func(t *testing.T) {
						check(t, func(args ...string) *guest {
							g := emulate(t, c, path, args...)
							if err := g.dial(path); err != nil {
								t.Fatal(err)
							}
							g.Observe(g)
							return g
						})
					})
				}
			})
		}
	}
}

func TestProfilingTimerWithThreads(t *testing.T) {
	path := build(t, testenv.PPC64, "-pg")
	g := emulate(t, testenv.PPC64, path, "spin", "3")
	sure(g.dial(path))
	g.ready()
	for deaf := false; !deaf && !g.ended(); time.Sleep(time.Millisecond) {
		g.turn.Take()
		deaf = g.deaf
		g.turn.Give()
	}
	if err := g.Stop(func([]target.Space) error { return nil }); !errors.Is(err, errThreads) {
		t.Errorf("Stop gave %v", err)
	}
	time.Sleep(100 * time.Millisecond) // for more ticks
	g.succeed()
}

func TestWrongImageIsRefused(t *testing.T) {
	path := build(t, testenv.ARM64)
	for want, other := range map[string]string{"it is not": build(t, testenv.ARM64, "-DOTHER", "-fno-inline"), "another architecture": build(t, testenv.PPC64)} {
		g := emulate(t, testenv.ARM64, path, "calls")
		if err := g.dial(other); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		g.runsOn()
	}
}

func TestPeerThatIsNoStub(t *testing.T) {
	path := build(t, testenv.AMD64)
	for reply, want := range map[string]error{"": rsp.ErrClosed, "HTTP/1.1 400\r\n": rsp.ErrMalformed} {
		l := get(net.Listen("tcp", "127.0.0.1:0"))
		go func() {
			if conn, err := l.Accept(); err == nil {
				_, _ = conn.Read(make([]byte, 1024))
				_, _ = conn.Write([]byte(reply))
				conn.Close()
			}
		}()
		if _, err := Dial(l.Addr().String(), path); !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
		l.Close()
	}
}

func TestCPUThatCannotRunJumpProbes(t *testing.T) {
	path := testenv.AMD64.Build(t, "subject", "-O1", "-pthread", "../process/testdata/subject.c")
	for _, cpu := range []string{"max,-sse4.2", "max,-fsgsbase"} {
		t.Setenv("QEMU_CPU", cpu)
		g := emulate(t, testenv.AMD64, path, "calls", "3")
		sure(g.dial(path))
		g.stop(func(s target.Space) {
			if _, err := s.Alloc(target.Request{Use: target.Shared, Size: 1}); !errors.Is(err, errors.ErrUnsupported) {
				t.Errorf("with %s: got %v, want a refusal", cpu, err)
			}
		})
		g.succeed()
	}
}
