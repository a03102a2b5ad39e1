package self

import (
	"encoding/binary"
	"fmt"
	"runtime"
	"sync/atomic"
	"unsafe"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/target"
)

// A call's memory is aligned to its size, so that assembly can find the machine
// at its top from any stack pointer. From the top down it holds the machine,
// the caller's frame with the arguments, the stack, and a guard.
const (
	stackSize   = 1 << 20
	machineSize = 4 << 10
	callerFrame = 256
	guardSize   = 64 << 10
)

// MaxArgs is the most arguments that [Target.Call] passes.
const MaxArgs = 16

// call is a stack, and the call that is using it.
type call struct {
	t     *Target
	next  *call
	stack arch.Code
	*machine
	// owner is the goroutine that is calling, or zero if the stack is free.
	owner  atomic.Uintptr
	nested bool
	// servers has one for each upcall that the target had when it was last filled.
	servers []target.Server
}

// state is the part of a machine that every architecture has. It is shared
// with assembly, and lies outside Go's heap.
type state struct {
	// sp is the native stack pointer, and frame the argument of an upcall.
	sp    uint64
	frame unsafe.Pointer
	// upcall is 1 + the index of the upcall in progress, or zero.
	upcall uint64
	result uint64
	// native is 1 while native code may be running.
	native uint32
}

// Call runs the function at addr with integer or pointer arguments, and returns
// its integer result. It has a stack of a little under 1 MiB, and must not
// switch to another. Memory of Go's that it is given must be pinned with a
// [runtime.Pinner]. Call does not allocate.
func (t *Target) Call(addr uint64, args ...uint64) (uint64, error) {
	if !t.seg.Range().Contains(addr) {
		return 0, fmt.Errorf("cannot call %#x, which is outside the segment", addr)
	}
	return t.call(arch.Callee{Addr: addr}, args)
}

func (t *Target) call(fn arch.Callee, args []uint64) (uint64, error) {
	if fn.Addr&uint64(t.backend.Info().Align-1) != 0 {
		return 0, fmt.Errorf("cannot call %#x: %w", fn.Addr, arch.ErrAlign)
	}
	if len(args) > MaxArgs {
		return 0, fmt.Errorf("cannot pass %d arguments: the most is %d", len(args), MaxArgs)
	}
	c, err := t.claim()
	if err != nil {
		return 0, err
	}
	defer c.release()
	// Either Close sees our claim and frees nothing, or we see that it has been.
	if t.closed.Load() {
		return 0, target.ErrGone
	}
	c.sp = c.top() - callerFrame
	inRegs := min(len(args), len(t.abi.Args))
	for i, arg := range args[inRegs:] {
		binary.NativeEndian.PutUint64(c.stack.From(c.sp+uint64(t.abi.StackArgs-pushedByCall+8*i)), arg)
	}
	c.prepare(fn, args[:inRegs])
	runtime.LockOSThread() // so that the code keeps its thread's state across upcalls
	defer c.leave()
	c.admit()
	run(c, c.machine)
	return c.result, nil
}

// top returns the end of the stack.
func (c *call) top() uint64 { return c.stack.End() - machineSize }

// serve runs the upcall at which c has stopped.
func serve(c *call) {
	c.setNative(0)
	if c.upcall > uint64(len(c.servers)) {
		c.addServers()
	}
	c.servers[c.upcall-1](c.frame, c.nested)
	c.admit()
}

func (c *call) addServers() {
	for _, newServer := range (*c.t.upcalls.Load())[len(c.servers):] {
		c.servers = append(c.servers, newServer())
	}
}

// leave ends a call, also if a handler panics.
func (c *call) leave() {
	c.upcall = 0
	c.setNative(0)
	runtime.UnlockOSThread()
}

func (c *call) setNative(v uint32) {
	if runtime.GOARCH == "amd64" {
		c.native = v // stores keep their order, and an atomic one costs 5 ns
	} else {
		atomic.StoreUint32(&c.native, v)
	}
}

func (c *call) isNative() bool { return atomic.LoadUint32(&c.native) != 0 }

// callTable holds the stacks in lists that only grow. A goroutine always uses
// the same list, where it meets few others, and finds any call that it is in.
type callTable [64]atomic.Pointer[call]

func (table *callTable) all() (calls []*call) {
	for i := range table {
		for c := table[i].Load(); c != nil; c = c.next {
			calls = append(calls, c)
		}
	}
	return calls
}

// claim returns a free stack, which is then the calling goroutine's.
func (t *Target) claim() (*call, error) {
	g := goroutine()
	list := &t.calls[uint64(g)*0x9e3779b97f4a7c15>>58]
	var mine *call
	nested := false
	for c := list.Load(); c != nil; c = c.next {
		if owner := c.owner.Load(); owner == g {
			nested = true
		} else if owner == 0 && mine == nil && c.owner.CompareAndSwap(0, g) {
			mine = c
		}
	}
	if mine == nil {
		stack, err := t.memory.newStack()
		if err != nil {
			return nil, err
		}
		mine = &call{t: t, stack: stack, machine: (*machine)(unsafe.Pointer(&stack.Bytes[len(stack.Bytes)-machineSize]))}
		mine.owner.Store(g)
		for mine.next = list.Load(); !list.CompareAndSwap(mine.next, mine); {
			mine.next = list.Load()
		}
	}
	mine.nested = nested
	return mine, nil
}

func (c *call) release() {
	if c.owner.Store(0); c.t.closed.Load() {
		_ = c.t.freeIfIdle() // Close has returned, so there is nobody to tell
	}
}
