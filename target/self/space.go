package self

import (
	"os"
	"slices"
	"sync/atomic"
	"unsafe"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/patch"
	"github.com/ktext/ktext/target"
)

// space is this process as a [target.Space].
type space struct{ t *Target }

var _ interface {
	target.Space
	target.Host
	patch.LiveText
} = space{}

func (s space) Read(addr uint64, p []byte) error  { return s.t.memory.access(addr, p, false) }
func (s space) Write(addr uint64, p []byte) error { return s.t.memory.access(addr, p, true) }
func (s space) Live() (arch.Live, bool)           { return s.t.seg.Live() }
func (s space) Sync() error                       { return s.t.seg.Sync() }

// MaxGap keeps a patcher from writing back the bytes between its changes, which
// may be data, or another mapping.
func (space) MaxGap() int { return 0 }

func (space) PID() int                            { return os.Getpid() }
func (space) LoaderHook() uint64                  { return 0 }
func (s space) Modules() ([]target.Module, error) { return slices.Clone(s.t.pieces.modules), nil }

// Threads is empty: a stopped call is parked in an upcall.
func (space) Threads() []target.Thread { return nil }

// Parked visits the stack and registers of each call that is in an upcall.
func (s space) Parked(visit func(addr uint64)) bool {
	for _, c := range s.t.calls.all() {
		if atomic.LoadUint64(&c.upcall) == 0 {
			continue
		}
		b := c.stack.From(atomic.LoadUint64(&c.sp) &^ 7)
		for i := 0; i+machineSize-savedInMachine < len(b); i += 8 {
			visit(atomic.LoadUint64((*uint64)(unsafe.Pointer(&b[i]))))
		}
	}
	return true
}

func (s space) Alloc(r target.Request) (target.Region, error) { return s.t.memory.alloc(r) }

func (s space) Free(r target.Region) error {
	if r.Range == s.t.seg.Range() {
		return errNotBorrowed(r.Range)
	}
	return s.t.memory.free(r.Range)
}

func (s space) Call(fn arch.Callee, args ...uint64) (uint64, error) { return s.t.call(fn, args) }

// Upcall implements [target.Host]. It returns zero if no memory can be mapped.
func (s space) Upcall(newServer func() target.Server) (addr uint64) {
	_ = s.t.Stop(func([]target.Space) error {
		upcalls := append(slices.Clone(*s.t.upcalls.Load()), newServer)
		code := upcallThunk(len(upcalls))
		r, err := s.Alloc(target.Request{Use: target.Executable, Size: uint64(len(code))})
		if err == nil && s.Write(r.Start, code) == nil {
			s.t.upcalls.Store(&upcalls)
			addr = r.Start
		}
		return err
	})
	return addr
}
