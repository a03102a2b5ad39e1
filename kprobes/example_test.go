//go:build linux && amd64

package kprobes_test

import (
	"fmt"
	"log"

	"github.com/ktext/ktext/kprobes"
	"github.com/ktext/ktext/patch"
	"github.com/ktext/ktext/target/self"
)

func must[T any](v T, err error) T {
	if err != nil {
		log.Panic(err)
	}
	return v
}

// Probe machine code in this very process, with no compiler and no file.
func Example() {
	segment := must(patch.NewSegment(4096))
	defer segment.Close()
	t := must(self.New(segment))
	defer t.Close()
	double := must(t.Load("double", []byte{0x48, 0x8d, 0x04, 0x3f, 0xc3})) // lea (%rdi,%rdi),%rax; ret

	probes := must(kprobes.New(t))
	defer probes.Close()
	err := probes.Register(
		&kprobes.Probe{Symbol: "double", Pre: func(h kprobes.Hit) kprobes.Verdict {
			fmt.Println("called with", h.Arg(0))
			return kprobes.Continue
		}},
		&kprobes.ReturnProbe{Symbol: "double", Return: func(h kprobes.Hit, _ kprobes.Call) {
			h.SetResult(h.Result() + 1)
		}})
	fmt.Println(must(t.Call(double, 21)), err)
	// Output:
	// called with 21
	// 43 <nil>
}
