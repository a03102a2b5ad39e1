//go:build linux && (amd64 || arm64 || ppc64le)

package process_test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/internal/inject"
	"github.com/ktext/ktext/target"
)

func mappingAt(pid int, addr uint64) (inject.Mapping, bool) {
	return inject.MappingAt(inject.ParseMaps(get(os.ReadFile(fmt.Sprintf("/proc/%d/maps", pid)))), addr)
}

func TestAlloc(t *testing.T) {
	for name := range subjectFlags {
		r := launchPath(t, subject(t, name), "memory")
		descriptors := func() int { return len(get(os.ReadDir(fmt.Sprintf("/proc/%d/fd", r.PID())))) }
		before := descriptors()
		var shared target.Region
		r.stop(func(s target.Space) {
			text := get(s.Modules())[0].Range
			near := arch.Range{Start: text.End - min(text.End, 32<<20), End: text.Start + 32<<20}
			code := get(s.Alloc(target.Request{Use: target.Executable, Size: 5000, Within: near}))
			m, _ := mappingAt(r.PID(), code.Start)
			if code.Start < near.Start || code.End > near.End || code.Len() < 5000 || !m.Exec || m.Write || m.Shared {
				t.Errorf("got %+v for code in %x", m, near)
			}
			sure(s.Write(code.Start, []byte{1}))
			if _, err := s.Alloc(target.Request{Size: 1, Within: text}); !errors.Is(err, arch.ErrReach) {
				t.Errorf("with no room: %v", err)
			}
			spare := get(s.Alloc(target.Request{Size: 1}))
			sure(s.Free(spare))
			if _, mapped := mappingAt(r.PID(), spare.Start); mapped || s.Read(spare.Start, []byte{0}) == nil {
				t.Error("freed memory is still there")
			}

			shared = get(s.Alloc(target.Request{Use: target.Shared, Size: 8}))
			private := get(s.Alloc(target.Request{Use: target.Private, Size: 8}))
			sure(s.Write(symbol(s, "slot"), binary.NativeEndian.AppendUint64(nil, shared.Start)))
			sure(s.Write(symbol(s, "handled"), binary.NativeEndian.AppendUint64(nil, private.Start)))
			shared.Local[0] += 41
			if n := descriptors(); n != before {
				t.Errorf("the program has %d descriptors", n)
			}
		})
		if r.finish(); shared.Local[0] != 42 {
			t.Errorf("shared memory has %d, want 42", shared.Local[0])
		}
		shared.Unmap()
	}
}

func TestCallLeavesThreadsAsTheyWere(t *testing.T) {
	r := start(t, subject(t, "subject"), "spin", "1").expect("ready").attach()
	for i := range uint64(50) {
		r.stop(func(s target.Space) {
			if got := get(s.Call(arch.Callee{Addr: symbol(s, "mix")}, 2*i, 7)); got != 3*i+7 {
				t.Errorf("mix(%d, 7) = %d", 2*i, got)
			}
			if _, err := s.Call(arch.Callee{Addr: symbol(s, "crash")}); err == nil {
				t.Error("a call that crashed succeeded")
			}
		})
		time.Sleep(100 * time.Microsecond)
	}
	observe(r.Process)
	r.stop(func(s target.Space) {
		if got := get(s.Call(arch.Callee{Addr: symbol(s, "leaf")}, 4)); got != 5 {
			t.Errorf("through a trap, leaf(4) = %d", got)
		}
	})
	r.in.Close()
	r.finish()
}

func TestStep(t *testing.T) {
	r := launch(t, "calls", "1")
	o := observe(r.Process)
	o.onTrap = func(th target.Thread) {
		s, pc := th.Space(), o.abi.PC
		var saved, regs arch.Regs
		sure(th.Regs(&saved))
		if p := get(th.Pointer()); get(s.Call(arch.Callee{Addr: libc(s, "pthread_self")}))-p+0x10000 > 0x20000 {
			t.Errorf("the thread pointer %#x is not near the thread", p)
		}
		regs = saved
		regs[pc] = symbol(s, "crash")
		sure(th.SetRegs(&regs))
		steps := 0
		for ; get(th.Step()); steps++ {
			last := regs[pc]
			if sure(th.Regs(&regs)); regs[pc] <= last || regs[pc] > last+15 || steps > 5 {
				t.Errorf("stepped from %#x to %#x", last, regs[pc])
				break
			}
		}
	}
	must(t, r.Resume())
	if status := get(r.Wait()); status.Signal() != unix.SIGSEGV || o.faults != 1 {
		t.Errorf("status %#x after %d faults", status, o.faults)
	}
}

