//go:build linux && amd64

package ftrace_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/ktext/ktext/ftrace"
	"github.com/ktext/ktext/ftrace/tracefile"
	"github.com/ktext/ktext/internal/testenv"
	"github.com/ktext/ktext/target/process"
)

// caller builds a program that calls each of its functions in each round. It is
// assembly, which builds quickly.
func caller(b *testing.B, funcs, rounds int, site string) string {
	var text strings.Builder
	fmt.Fprintf(&text, `.globl main; .type main,@function
main:	push %%rbx; push %%rbp; push %%rax; mov $%d,%%ebx
1:	lea f0(%%rip),%%rbp
2:	call *%%rbp; add $32,%%rbp; lea f%d(%%rip),%%rax; cmp %%rax,%%rbp; jbe 2b
	dec %%ebx; jnz 1b; pop %%rax; pop %%rbp; pop %%rbx; xor %%eax,%%eax; ret
.size main,.-main
`, rounds, funcs-1)
	for i := range funcs {
		fmt.Fprintf(&text, ".p2align 5\n.type f%[1]d,@function\n"+
			"f%[1]d: %[2]s; mov %%rdi,-8(%%rsp); mov -8(%%rsp),%%rax; add $%[1]d,%%rax; ret\n.size f%[1]d,.-f%[1]d\n", i, site)
	}
	source := filepath.Join(b.TempDir(), "caller.s")
	if err := os.WriteFile(source, []byte(text.String()), 0o600); err != nil {
		b.Fatal(err)
	}
	return testenv.AMD64.Build(b, "caller", "-Wl,-z,noexecstack", source)
}

// traceWhole launches a program and traces it to its end.
func traceWhole(b *testing.B, program string, mode tracefile.Mode) {
	p := must(process.Launch(exec.Command(program)))
	out := must(tracefile.Create(program + ".ktext"))
	tracer := must(ftrace.Trace(p, out, ftrace.Options{Mode: mode}))
	resumeErr := p.Resume()
	status := must(p.Wait())
	if err := errors.Join(resumeErr, tracer.Close(), out.Close(), p.Close()); err != nil || status != 0 {
		b.Fatal(status, err)
	}
}

func BenchmarkStartUp50000(b *testing.B) {
	program := caller(b, 50_000, 1, "")
	b.ReportAllocs()
	for b.Loop() {
		traceWhole(b, program, tracefile.Graph)
	}
}

// BenchmarkSwitch50000 turns ops on and off again in another process.
func BenchmarkSwitch50000(b *testing.B) {
	const site = `1: .byte 0x0f,0x1f,0x44,0,0; .pushsection __mcount_loc,"aw"; .quad 1b; .popsection`
	program := caller(b, 50_000, 1, site)
	for _, name := range []string{"trampoline", "callback"} {
		b.Run(name, func(b *testing.B) {
			p := must(process.Launch(exec.Command(program)))
			defer func() { _ = p.Close(); _, _ = p.Wait() }()
			f := must(ftrace.Attach(p, ftrace.Trampolines{}))
			ops := ftrace.Ops{Filter: only("f*:mod:caller"), Trampoline: f.Records()[0].Addr}
			if name == "callback" {
				ops.Trampoline, ops.Func = 0, func(*ftrace.Call) {}
			}
			var on time.Duration
			for b.Loop() {
				began := time.Now()
				h := must(f.Register(ops))
				on += time.Since(began)
				if err := h.Close(); err != nil {
					b.Fatal(err)
				}
			}
			b.ReportMetric(on.Seconds()*1000/float64(b.N), "ms-on")
		})
	}
}

func BenchmarkCall(b *testing.B) {
	const calls = 10_000_000
	program := caller(b, 1, calls, "")
	for _, mode := range []tracefile.Mode{tracefile.Graph, tracefile.Entry, tracefile.Count, tracefile.Stack} {
		b.Run(mode.String(), func(b *testing.B) {
			for b.Loop() {
				traceWhole(b, program, mode)
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N)/calls, "ns/call")
		})
	}
}
