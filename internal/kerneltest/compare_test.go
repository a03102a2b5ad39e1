package kerneltest

import (
	"bytes"
	"errors"
	"slices"
	"sort"
	"testing"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/ftrace"
	"github.com/ktext/ktext/internal/testkernel"
	"github.com/ktext/ktext/patch"
	"github.com/ktext/ktext/target"
	"github.com/ktext/ktext/target/image"
)

// habits is how Linux's ftrace differs between architectures.
var habits = map[string]struct {
	// tracer is the symbol that sites call for the function tracer.
	tracer string
	// stubs is the section of a module that has its stub for the tracer.
	stubs string
}{
	"amd64":   {tracer: "ftrace_trampoline"},
	"arm64":   {tracer: "ftrace_caller", stubs: ".text.ftrace_trampoline"},
	"ppc64el": {tracer: "ftrace_caller", stubs: ".stubs"},
}

// maxOffset is how far past a symbol Linux lets a site be and still traces it,
// which is how it leaves out overridden weak functions. Some have no limit.
var maxOffset = map[string]uint64{"amd64-6.1": 0, "amd64-6.12": 4, "ppc64el-6.12": 16}

// tracesOrphan reports whether Linux takes a site that is in no function for
// one of the function before it.
func tracesOrphan(k testkernel.Kernel, funcs []target.Func, site uint64) bool {
	limit, limited := maxOffset[k.String()]
	next := sort.Search(len(funcs), func(i int) bool { return funcs[i].Start > site })
	return !limited || next > 0 && site-funcs[next-1].Start <= limit
}

// replica is the text of a kernel or module, taken from its file and put at the
// address where the guest has it.
type replica struct {
	arch.Code
	file    *image.File
	bias    uint64
	patcher *patch.Patcher
	ftrace  *ftrace.Ftrace
	off     arch.State
	// sites has all that the kernel keeps. ftrace looks after those of functions,
	// but not after the orphans, some of which Linux traces.
	sites, orphans, tracedOrphans []arch.Site
	ofFuncs                       []target.Site
}

// newReplica copies the text of f that lies in keep, both as linked.
func newReplica(t *testing.T, k testkernel.Kernel, f *image.File, keep arch.Range, bias uint64) *replica {
	t.Helper()
	r := &replica{Code: arch.Code{Addr: keep.Start + bias, Bytes: make([]byte, keep.Len())}, file: f, bias: bias}
	for _, run := range f.Text() {
		start := max(run.Addr, keep.Start)
		copy(r.From(start+bias), run.From(start))
	}
	r.patcher = patch.New(patch.Bytes(r.Code), f.Backend())

	sites, err := f.Sites()
	if err != nil {
		t.Fatal(err)
	}
	for i, s := range slices.Concat(sites, f.Orphans()) {
		if !keep.Contains(s.Addr) {
			continue
		}
		moved := s.Moved(bias)
		r.sites = append(r.sites, moved)
		if i < len(sites) {
			r.ofFuncs = append(r.ofFuncs, target.Site{Site: moved, State: s.State})
			continue
		}
		r.orphans = append(r.orphans, moved)
		if tracesOrphan(k, f.Funcs(), s.Addr) {
			r.tracedOrphans = append(r.tracedOrphans, moved)
		}
	}
	if len(r.ofFuncs) == 0 {
		t.Fatalf("%s has no sites", f.Name())
	}
	return r
}

// symbol returns where the guest has a symbol of the file, or zero.
func (r *replica) symbol(name string) uint64 {
	if found := r.file.Lookup(name); len(found) > 0 {
		return found[0].Addr + r.bias
	}
	return 0
}

// start does what Linux does at boot, or on loading a module.
func (r *replica) start(t *testing.T, shared ftrace.Trampolines) {
	t.Helper()
	funcs := slices.Clone(r.file.Funcs())
	for i := range funcs {
		funcs[i].Start += r.bias
		funcs[i].End += r.bias
	}
	r.ftrace, r.off = ftrace.New(r.patcher, shared), arch.State{Kind: arch.Off, Ops: shared.NopOps}
	_, err := r.ftrace.Load(r.file.Name(), funcs, r.ofFuncs)
	b := r.patcher.Batch()
	for _, s := range r.orphans {
		b.InitNop(nil, s)
		b.Set(s, arch.State{Kind: arch.Off}, r.off)
	}
	if err := errors.Join(err, b.Commit()); err != nil {
		t.Fatalf("%s: %v", r.file.Name(), err)
	}
}

// trace does what Linux does when its function tracer is chosen.
func (r *replica) trace(t *testing.T, ops ftrace.Ops) {
	t.Helper()
	_, err := r.ftrace.Register(ops)
	b := r.patcher.Batch()
	for _, s := range r.tracedOrphans {
		b.Set(s, r.off, arch.State{Kind: arch.Calling, Target: ops.Trampoline, Ops: ops.Addr})
	}
	if err := errors.Join(err, b.Commit()); err != nil {
		t.Fatalf("%s: %v", r.file.Name(), err)
	}
}

// compare checks the whole window of every site against the guest's memory.
func (r *replica) compare(g guest, when string) {
	g.t.Helper()
	memory, wrong := g.read(arch.Range{Start: r.Addr, End: r.End()}), 0
	for _, s := range r.sites {
		at := s.Window().Start
		got, want := r.At(at, s.Form.Size), memory.At(at, s.Form.Size)
		if bytes.Equal(got, want) {
			continue
		}
		if wrong++; wrong <= 5 {
			b := r.file.Backend()
			g.t.Errorf("%s, %s, site linked at %#x:\nours    %x  %s\nLinux's %x  %s", r.file.Name(), when, s.Addr-r.bias,
				got, patch.Disassemble(b, at, got), want, patch.Disassemble(b, at, want))
		}
	}
	g.t.Logf("%s, %s: %d of %d sites are equal", r.file.Name(), when, len(r.sites)-wrong, len(r.sites))
}