func libc(s target.Space, name string) uint64 {
	modules := get(s.Modules())
	return inject.Symbol(modules[slices.IndexFunc(modules, func(m target.Module) bool { return m.Object.Name() == "libc.so.6" })], name)
}

func TestParkedFollowsSignalStacks(t *testing.T) {
	r := start(t, subject(t, "subject"), "altstack").expect("ready").attach()
	r.stop(func(s target.Space) {
		want, found := ^get(inject.Word(r.Backend(), s, symbol(s, "slot"))), false
		if whole := s.Parked(func(addr uint64) { found = found || addr == want }); !whole || !found {
			t.Errorf("whole %v, found %v", whole, found)
		}
	})
	r.in.Close()
	r.finish()
}

func TestModulesComeAndGo(t *testing.T) {
	r := launch(t, "dlopen")
	var seen []string
	var objects []target.Object
	observe(r.Process).onTrap = func(th target.Thread) {
		var names []string
		for _, m := range get(th.Space().Modules()) {
			if !strings.HasPrefix(m.Object.Name(), "ld") {
				names = append(names, m.Object.Name())
			}
		}
		slices.Sort(names[1:])
		seen, objects = append(seen, strings.Join(names, " ")), append(objects, get(th.Space().Modules())[0].Object)
	}
	r.finish()
	if want := []string{"subject libc.so.6 libm.so.6", "subject libc.so.6"}; !slices.Equal(seen, want) || objects[0] != objects[1] {
		t.Errorf("modules %q, want %q with one object", seen, want)
	}
}

func TestFileThatCannotBeReachedByName(t *testing.T) {
	check := func(r *run) {
		r.attach().stop(func(s target.Space) {
			if m := get(s.Modules())[0]; m.Object.Name() != "subject" || !m.Contains(symbol(s, "leaf")) {
				t.Errorf("the program is %q", m.Object.Name())
			}
		})
		r.in.Close()
		r.finish()
	}
	path := subject(t, "subject")
	if os.Geteuid() == 0 {
		check(start(t, path, "hide", filepath.Dir(path)).expect("ready"))
	}
	r := start(t, path, "block").expect("ready")
	must(t, os.Remove(path))
	must(t, os.WriteFile(path, []byte("another"), 0o755))
	check(r)
}

func TestSeccompIsRefused(t *testing.T) {
	r := start(t, subject(t, "subject"), "seccomp").expect("ready").attach()
	r.stop(func(s target.Space) {
		if _, err := s.Alloc(target.Request{Size: 1}); !errors.Is(err, errors.ErrUnsupported) || !strings.Contains(err.Error(), "seccomp") {
			t.Errorf("got %v", err)
		}
	})
	r.in.Close()
	r.finish()
}

func TestClock(t *testing.T) {
	r := launch(t, "calls")
	first := get(r.Clock())
	time.Sleep(100 * time.Millisecond)
	later := get(r.Clock())
	if off := float64(first.Time(later.Ticks)-later.Nanos) / float64(later.Nanos-first.Nanos); math.Abs(off) > 0.002 {
		t.Errorf("the rate %v is out by %v", first.Hz, off)
	}
}

func BenchmarkTrap(b *testing.B) {
	r := launch(b, "calls", strconv.Itoa(b.N))
	observe(r.Process)
	b.ReportAllocs()
	b.ResetTimer()
	r.finish()
}

func BenchmarkStop(b *testing.B) {
	r := start(b, subject(b, "subject"), "block", "1").expect("ready").attach()
	for b.Loop() {
		r.stop(func(target.Space) {})
	}
}

func BenchmarkAlloc(b *testing.B) {
	r := launch(b, "calls")
	r.stop(func(s target.Space) {
		for b.Loop() {
			sure(s.Free(get(s.Alloc(target.Request{Size: 1}))))
		}
	})
}

func BenchmarkLaunch(b *testing.B) {
	path := subject(b, "subject")
	for b.Loop() {
		launchPath(b, path, "calls").finish()
	}
}
