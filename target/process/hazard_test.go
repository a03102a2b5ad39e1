//go:build linux && (amd64 || arm64 || ppc64le)

package process_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/internal/testenv"
	"github.com/ktext/ktext/target"
	"github.com/ktext/ktext/target/image"
	"github.com/ktext/ktext/target/process"
)

// roles are what this test program does when a test runs it again.
var roles = map[string]func(args []string){
	"borrower": untilKilled(func(s target.Space) {
		if r, err := s.Alloc(target.Request{Size: 1}); err == nil {
			_ = s.Free(r)
		}
	}),
	"caller": untilKilled(func(s target.Space) { _, _ = s.Call(arch.Callee{Addr: symbol(s, "leaf")}, 1) }),
	// It gives up root, and says what comes of tracing.
	"nobody": func(args []string) {
		sure(errors.Join(syscall.Setgid(65534), syscall.Setuid(65534)))
		_, err := process.Attach(os.Getppid())
		fmt.Println(err)
		_, err = process.Launch(exec.Command(args[1], "calls"))
		fmt.Println(err)
		p := get(process.Launch(exec.Command(args[0], "run", args[1], "euid", "0")))
		sure(p.Resume())
		fmt.Println("status", get(p.Wait()))
	},
	// It has goroutines that only preemption takes off their thread.
	"goroutines": func([]string) {
		runtime.GOMAXPROCS(1)
		var begun atomic.Int32
		for range 4 {
			go spin(&begun)
		}
		for begun.Load() < 4 {
			runtime.Gosched()
		}
		fmt.Println("ready")
		select {}
	},
}

// untilKilled is a role that attaches to a process and does one thing for ever.
func untilKilled(do func(target.Space)) func(args []string) {
	return func(args []string) {
		p := get(process.Attach(get(strconv.Atoi(args[0]))))
		fmt.Println("ready")
		for {
			_ = p.Stop(func(spaces []target.Space) error {
				for _, s := range slices.Repeat(spaces, 3) {
					do(s)
				}
				return nil
			})
		}
	}
}

//go:noinline
func spin(begun *atomic.Int32) {
	for begun.Add(1); begun.Load() > 0; {
		continue
	}
}

func TestMain(m *testing.M) {
	if len(os.Args) > 1 && roles[os.Args[1]] != nil {
		roles[os.Args[1]](os.Args[2:])
		return
	}
	m.Run()
}

func TestProgramSurvivesOurDeath(t *testing.T) {
	if runtime.GOARCH != "amd64" {
		t.Skip("only on amd64 can a thread that we have borrowed find its way back alone")
	}
	random := rand.New(rand.NewPCG(5, 6))
	for _, test := range [][2]string{{"restless", "borrower"}, {"reexec", "borrower"}, {"restless", "caller"}} {
		mode, role := test[0], test[1]
		// Each program is traced no more often than its vDSO has room for what we leave there.
		for range rounds(6) {
			r := start(t, subject(t, "subject"), mode)
			if mode == "restless" {
				r.expect("ready")
			}
			for range 2 {
				tracer := start(t, get(os.Executable()), role, strconv.Itoa(r.cmd.Process.Pid)).expect("ready")
				time.Sleep(time.Duration(random.IntN(5000)) * time.Microsecond)
				must(t, tracer.cmd.Process.Kill())
				_ = tracer.cmd.Wait()
			}
			r.finishUntraced()
		}
	}
}

func TestParkedFindsPreemptedGoroutines(t *testing.T) {
	r := start(t, get(os.Executable()), "goroutines").expect("ready").attach()
	r.stop(func(s target.Space) {
		main := get(s.Modules())[0]
		def := main.Object.Lookup("github.com/ktext/ktext/target/process_test.spin")[0]
		inside, found := arch.Range{Start: def.Addr + main.Bias + 1, End: def.Addr + main.Bias + def.Size}, 0
		whole := s.Parked(func(addr uint64) {
			if inside.Contains(addr) {
				found++
			}
		})
		if !whole || found < 3 {
			t.Errorf("whole %v, and %d goroutines found", whole, found)
		}
	})
}

