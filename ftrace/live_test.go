//go:build linux && amd64

package ftrace_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/ftrace"
	"github.com/ktext/ktext/ftrace/report"
	"github.com/ktext/ktext/ftrace/tracefile"
	"github.com/ktext/ktext/internal/testenv"
	"github.com/ktext/ktext/patch"
	"github.com/ktext/ktext/target"
	"github.com/ktext/ktext/target/process"
	"github.com/ktext/ktext/target/self"
)

func TestOpsInAProcess(t *testing.T) {
	plugin := testenv.AMD64.Build(t, "libplugin.so", "-O2", "-shared", "-fPIC", "testdata/plugin.c")
	for _, form := range []string{"-fpatchable-function-entry=5", "-pg -mfentry"} {
		t.Run(form, func(t *testing.T) {
			cmd := exec.Command(testenv.AMD64.Build(t, "ops", append(strings.Fields(form), "-O2", "testdata/ops.c")...), plugin)
			var out bytes.Buffer
			cmd.Stdout, cmd.Dir = &out, t.TempDir()
			p := must(process.Launch(cmd))
			defer p.Close()
			var program target.Module
			_ = p.Stop(func(spaces []target.Space) error { program = must(spaces[0].Modules())[0]; return nil })
			addr := func(name string) uint64 { return program.Object.Lookup(name)[0].Addr + program.Bias }
			abi := p.Backend().(arch.Prober).ABI()
			f := must(ftrace.Attach(p, ftrace.Trampolines{}))

			var mu sync.Mutex
			var seen []string
			must(f.Register(ftrace.Ops{Filter: only("twice", "negate", "spin", "plugged:mod:libplugin"), Func: func(c *ftrace.Call) {
				mu.Lock()
				defer mu.Unlock()
				if from, err := c.ReturnAddr(); err != nil || !program.Contains(from) {
					t.Errorf("%s returns to %#x: %v", c.Function, from, err)
				}
				seen = append(seen, fmt.Sprintf("%s(%d)", c.Function, c.Arg(0)))
				c.Regs[abi.Args[0]] = 7777 // not without the flag Regs
			}}))
			must(f.Register(ftrace.Ops{Filter: only("negate"), Flags: ftrace.Direct, Trampoline: addr("tally")}))
			divert := ftrace.Ops{Filter: only("twice"), Flags: ftrace.IPModify, Func: func(c *ftrace.Call) { c.Regs[abi.PC] = addr("thrice") }}
			must(f.Register(divert))
			if _, err := f.Register(divert); !errors.Is(err, syscall.EBUSY) {
				t.Errorf("second IPModify: %v", err)
			}
			if err := p.Resume(); err != nil {
				t.Fatal(err)
			}
			status := must(p.Wait())
			if err := f.Close(); err != nil || status != 0 || out.String() != "231 1\n" {
				t.Errorf("printed %q, status %v, error %v", &out, status, err)
			}
			if want := only("spin(100)", "twice(10)", "negate(1)", "plugged(100)", "plugged(100)"); !slices.Equal(seen, want) {
				t.Errorf("saw %v", seen)
			}
		})
	}
}

func TestSitesChangeUnderThreadsThatAreAmongTheirNops(t *testing.T) {
	cmd := exec.Command(testenv.AMD64.Build(t, "sled", "-O2", "-pthread", "-fpatchable-function-entry=5", "testdata/sled.c"))
	input := must(cmd.StdinPipe())
	p := must(process.Launch(cmd))
	defer p.Close()
	var program target.Module
	_ = p.Stop(func(spaces []target.Space) error { program = must(spaces[0].Modules())[0]; return nil })
	ops := ftrace.Ops{Filter: only("step"), Flags: ftrace.Direct, Trampoline: program.Object.Lookup("nothing")[0].Addr + program.Bias}
	f, err := must(ftrace.Attach(p, ftrace.Trampolines{})), p.Resume()
	for i := 0; i < 300 && err == nil; i++ {
		time.Sleep(200 * time.Microsecond)
		var handle *ftrace.Handle
		if handle, err = f.Register(ops); err == nil {
			err = handle.Close()
		}
	}
	input.Close()
	if status := must(p.Wait()); errors.Join(err, f.Close()) != nil || status != 0 {
		t.Errorf("status %#x, error %v", status, err)
	}
}

