// Package kernel is a running Linux as a [target.Target], reached through the
// GDB stub of its emulator, with nothing installed in the guest.
//
// [Dial] takes the kernel's image: a debug vmlinux, or the stock vmlinuz if it
// has BTF. The target has one space, a [target.Guest] whose threads are the
// CPUs and whose modules are [Object]s. Memory is borrowed from the guest's own
// allocator, and Close gives it back. See docs/kernel.md.
package kernel

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/internal/rsp"
	"github.com/ktext/ktext/internal/turn"
	"github.com/ktext/ktext/target"
	"github.com/ktext/ktext/target/image"
)

// Kernel is a running Linux.
type Kernel struct {
	file    *image.File
	prober  arch.Prober
	abi     *arch.ABI
	machine *machine
	types   *types
	link    *link
	space   *space
	vmlinux *Object
	// loaded is vmlinux and the modules. It is replaced with the turn, never changed.
	loaded atomic.Pointer[[]*Object]
	// moduleFiles has the paths of the files that may describe a module.
	moduleFiles func() map[string][]string
	// variables holds the addresses that were found without a symbol.
	variables sync.Map
	// slide is how far KASLR has moved the kernel, and toc its TOC pointer.
	slide, toc uint64
	// mark is bytes that only this kernel has, and anyData a variable of it.
	mark    arch.Code
	anyData uint64
	layout  target.TaskLayout
	clock   target.Clock

	// turn is held by Stop and while a trap is served. It guards what follows.
	turn     turn.Lock
	observer target.Observer
	traps    map[uint64]bool
	watches  map[uint64]func(*cpu) error
	errands  []*errand
	pools    []*pool
	journal  journal
	// loading is the modules that were still being set up when we came.
	loading []uint64
	claims  claims
	closing bool

	// draining is set while a pool has regions that are freed but not yet empty.
	draining atomic.Bool
	// working is held, without the turn, while a worker is borrowed to empty them.
	working sync.Mutex

	closeOnce sync.Once
	closeErr  error
}

var _ target.Target = (*Kernel)(nil)

// Dial attaches to the kernel behind the stub at addr, which is host:port or a
// socket's path, and lets it run on. An image that is not the running kernel's
// is refused before anything is written. The backends default to arch/all.
func Dial(addr, imagePath string, backends ...arch.Backend) (*Kernel, error) {
	file, err := image.Open(imagePath, backends...)
	if err != nil {
		return nil, err
	}
	return DialImage(addr, file)
}

// DialImage is [Dial] for an image that is open already, which it takes over.
func DialImage(addr string, file *image.File) (*Kernel, error) {
	k, err := newKernel(file)
	if err == nil {
		err = k.attach(addr)
	}
	if err != nil {
		file.Close()
		return nil, err
	}
	return k, nil
}

func newKernel(file *image.File) (*Kernel, error) {
	if file.Kind() != image.Kernel {
		return nil, fmt.Errorf("%s is not a Linux kernel", file.Path())
	}
	info := file.Backend().Info()
	prober, ok := file.Backend().(arch.Prober)
	m := machines[info.Machine]
	if !ok || m == nil || info.Descriptors {
		return nil, fmt.Errorf("live kernels on %s: %w", info.Name, errors.ErrUnsupported)
	}
	types, err := loadTypes(file)
	if err != nil {
		return nil, err
	}
	k := &Kernel{
		file: file, prober: prober, abi: prober.ABI(), machine: m, types: types,
		traps: map[uint64]bool{}, watches: map[uint64]func(*cpu) error{},
	}
	k.space, k.moduleFiles = &space{k}, sync.OnceValue(k.findModuleFiles)
	k.layout, err = k.taskLayout()
	return k, err
}

func (k *Kernel) attach(addr string) error {
	client, err := rsp.Dial(addr)
	if err != nil {
		return err
	}
	if k.link, err = newLink(k, client); err != nil {
		_ = client.Detach() // Connecting stopped the guest.
		return err
	}
	k.loaded.Store(new([]*Object))
	if err = k.locate(); err == nil {
		err = k.undoLeftovers()
	}
	if err != nil {
		_ = k.link.leave()
		return err
	}
	k.vmlinux = k.newVmlinux()
	k.loaded.Store(&[]*Object{k.vmlinux})
	go k.link.serve(k.trapped)
	k.link.release() // The link starts out held.
	if err = k.awaitBoot(); err == nil {
		err = k.locked(func() error { return cmp.Or(k.findModules(), k.watchPatching(), k.watchEnd()) })
	}
	if err == nil {
		err = k.inWorker(k.settle)
	}
	if err != nil {
		return errors.Join(err, k.Close())
	}
	return nil
}

// settle does all that needs the guest's help, before anything is hooked.
func (k *Kernel) settle(e *errand) error {
	if k.abi.TOC != arch.NoReg {
		k.toc = e.entry[k.abi.TOC]
	}
	if err := k.reserve(e); err != nil {
		return err
	}
	return k.readClock(e)
}

// locked calls f with the turn, and the guest stopped.
func (k *Kernel) locked(f func() error) error {
	k.turn.Take()
	defer k.turn.Give()
	return k.space.Pause(f)
}

