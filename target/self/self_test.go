package self_test

import (
	"errors"
	"os/exec"
	"strings"
	"testing"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/internal/testenv"
	"github.com/ktext/ktext/patch"
	"github.com/ktext/ktext/target"
	"github.com/ktext/ktext/target/self"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// fixture is a target over a fresh segment.
type fixture struct {
	*self.Target
	seg *patch.Segment
	tb  testing.TB
}

func open(tb testing.TB) fixture {
	tb.Helper()
	seg, err := patch.NewSegment(1 << 16)
	var t *self.Target
	if err == nil {
		tb.Cleanup(func() { seg.Close() })
		t, err = self.New(seg)
	}
	if errors.Is(err, errors.ErrUnsupported) {
		tb.Skip(err)
	}
	f := fixture{must(t, err), seg, tb}
	tb.Cleanup(func() { f.check(t.Close()) })
	return f
}

func (f fixture) check(err error) {
	f.tb.Helper()
	if err != nil {
		f.tb.Fatal(err)
	}
}

func (f fixture) inStop(do func(s target.Space)) {
	f.tb.Helper()
	f.check(f.Stop(func(spaces []target.Space) error {
		do(spaces[0])
		return nil
	}))
}

func TestCall(t *testing.T) {
	f := open(t)
	double, tenth := must(f.Load("double", code.double)), must(f.Load("tenth", code.tenth))
	if n := must(f.Call(double, 21)); n != 42 {
		t.Errorf("double(21) = %d", n)
	}
	if n := must(f.Call(tenth, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11)); n != 10 {
		t.Errorf("the tenth argument arrived as %d", n)
	}
	if n := testing.AllocsPerRun(100, func() { must(f.Call(double, 1)) }); n != 0 {
		t.Errorf("a call allocates %v times", n)
	}
}

func TestRefusals(t *testing.T) {
	f := open(t)
	addr := must(f.Load("double", code.double))
	second := func(_ uint64, err error) error { return err }
	for want, err := range map[string]error{
		"outside the segment": second(f.Call(f.seg.Range().End)),
		"the most is 16":      second(f.Call(addr, make([]uint64, 17)...)),
		"name is taken":       second(f.Load("double", code.double)),
		"needs a name":        second(f.Load("", code.double)),
		"or are none":         second(f.Load("empty", nil)),
		"no room":             second(f.Load("large", make([]byte, 1<<16))),
		`overlaps "double"`:   f.Define("inner", addr, 4),
		"not in the segment":  f.Define("far", f.seg.Range().End-4, 8),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	f.check(f.Close())
	<-f.Done()
	for _, err := range []error{second(f.Call(addr, 1)), second(f.Load("late", code.double))} {
		if !errors.Is(err, target.ErrGone) {
			t.Errorf("after Close: %v", err)
		}
	}
}

// watcher notes what it is told.
type watcher struct {
	target.Observer
	modules []target.Module
	closed  bool
}

func (w *watcher) ModulesChanged(s target.Space) { w.modules = must(s.Modules()) }

func (w *watcher) Closing() error {
	w.closed = true
	return nil
}

func TestFunctionsAreModules(t *testing.T) {
	f := open(t)
	var w watcher
	f.Observe(&w)

	// Load steps over code that it has not been told about.
	byHand := f.seg.Range().Start
	f.check(f.seg.Write(byHand, code.double))
	loaded := must(f.Load("traced", append(code.site, code.double...)))
	f.check(f.Define("double", byHand, len(code.double)))
	if must(f.Call(byHand, 4)) != 8 || must(f.Call(loaded, 5)) != 10 {
		t.Error("one function has overwritten the other")
	}

	if len(w.modules) != 2 {
		t.Fatalf("the observer saw %v", w.modules)
	}
	traced, double := w.modules[0].Object, w.modules[1].Object
	if s := double.Lookup("double"); len(s) != 1 || s[0].Addr != byHand || double.Lookup("traced") != nil {
		t.Errorf("double is at %v", s)
	}
	if sites := must(traced.Sites()); len(sites) != 1 || sites[0].Window().Start != loaded || len(must(double.Sites())) != 0 {
		t.Errorf("sites: %v and %v", sites, must(double.Sites()))
	}
	if f.check(f.Close()); !w.closed {
		t.Error("the observer was not told of Close")
	}
}

func TestMemory(t *testing.T) {
	f := open(t)
	f.inStop(func(s target.Space) {
		near := arch.Range{Start: f.seg.Range().Start - 1<<30, End: f.seg.Range().Start + 1<<30}
		for _, r := range []target.Request{{Use: target.Executable, Within: near}, {Use: target.Shared}, {Use: target.Private}} {
			r.Size = 100
			region := must(s.Alloc(r))
			got := make([]byte, len(code.double))
			f.check(s.Write(region.Start, code.double))
			if f.check(s.Read(region.Start, got)); string(got) != string(code.double) {
				t.Errorf("%+v: read % x", r, got)
			}
			if r.Use == target.Executable && (!near.Contains(region.Start) || must(s.Call(arch.Callee{Addr: region.Start}, 3)) != 6) {
				t.Errorf("code at %#x is out of reach, or wrong", region.Start)
			}
			if f.check(s.Free(region)); s.Free(region) == nil {
				t.Errorf("%+v was freed twice", r)
			}
			if r.Use == target.Shared {
				if region.Local[0] != code.double[0] {
					t.Error("the local view is of other memory")
				}
				region.Unmap()
			}
		}
		if s.Read(8, make([]byte, 8)) == nil || s.Write(1<<63, make([]byte, 8)) == nil {
			t.Error("a bad address gave no error")
		}
	})
	if c := must(f.Clock()); c.Hz < 1e6 || c.Hz > 1e10 {
		t.Errorf("the clock runs at %v Hz", c.Hz)
	}
}

// TestOtherArchitectures runs this package's tests under emulation.
func TestOtherArchitectures(t *testing.T) {
	if !testenv.AMD64.Native() || !testenv.Full() {
		t.Skip("cross-compiles the standard library: set KTEXT_FULL on linux/amd64")
	}
	for _, c := range []testenv.Toolchain{testenv.ARM64, testenv.PPC64LE} {
		t.Run(c.Arch, func(t *testing.T) {
			cmd := exec.CommandContext(t.Context(), testenv.Tool(t, "go", "golang"), "test", "-exec", testenv.Tool(t, c.QEMU, "qemu-user"), "-short", ".")
			cmd.Env = append(cmd.Environ(), "GOARCH="+c.Arch, "CGO_ENABLED=0")
			testenv.Output(t, cmd)
		})
	}
}

func BenchmarkCall(b *testing.B) {
	f := open(b)
	addr := must(f.Load("double", code.double))
	for b.Loop() {
		must(f.Call(addr, 21))
	}
}