func TestRefusalsSayWhatToDo(t *testing.T) {
	program := get(os.ReadFile(subject(t, "subject")))
	changed := func(at int, b byte) string {
		other := []byte(string(program))
		other[at] = b
		return string(other)
	}
	for content, want := range map[string]string{
		"#!/bin/sh\n": `name its interpreter ("/bin/sh")`, "": "name a compiled program",
		changed(4, 1): "build it for 64 bits", changed(18, 2): "run it under qemu-user",
		strings.Replace(string(program), "libc.so.6", "libq.so.6", 1): "ended before its libraries were loaded (exit status 127)",
	} {
		path := filepath.Join(t.TempDir(), "program")
		must(t, os.WriteFile(path, []byte(content), 0o755))
		if _, err := process.Launch(exec.Command(path)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if _, err := process.Launch(exec.Command(filepath.Join(t.TempDir(), "missing"))); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("got %v", err)
	}
	traced := launch(t, "calls")
	for pid, want := range map[int]string{traced.PID(): "already traced", os.Getpid(): "cannot trace itself", 1 << 30: "there is no process"} {
		if _, err := process.Attach(pid); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestWithoutPrivilege(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can make a setuid program of another user's")
	}
	dir := get(os.MkdirTemp("", "setuid"))
	defer os.RemoveAll(dir)
	plain, setuid := filepath.Join(dir, "plain"), filepath.Join(dir, "setuid")
	program := get(os.ReadFile(subject(t, "subject")))
	must(t, errors.Join(os.Chmod(dir, 0o755), os.WriteFile(plain, program, 0o755), os.WriteFile(setuid, program, 0o755), os.Chmod(setuid, 0o755|os.ModeSetuid)))
	probe := exec.Command(setuid, "euid", "0")
	probe.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
	if probe.Run() != nil {
		t.Skip("setuid has no effect here")
	}
	out := testenv.Output(t, exec.Command(get(os.Executable()), "nobody", plain, setuid))
	for _, want := range []string{"operation not permitted; ", "trace it as root", "status 0\n"} {
		if !strings.Contains(out, want) {
			t.Errorf("no %q in:\n%s", want, out)
		}
	}
}

func TestExecOf32BitProgramIsLetGo(t *testing.T) {
	if runtime.GOARCH != "amd64" {
		t.Skip("the program is for i386")
	}
	small := native().Build(t, "small", "-m32", "-nostdlib", "-static", "testdata/exit32.s")
	if exit := new(exec.ExitError); !errors.As(exec.Command(small).Run(), &exit) {
		t.Skip("this kernel runs no 32-bit programs")
	}
	r := launch(t, "run", small)
	o := observe(r.Process)
	must(t, r.Resume())
	if status := get(r.Wait()); status.ExitStatus() != 32 || o.execs != 0 {
		t.Errorf("status %#x, %d execs", status, o.execs)
	}
}

func TestLoaderWithoutAHookIsRunToTheEntry(t *testing.T) {
	if os.Getenv(builtEnv) != "" {
		t.Skip("there is no compiler here")
	}
	usual := get(image.Open(subject(t, "subject"))).Interpreter()
	loader := filepath.Join(t.TempDir(), filepath.Base(usual))
	// The build ID changes too, or a debug file might give the hook away.
	other := strings.NewReplacer("_dl_debug_state", "_dl_debug_other", string(get(image.Open(usual)).BuildID()[:8]), "whatever")
	must(t, os.WriteFile(loader, []byte(other.Replace(string(get(os.ReadFile(usual))))), 0o755))
	r := launchPath(t, native().Build(t, "subject", "-pthread", "-Wl,--dynamic-linker="+loader, "testdata/subject.c"), "calls", "3")
	o := observe(r.Process)
	r.stop(func(s target.Space) {
		var regs arch.Regs
		if sure(s.Threads()[0].Regs(&regs)); regs[o.abi.PC] != symbol(s, "_start") {
			t.Errorf("held at %#x, and not at %#x", regs[o.abi.PC], symbol(s, "_start"))
		}
	})
	if r.finish(); o.hits != 3 {
		t.Errorf("%d hits", o.hits)
	}
}

// No machine that runs these tests need have shadow stacks, so one is made to claim them.
func TestProgramThatWillHaveAShadowStackIsLeftAlone(t *testing.T) {
	defer func(path string) { *process.CPUInfo = path }(*process.CPUInfo)
	*process.CPUInfo = filepath.Join(t.TempDir(), "cpuinfo")
	for _, c := range []struct {
		flags, tunables string
		refused         bool
	}{
		{"user_shstk", "glibc.cpu.hwcaps=SHSTK", true},
		{"user_shstk", "glibc.malloc.check=0:glibc.cpu.hwcaps=-AVX2,SHSTK", true},
		{"gcs", "glibc.cpu.aarch64_gcs=1", true},
		{"gcs", "glibc.cpu.aarch64_gcs=0", false},
		{"user_shstk", "glibc.cpu.hwcaps=-SHSTK", false},
	} {
		must(t, os.WriteFile(*process.CPUInfo, []byte("flags\t: fp "+c.flags+"\n"), 0o644))
		cmd := exec.Command(subject(t, "subject"), "calls", "1")
		cmd.Env = append(os.Environ(), "GLIBC_TUNABLES="+c.tunables)
		p, err := process.Launch(cmd)
		if err == nil {
			must(t, p.Close())
			get(p.Wait())
		}
		if c.refused != (errors.Is(err, errors.ErrUnsupported) && strings.Contains(err.Error(), "shadow stack")) {
			t.Errorf("with %s: %v", c.tunables, err)
		}
	}
}