// loadedKernel returns the text that the guest keeps after its start.
func loadedKernel(g guest, k testkernel.Kernel, f *image.File) *replica {
	addr := func(name string) uint64 { return f.Lookup(name)[0].Addr }
	// do_exit comes early in kallsyms, which is slow to read.
	return newReplica(g.t, k, f, arch.Range{Start: addr("_stext"), End: addr("_etext")}, g.symbol("do_exit")-addr("do_exit"))
}

// loadedModule returns the text of dummy.ko, with the stubs that Linux gave it.
func loadedModule(g guest, k testkernel.Kernel, kernel *replica) *replica {
	t, sections := g.t, g.sections("dummy")
	f, err := open(t, k.Module(t, "drivers/net/dummy")).Place(image.Placement{Sections: sections})
	if err != nil {
		t.Fatal(err)
	}
	// All that stays of this small module's text is in one page.
	page := sections[".text"] &^ 0xfff
	keep := arch.Range{Start: page, End: page + 0x1000}
	r := newReplica(t, k, f, keep, 0)
	module := &patch.Module{Name: "dummy", Range: keep, TOC: f.TOC()}
	if name := habits[k.Arch].stubs; name != "" {
		stubs := arch.Range{Start: sections[name], End: keep.End}
		if !keep.Contains(stubs.Start) {
			t.Fatalf("%s is not in the page of .text: %x", name, sections)
		}
		code := g.read(stubs)
		checkStub(t, code, kernel)
		copy(r.From(code.Addr), code.Bytes)
		module.Stubs = []arch.Range{stubs}
	}
	if err := r.patcher.AddModule(module); err != nil {
		t.Fatal(err)
	}
	return r
}

// checkStub finds the module's stub for ftrace_caller, and builds the same.
func checkStub(t *testing.T, stubs arch.Code, kernel *replica) {
	t.Helper()
	b, to := kernel.file.Backend(), arch.Callee{Addr: kernel.symbol("ftrace_caller")}
	for at := stubs.Addr; at < stubs.End(); at += 4 {
		lead, ok := b.Follow(stubs, at, 0)
		if !ok || lead.Addr != to.Addr {
			continue
		}
		var got []byte
		var err error
		if special, ok := b.(interface {
			AppendFtraceStub([]byte, uint64, arch.Callee) ([]byte, error)
		}); ok {
			to.TOC = kernel.file.TOC() + kernel.bias
			got, err = special.AppendFtraceStub(nil, at, to)
		} else {
			got, err = b.AppendStub(nil, at, arch.Site{}, 0, to)
		}
		if want := stubs.At(at, lead.Size); err != nil || !bytes.Equal(got, want) {
			t.Errorf("the module's stub:\nours    %x, %v\nLinux's %x", got, err, want)
		}
		return
	}
	t.Errorf("no stub of the module leads to ftrace_caller, %#x", to.Addr)
}

// checkCounts compares the numbers of sites with those of ftrace's records.
func checkCounts(g guest, kernel, module *replica) {
	sites, _ := kernel.file.Sites()
	g.Run("cat " + tracing + "available_filter_functions > /records")
	for _, c := range []struct {
		what, command string
		ours          int
	}{
		{"sites at boot", `dmesg | sed -n 's/.*ftrace: allocating \([0-9]*\).*/\1/p'`, len(sites) + len(kernel.file.Orphans())},
		{"sites kept", "wc -l < /records", len(kernel.sites) + len(module.sites)},
		{"sites of the module", `grep -F '[dummy]' /records | wc -l`, len(module.sites)},
		{"sites never traced", "grep -F __ftrace_invalid_address /records | wc -l", len(kernel.orphans) - len(kernel.tracedOrphans)},
	} {
		if linux := g.count(c.command); linux != c.ours {
			g.t.Errorf("%s: we find %d, Linux has %d", c.what, c.ours, linux)
		}
	}
}

func TestSitesEqualLinux(t *testing.T) {
	testkernel.Each(t, func(t *testing.T, k testkernel.Kernel) {
		vmlinux := open(t, k.Vmlinux(t))
		// Sites are patched whether or not their events are kept.
		script := "insmod /dummy.ko && echo 0 > " + tracing + "tracing_on"
		g := guest{k.Boot(t, testkernel.Options{Script: script, GDB: true, CPUs: 1}), t}
		kernel := loadedKernel(g, k, vmlinux)
		module := loadedModule(g, k, kernel)
		checkCounts(g, kernel, module)

		shared := ftrace.Trampolines{
			Plain: kernel.symbol("ftrace_caller"), NopOps: kernel.symbol("ftrace_nop_ops"), ListOps: kernel.symbol("ftrace_list_ops"),
		}
		for _, r := range []*replica{kernel, module} {
			r.start(t, shared)
			r.compare(g, "off")
		}

		g.Run("echo function > " + tracing + "current_tracer")
		ops := ftrace.Ops{Trampoline: kernel.symbol(habits[k.Arch].tracer), Addr: kernel.symbol("global_ops")}
		if ops.Trampoline == 0 { // made just now
			ops.Trampoline = g.symbol(habits[k.Arch].tracer)
		}
		for _, r := range []*replica{kernel, module} {
			r.trace(t, ops)
			r.compare(g, "on")
		}
		g.checkHealthy()
	})
}