// nest returns a target whose function outer calls inner from a frame of 8+n bytes.
func nest(t *testing.T) (s *self.Target, outer uint64) {
	segment := must(patch.NewSegment(4096))
	s = must(self.New(segment))
	t.Cleanup(func() { _, _ = s.Close(), segment.Close() })
	inner := must(s.Load("inner", []byte{0x48, 0x8d, 0x44, 0x3f, 0x01, 0xc3})) // lea 1(%rdi,%rdi),%rax; ret
	// push %rbp; mov %rsp,%rbp; sub %rdi,%rsp; mov $inner,%rax; call *%rax; mov %rbp,%rsp; pop %rbp; ret
	code := binary.LittleEndian.AppendUint64([]byte{0x55, 0x48, 0x89, 0xe5, 0x48, 0x29, 0xfc, 0x48, 0xb8}, inner)
	return s, must(s.Load("outer", append(code, 0xff, 0xd0, 0x48, 0x89, 0xec, 0x5d, 0xc3)))
}

func TestTracersInThisProcess(t *testing.T) {
	for _, mode := range []tracefile.Mode{tracefile.Graph, tracefile.Entry, tracefile.Count} {
		s, outer := nest(t)
		var file bytes.Buffer
		tracer := must(ftrace.Trace(s, &file, ftrace.Options{Mode: mode}))
		for range 100 {
			if got := must(s.Call(outer, 16)); got != 33 {
				t.Fatalf("result is %d", got)
			}
		}
		if err := tracer.Close(); err != nil {
			t.Fatal(err)
		}
		must(s.Call(outer, 16))
		rows := must(report.Summarize(must(tracefile.NewReader(&file)), report.ByName))
		if len(rows) != 2 || rows[0].Calls != 100 || rows[1].Calls != 100 || rows[0].Estimated+rows[1].Estimated != 0 ||
			rows[1].Total != rows[1].Self+rows[0].Total {
			t.Errorf("%s: %+v", mode, rows)
		}
	}
}

func TestACallbackAllocatesNothing(t *testing.T) {
	if testenv.Race() {
		t.Skip("allocations cannot be counted under the race detector")
	}
	s, outer := nest(t)
	f, hits := must(ftrace.Attach(s, ftrace.Trampolines{})), 0
	defer f.Close()
	must(f.Register(ftrace.Ops{Func: func(*ftrace.Call) { hits++ }}))
	if n := testing.AllocsPerRun(100, func() { must(s.Call(outer, 16)) }); n != 0 || hits != 2*101 {
		t.Errorf("%v allocations a call, %d hits", n, hits)
	}
}

func TestStackTracerDisablingNests(t *testing.T) {
	s, outer := nest(t)
	var file bytes.Buffer
	tracer := must(ftrace.Trace(s, &file, ftrace.Options{Mode: tracefile.Stack}))
	tracer.DisableStack()
	tracer.DisableStack()
	for _, frame := range []uint64{4096, 2048} {
		must(s.Call(outer, frame))
		if err := tracer.EnableStack(); err != nil {
			t.Fatal(err)
		}
	}
	must(s.Call(outer, 1024))
	must(s.Call(outer, 512))
	if err := tracer.EnableStack(); !errors.Is(err, syscall.EINVAL) {
		t.Errorf("one enable too many: %v", err)
	}
	var out strings.Builder
	if err := errors.Join(tracer.Close(), report.JSON(&out, must(tracefile.NewReader(&file)), report.ByName)); err != nil {
		t.Fatal(err)
	}
	if !strings.Contains(out.String(), `"function":"outer","module":"outer","size":1040,"depth":1040`) {
		t.Error(&out)
	}
}
