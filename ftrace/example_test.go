//go:build linux && amd64

package ftrace_test

import (
	"bytes"
	"fmt"
	"log"
	"os"
	"os/exec"

	"github.com/ktext/ktext/ftrace"
	"github.com/ktext/ktext/ftrace/report"
	"github.com/ktext/ktext/ftrace/tracefile"
	"github.com/ktext/ktext/patch"
	"github.com/ktext/ktext/target/process"
	"github.com/ktext/ktext/target/self"
)

func must[T any](v T, err error) T {
	if err != nil {
		log.Panic(err) // unlike log.Fatal, it runs the deferred calls of Close
	}
	return v
}

// Go code is called at the start of a function in this process.
func Example() {
	segment := must(patch.NewSegment(4096))
	defer segment.Close()
	t := must(self.New(segment))
	defer t.Close()
	double := must(t.Load("double", []byte{0x48, 0x8d, 0x04, 0x3f, 0xc3})) // lea (%rdi,%rdi),%rax; ret

	f := must(ftrace.Attach(t, ftrace.Trampolines{}))
	defer f.Close()
	must(f.Register(ftrace.Ops{
		Filter: []string{"double"},
		Func:   func(c *ftrace.Call) { fmt.Printf("%s(%d)\n", c.Function, c.Arg(0)) },
	}))

	fmt.Println(must(t.Call(double, 21)))
	// Output:
	// double(21)
	// 42
}

// A program's call graph is recorded and then summed up.
func ExampleTrace() {
	program := must(process.Launch(exec.Command("ls", "-l")))
	defer program.Close()
	var file bytes.Buffer
	tracer := must(ftrace.Trace(program, &file, ftrace.Options{}))
	if err := program.Resume(); err == nil {
		<-program.Done()
	}
	if err := tracer.Close(); err != nil {
		log.Panic(err)
	}
	if err := report.Summary(os.Stdout, must(tracefile.NewReader(&file)), report.BySelf); err != nil {
		log.Panic(err)
	}
}
