// The Go subject has goroutines that are preempted anywhere, whose stacks move,
// and that check every result. ../subject.go has the commands that it takes.
package main

import (
	"os"
	"os/exec"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

func check(ok bool) {
	if !ok {
		panic("wrong result")
	}
}

//go:noinline
func mix(a, notA uint64) uint64 { return a*31 + (notA ^ a) }

//go:noinline
func counted(a uint64) uint64 { return a*3 + 1 }

//go:noinline
func fib(n uint64) uint64 {
	if n < 2 {
		return n
	}
	return fib(n-1) + fib(n-2)
}

// series calls nothing, so only a signal can preempt it.
//
//go:noinline
func series(n uint64) (sum uint64, half float64) {
	for i := range n {
		sum += i ^ 1
		half += 0.5
	}
	return sum, half
}

// deep grows the stack, which has pointers into itself.
//
//go:noinline
func deep(n int, above *[32]int) int {
	var here [32]int
	if here[n%32] = above[(n+1)%32] + 1; n == 0 {
		return here[0]
	}
	return deep(n-1, &here)
}

//go:noinline
func work(a uint64) {
	check(mix(a, ^a) == a*31-1 && fib(4) == 3)
	sum, half := series(200)
	check(sum == 199*100 && half == 100)
}

func growing(uint64) {
	result := make(chan int)
	go func() { result <- deep(24, new([32]int)) }()
	check(<-result == 25)
	time.Sleep(200 * time.Microsecond)
}

func collecting(uint64) {
	runtime.GC()
	time.Sleep(time.Millisecond)
}

func forking(uint64) {
	check(exec.Command(os.Args[1]).Run() == nil)
	time.Sleep(3 * time.Millisecond)
}

func main() {
	runtime.GOMAXPROCS(2)
	const anyone = ^uintptr(0) // may trace us under Yama, since the tracer may be our sibling
	syscall.Syscall(syscall.SYS_PRCTL, syscall.PR_SET_PTRACER, anyone, 0)
	check(exec.Command(os.Args[1]).Run() == nil) // opens what the runtime keeps open
	time.Sleep(time.Microsecond)
	var resting atomic.Bool
	var running sync.WaitGroup
	for command := make([]byte, 1); ; os.Stdout.Write(command) {
		if n, _ := os.Stdin.Read(command); n == 0 {
			return
		}
		switch command[0] {
		case 'g':
			resting.Store(false)
			for _, step := range []func(uint64){work, work, growing, collecting, forking} {
				running.Go(func() {
					for n := uint64(0); n == 0 || !resting.Load(); n++ {
						if step(n); n%512 == 511 {
							runtime.Gosched()
						}
					}
				})
			}
		case 'r':
			resting.Store(true)
			running.Wait()
		case 'c':
			for i := range uint64(10) {
				check(counted(i) == i*3+1)
			}
			command[0] = '1'
		case 'x':
			os.Stdout.Write(command)
			panic(syscall.Exec(os.Args[0], os.Args, os.Environ()))
		}
	}
}
