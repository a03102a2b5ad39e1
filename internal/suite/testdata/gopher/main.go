// Command gopher is the self-checking program for Go's runtime: stacks that
// move, preemption, faults that become panics, and tracebacks.
package main

import (
	"os"
	"runtime"
	"runtime/debug"
	"strings"
	"sync"
)

func check(ok bool, what string) {
	if !ok {
		println("FAIL:", what)
		os.Exit(1)
	}
}

func expect(f string, calls, returns int) { println("expect main."+f, calls, returns, 0) }

//go:noinline
func p_grows(n int) int {
	var frame [64]int
	if frame[n%64] = n; n == 0 {
		runtime.Gosched()
		return 0
	}
	return p_grows(n-1) + frame[n%64]
}

//go:noinline
func p_loads(p *int) int { return *p + 1 }

//go:noinline
func p_recovers(p *int) (n int) {
	defer func() {
		if _, ok := recover().(runtime.Error); ok {
			n = -1
		}
	}()
	return p_loads(p)
}

type wide struct{ words [200]int }

// The faults in the next three are in a small frame, a large one and a leaf's.

//go:noinline
func framed(p *int) int {
	n := len(os.Getenv("NONE"))
	*p = n
	return n
}

//go:noinline
func large(p *wide) int {
	var frame [20]wide
	frame[len(os.Getenv("NONE"))] = *p
	return frame[len(os.Args)].words[0]
}

//go:noinline
func leaf(p *int, i int) int {
	var frame [4]int
	frame[i] = i
	return frame[*p]
}

// faults checks that a call panics, and where.
func faults(name string, call func()) {
	defer func() {
		runtime.GC() // which walks the stack
		stack := string(debug.Stack())
		_, ok := recover().(runtime.Error)
		check(ok && strings.Contains(stack, "main."+name+"(") && strings.Contains(stack, "main.main("), "the fault in "+name)
	}()
	call()
}

//go:noinline
func p_caller() string {
	pc, _, _, _ := runtime.Caller(1)
	return runtime.FuncForPC(pc).Name()
}

func main() {
	if len(os.Args) > 1 {
		println("ready")
		_, _ = os.Stdin.Read(make([]byte, 1))
	}
	faults("framed", func() { framed(nil) })
	faults("large", func() { large(nil) })
	faults("leaf", func() { leaf(nil, 1) })

	var group sync.WaitGroup
	for range 4 {
		group.Go(func() { check(p_grows(30) == 465, "growing stacks") })
	}
	runtime.GC()
	group.Wait()
	expect("p_grows", 124, 124)

	one := 1
	check(p_recovers(nil) == -1 && p_recovers(&one) == 2 && p_recovers(nil) == -1, "nil dereference")
	expect("p_recovers", 3, 3)
	expect("p_recovers.func1", 3, 3)
	expect("p_loads", 3, 1)

	check(p_caller() == "main.main", "traceback")
	expect("p_caller", 1, 1)

	// The collector has to preempt a goroutine that is mostly inside hooks.
	collected := make(chan bool)
	go func() {
		runtime.GC()
		close(collected)
	}()
	for calls := 1; ; calls++ {
		check(p_loads(&one) == 2, "preemption")
		select {
		case <-collected:
			expect("p_loads", calls, calls)
			println("passed")
			return
		default:
		}
	}
}
