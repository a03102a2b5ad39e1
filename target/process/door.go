//go:build linux && (amd64 || arm64 || ppc64le)

package process

import (
	"os"
	"os/signal"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// door is how goroutines get work done on the tracer's thread, which spends
// its time in waitid. Only a signal ends that early, and a signal sent to the
// program might be blocked, or be left behind if we die. So it goes to us.
type door struct {
	tid     atomic.Int64 // of the thread that is inside
	knocks  atomic.Int32 // requests that have yet to be taken
	waiting atomic.Bool  // the thread is in waitid, or about to be
	work    chan func()
	closed  chan struct{}
	mask    unix.Sigset_t // the thread's, before unblock
	after   sync.Mutex    // orders calls of alone
}

// wakeSignal is one that Go's runtime handles by doing nothing.
const wakeSignal = unix.Signal(63)

// interruptOnWake takes SA_RESTART off the runtime's handler for wakeSignal.
var interruptOnWake = sync.OnceFunc(func() {
	const restart, ignore = 0x10000000, 1
	var action struct {
		handler, flags uint64
		_              [2]uint64
	}
	sigaction := func(set, get unsafe.Pointer) {
		_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(wakeSignal), uintptr(set), uintptr(get), 8, 0, 0)
	}
	if sigaction(nil, unsafe.Pointer(&action)); action.handler <= ignore {
		// In a C program, Go installs a handler only on request.
		signal.Notify(make(chan os.Signal, 1), wakeSignal)
		sigaction(nil, unsafe.Pointer(&action))
	}
	action.flags &^= restart
	sigaction(unsafe.Pointer(&action), nil)
})

func (d *door) open() {
	interruptOnWake()
	d.work, d.closed = make(chan func()), make(chan struct{})
	d.tid.Store(int64(unix.Gettid()))
	_ = unix.PthreadSigmask(unix.SIG_BLOCK, nil, &d.mask) // cannot fail
}

// unblock lets the signal through. It comes after a program has been started,
// since that inherits the mask.
func (d *door) unblock() {
	var set unix.Sigset_t
	set.Val[0] = signalBit(wakeSignal)
	_ = unix.PthreadSigmask(unix.SIG_UNBLOCK, &set, nil) // cannot fail
}

func (d *door) close() {
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &d.mask, nil) // cannot fail
	d.tid.Store(0)
	close(d.closed)
}

// inside reports whether the caller is the goroutine that serves the door.
func (d *door) inside() bool { return d.tid.Load() == int64(unix.Gettid()) }

// serve does one request, or else calls wait, which a request interrupts. If
// wait reports that there is nothing to wait for, it waits for a request.
func (d *door) serve(wait func() bool) {
	d.waiting.Store(true)
	waited := d.knocks.Load() == 0 && wait()
	d.waiting.Store(false)
	if !waited {
		(<-d.work)()
	}
}

// do runs f on the tracer's thread, and reports false if that has ended. A
// panic in f is the caller's.
func (d *door) do(f func()) bool {
	if d.inside() {
		f()
		return true
	}
	var panicked any
	done := make(chan struct{})
	request := func() {
		defer close(done)
		defer func() { panicked = recover() }()
		d.knocks.Add(-1)
		f()
	}
	d.knocks.Add(1)
	// A signal that comes just before waitid is lost, so it is sent again.
	for pause := 100 * time.Microsecond; ; pause = min(2*pause, 10*time.Millisecond) {
		if d.waiting.Load() {
			_ = unix.Tgkill(unix.Getpid(), int(d.tid.Load()), wakeSignal) // fails only if the thread has ended
		}
		select {
		case d.work <- request:
			if <-done; panicked != nil {
				panic(panicked)
			}
			return true
		case <-d.closed:
			return false
		case <-time.After(pause):
		}
	}
}

// alone runs f, once the door has closed, while no other such call runs. If f
// comes back here, it is not kept waiting for itself.
func (d *door) alone(f func()) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	d.after.Lock()
	defer d.after.Unlock()
	d.tid.Store(int64(unix.Gettid()))
	defer d.tid.Store(0)
	f()
}
