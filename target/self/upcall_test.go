package self_test

import (
	"errors"
	"io"
	"runtime"
	"runtime/pprof"
	"sync"
	"sync/atomic"
	"testing"
	"unsafe"

	"github.com/ktext/ktext/target"
)

func (f fixture) upcall(handler target.Server) (addr uint64) {
	f.inStop(func(s target.Space) { addr = s.(target.Host).Upcall(func() target.Server { return handler }) })
	return addr
}

func triangle(n uint64) uint64 { return n * (n + 1) / 2 }

// whileRunning calls each function over and over until the test ends.
func whileRunning(t *testing.T, funcs ...func()) {
	var wg sync.WaitGroup
	t.Cleanup(wg.Wait)
	for _, f := range funcs {
		wg.Go(func() {
			for t.Context().Err() == nil {
				f()
			}
		})
	}
}

// growStack makes the runtime move the goroutine's stack.
func growStack(depth int) byte {
	var frame [256]byte
	if depth > 0 {
		frame[depth] = growStack(depth - 1)
	}
	return frame[depth/2]
}

func TestUpcallsUnderStress(t *testing.T) {
	f := open(t)
	repeat := must(f.Load("repeat", code.repeat))
	var stopped atomic.Bool
	upcall := f.upcall(func(frame unsafe.Pointer, nested bool) {
		n := (*uint64)(frame)
		switch {
		case nested:
			t.Error("an upcall is nested")
		case *n%512 == 0:
			growStack(200)
			runtime.Gosched()
		case *n%2001 == 0:
			f.inStop(func(target.Space) {})
		}
		*n *= 3
	})
	if pprof.StartCPUProfile(io.Discard) == nil {
		defer pprof.StopCPUProfile()
	}
	whileRunning(t, runtime.GC, func() {
		f.inStop(func(s target.Space) {
			if stopped.Swap(true) {
				t.Error("two stops overlap")
			}
			s.Parked(func(uint64) {})
			stopped.Store(false)
		})
	})
	n := uint64(20000)
	if testing.Short() {
		n = 2500
	}
	var wg sync.WaitGroup
	for range 32 {
		wg.Go(func() {
			if got := must(f.Call(repeat, upcall, n, 0)); got != 3*triangle(n) {
				t.Errorf("the sum is %d, want %d", got, 3*triangle(n))
			}
		})
	}
	wg.Wait()
}

func TestUpcallDoesNotAllocate(t *testing.T) {
	f := open(t)
	repeat, upcall := must(f.Load("repeat", code.repeat)), f.upcall(func(unsafe.Pointer, bool) {})
	if n := testing.AllocsPerRun(10, func() { must(f.Call(repeat, upcall, 100, 0)) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func TestNativeCodeHoldsUpStopButNotGo(t *testing.T) {
	f := open(t)
	spin := must(f.Load("spin", code.spin))
	words := new([2]atomic.Uint32)
	var pin runtime.Pinner
	pin.Pin(words)
	defer pin.Unpin()
	if pprof.StartCPUProfile(io.Discard) == nil {
		defer pprof.StopCPUProfile()
	}

	var wg sync.WaitGroup
	wg.Go(func() { must(f.Call(spin, uint64(uintptr(unsafe.Pointer(words))))) })
	for words[1].Load() == 0 {
		runtime.Gosched()
	}
	wg.Go(func() {
		f.inStop(func(target.Space) {
			if words[0].Load() == 0 {
				t.Error("Stop did not wait for the call")
			}
		})
	})
	for range 20 {
		runtime.GC()
	}
	words[0].Store(1)
	wg.Wait()
}

func TestStopHoldsCallsBack(t *testing.T) {
	f := open(t)
	repeat := must(f.Load("repeat", code.repeat))
	var hits atomic.Uint64
	upcall := f.upcall(func(unsafe.Pointer, bool) { hits.Add(1) })
	whileRunning(t, func() { must(f.Call(repeat, upcall, 1000, 0)) })
	for hits.Load() < 20000 {
		f.inStop(func(target.Space) {
			before := hits.Load()
			runtime.GC()
			if n := hits.Load() - before; n > 1 {
				t.Fatalf("%d hits while stopped", n)
			}
		})
		for n := hits.Load(); hits.Load() < n+1000; {
			runtime.Gosched()
		}
	}
}

func TestParkedNestedAndClosedCalls(t *testing.T) {
	f := open(t)
	repeat := must(f.Load("repeat", code.repeat))
	parked := func() (found bool) {
		f.inStop(func(s target.Space) {
			s.Parked(func(addr uint64) { found = found || addr-repeat < uint64(len(code.repeat)) })
		})
		return found
	}
	inner := f.upcall(func(frame unsafe.Pointer, nested bool) {
		if !nested || !parked() {
			t.Errorf("nested: %v, parked: %v", nested, parked())
		}
		*(*uint64)(frame) = 7
	})
	outer := f.upcall(func(frame unsafe.Pointer, _ bool) { *(*uint64)(frame) = must(f.Call(repeat, inner, 2, 0)) })
	if n := must(f.Call(repeat, outer, 3, 0)); n != 42 || parked() {
		t.Errorf("the sum is %d, and parked is %v", n, parked())
	}

	panics := f.upcall(func(unsafe.Pointer, bool) { panic(io.EOF) })
	func() {
		defer func() {
			if err, _ := recover().(error); !errors.Is(err, io.EOF) || parked() {
				t.Errorf("after a panic: %v, and parked is %v", err, parked())
			}
		}()
		must(f.Call(repeat, panics, 1, 0))
	}()

	closes := f.upcall(func(unsafe.Pointer, bool) { f.check(f.Close()) })
	if n := must(f.Call(repeat, closes, 4, 0)); n != triangle(4) {
		t.Errorf("a call that outlived Close returned %d", n)
	}
}

func BenchmarkUpcall(b *testing.B) {
	f := open(b)
	repeat, upcall := must(f.Load("repeat", code.repeat)), f.upcall(func(unsafe.Pointer, bool) {})
	b.ResetTimer()
	must(f.Call(repeat, upcall, uint64(b.N), 0))
}