// Backend implements [target.Target].
func (k *Kernel) Backend() arch.Backend { return k.prober }

// Caps implements [target.Target]. Traps are the stub's, so the guest never sees one.
func (k *Kernel) Caps() target.Caps { return target.Caps{Traps: true, Owned: true, Kernel: true} }

// Guest returns the target's one space.
func (k *Kernel) Guest() target.Guest { return k.space }

// Image returns the kernel's file, which stays open until Close.
func (k *Kernel) Image() *image.File { return k.file }

// Stop implements [target.Target].
func (k *Kernel) Stop(f func(spaces []target.Space) error) error {
	if err := k.recycle(); err != nil && !errors.Is(err, target.ErrGone) {
		return err
	}
	outermost := k.turn.Take()
	defer k.turn.Give()
	if k.link.hold() != nil {
		return f(nil)
	}
	defer k.link.release()
	if outermost {
		if err := k.adoptLoaded(); err != nil {
			return err
		}
	}
	return f([]target.Space{k.space})
}

// Observe implements [target.Target].
func (k *Kernel) Observe(o target.Observer) {
	k.turn.Take()
	defer k.turn.Give()
	k.observer = o
}

// Resume implements [target.Target]. A kernel is never held at its start.
func (k *Kernel) Resume() error { return nil }

// Done implements [target.Target].
func (k *Kernel) Done() <-chan struct{} { return k.link.done }

// Err implements [target.Target]. A guest that powers off is no error.
func (k *Kernel) Err() error { return k.link.failure() }

// Close restores the kernel, gives back its memory once no task can be inside,
// and detaches. It is not called from within Stop or an observer.
func (k *Kernel) Close() error {
	k.closeOnce.Do(func() {
		restoreErr := k.restore()
		k.working.Lock()
		defer k.working.Unlock()
		// After a failure, text may still lead into the pools.
		if borrowed := k.awaitErrands(); borrowed && restoreErr == nil {
			restoreErr = k.inWorker(k.giveBack)
		}
		detachErr := k.locked(func() error {
			k.observer = nil
			return k.link.detach()
		})
		<-k.link.done
		for _, err := range []error{restoreErr, detachErr, k.file.Close()} {
			if !errors.Is(err, target.ErrGone) {
				k.closeErr = errors.Join(k.closeErr, err)
			}
		}
	})
	return k.closeErr
}

func (k *Kernel) restore() error {
	k.turn.Take()
	k.closing = true
	observer := k.observer
	k.turn.Give()
	if observer == nil {
		return nil
	}
	return observer.Closing()
}

// awaitErrands lets a task that is loading a module return from our calls, and
// reports whether any memory is borrowed.
func (k *Kernel) awaitErrands() (borrowed bool) {
	for ; ; time.Sleep(time.Millisecond) {
		k.turn.Take()
		busy, borrowed := len(k.errands) > 0, len(k.pools) > 0
		k.turn.Give()
		if !busy {
			return borrowed
		}
	}
}

// watchEnd lets go of a kernel that is going down while its memory can still
// be read, and so that its successor meets none of our breakpoints.
func (k *Kernel) watchEnd() error {
	for _, name := range []string{"machine_restart", "machine_halt", "machine_power_off", "machine_kexec", "emergency_restart", "panic"} {
		_, err := k.watch(name, func(*cpu) error {
			k.ended()
			return k.link.detach()
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (k *Kernel) ended() {
	k.abandonErrands()
	if observer := k.observer; observer != nil {
		k.observer = nil
		observer.SpaceEnded(k.space)
	}
}

// trapped serves a CPU that has stopped at a breakpoint, or with nil, the
// guest's end.
func (k *Kernel) trapped(c *cpu) error {
	k.turn.Take()
	defer k.turn.Give()
	if c == nil {
		k.ended()
		return nil
	}
	var regs arch.Regs
	if err := c.Regs(&regs); err != nil {
		return err
	}
	pc := regs[k.abi.PC]
	resumed := k.advanceErrand(c, &regs)
	if watch := k.watches[pc]; watch != nil && !resumed {
		if err := watch(c); err != nil {
			return err
		}
	}
	// An errand may have sent the CPU elsewhere, to come back later.
	if err := c.Regs(&regs); err != nil || regs[k.abi.PC] != pc {
		return err
	}
	if k.traps[pc] && k.observer != nil && k.observer.Trap(c, pc) {
		return nil
	}
	if !k.link.breaksAt(pc) {
		return nil
	}
	_, err := c.Step()
	return err
}

// watch calls f whenever a CPU enters the named function, if there is one.
func (k *Kernel) watch(name string, f func(*cpu) error) (found bool, err error) {
	addr := k.entry(name)
	if addr == 0 {
		return false, nil
	}
	k.watches[addr] = f
	return true, k.link.addBreak(addr)
}

// mustWatch is watch for a function that nothing can do without.
func (k *Kernel) mustWatch(name string, f func(*cpu) error) error {
	found, err := k.watch(name, f)
	if !found {
		return k.lacks(name)
	}
	return err
}

func (k *Kernel) lacks(what string) error {
	return fmt.Errorf("%s has no %s; try the kernel's debug vmlinux: %w", k.file.Path(), what, errors.ErrUnsupported)
}
