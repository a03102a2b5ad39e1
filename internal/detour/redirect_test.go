//go:build linux

package detour_test

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/arch/ppc64"
	"github.com/ktext/ktext/internal/detour"
	"github.com/ktext/ktext/internal/testenv"
	"github.com/ktext/ktext/target"
	"github.com/ktext/ktext/target/gdbremote"
)

// redirectCase is one way to build and run testdata/redirect.
type redirectCase struct {
	name             string
	program, library string // compiler flags
	dlopen, threads  bool
	// detach has the engine leave altogether while a thread is in a replacement.
	detach bool
	// handled names the functions that a handler sends on, in place of a Redirect.
	handled []string
}

func TestRedirectAcrossTOCs(t *testing.T) {
	cases := []redirectCase{
		{name: "plain"},
		{name: "threads", threads: true},
		{name: "detached", detach: true},
		{name: "by handlers", handled: []string{"stacked", "variadic", "outer", "inner", "throwing", "traced", "leaving"}},
		{name: "loaded late", program: "-fPIC -shared -Wl,-Bsymbolic-functions", dlopen: true},
		{name: "own unwinder", program: "-no-pie -static-libgcc"},
	}
	t.Run("ELFv1", func(t *testing.T) { checkRedirects(t, testenv.PPC64, ppc64.ELFv1, cases) })
	t.Run("ELFv2", func(t *testing.T) {
		checkRedirects(t, testenv.PPC64LE, ppc64.ELFv2, append(cases,
			redirectCase{name: "to Power10", library: "-mcpu=power10"},
			redirectCase{name: "Power10 in the same module", program: "-DMIXED"},
			redirectCase{name: "from Power10", program: "-mcpu=power10"},
		))
	})
	t.Run("LLVM", func(t *testing.T) {
		cache, _ := os.UserCacheDir()
		dir := filepath.Join(cache, "ktext-libunwind")
		library := filepath.Join(dir, "libunwind.so.1")
		if _, err := os.Stat(library); err != nil {
			testenv.Missing(t, "LLVM's libunwind for ppc64le", "run .ci/install")
		}
		link := " -DLLVM -Wl,--no-as-needed,-rpath," + dir + " " + library
		checkRedirects(t, testenv.PPC64LE, ppc64.ELFv2, []redirectCase{
			{name: "linked", program: link},
			{name: "loaded late", program: cases[4].program + link, dlopen: true},
		})
	})
}

func checkRedirects(t *testing.T, c testenv.Toolchain, b *ppc64.Backend, cases []redirectCase) {
	built := map[string]string{}
	build := func(name, command string) string {
		if built[command] == "" {
			built[command] = c.Build(t, name, strings.Fields("-O2 "+command)...)
		}
		return built[command]
	}
	for _, rc := range cases {
		library := build("library.so", "-fPIC -shared testdata/redirect/library.cc "+rc.library)
		argv := []string{build("program", "testdata/redirect/program.cc "+library+" "+rc.program)}
		if rc.dlopen {
			argv = []string{build("loader", "testdata/redirect/loader.c"), argv[0]}
		}
		t.Run(rc.name, func(t *testing.T) {
			if output, err := rc.run(t, c, b, argv); err != nil || output != "ok\n" {
				t.Fatalf("%v\n%s", err, output)
			}
			if rc.name != "plain" {
				return
			}
			if output, err := rc.run(t, c, forgetful{b}, argv); err == nil {
				t.Errorf("the program passes without the restore of its TOC\n%s", output)
			}
		})
	}
}

// forgetful is a backend whose return stubs do all but load the TOC.
type forgetful struct{ *ppc64.Backend }

func (b forgetful) AppendReturnStub(dst []byte, module arch.Range, toc uint64) []byte {
	dst, order := b.Backend.AppendReturnStub(dst, module, toc), b.Info().ByteOrder
	for i := 0; i < len(dst); i += 4 {
		if text, _ := b.Disassemble(dst[i:], 0); strings.HasPrefix(text, "ld r2,") {
			order.PutUint32(dst[i:], 0x60000000)
		}
	}
	return dst
}

// run returns the program's output, and an error if it failed.
func (rc redirectCase) run(t *testing.T, c testenv.Toolchain, b arch.Backend, argv []string) (string, error) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	dir, err := os.MkdirTemp("", "gdb") // a socket's path must be short
	must(err)
	defer os.RemoveAll(dir)
	socket := filepath.Join(dir, "socket")
	var output bytes.Buffer
	cmd := c.Emulate(t, append([]string{"-cpu", "power10", "-g", socket}, argv...)...)
	cmd.Stdout, cmd.Stderr, cmd.Dir = &output, &output, dir
	if rc.threads {
		cmd.Env = append(os.Environ(), "THREADS=1")
	}
	input, err := cmd.StdinPipe()
	must(err)
	must(cmd.Start())
	defer time.AfterFunc(time.Minute, func() { _ = cmd.Process.Kill() }).Stop()

	remote, err := gdbremote.Dial(socket, argv[0], b)
	for range 6000 {
		if !errors.Is(err, syscall.ENOENT) && !errors.Is(err, syscall.ECONNREFUSED) {
			break
		}
		time.Sleep(10 * time.Millisecond)
		remote, err = gdbremote.Dial(socket, argv[0], b)
	}
	must(err)
	defer remote.Close()
	e, err := detour.Acquire(remote)
	must(err)
	closed := make(chan error, 1)
	inside := func(hooks []*detour.Hook) {
		if rc.detach {
			go func() { closed <- errors.Join(remote.Close(), input.Close()) }()
		} else {
			closed <- errors.Join(e.Change(nil, hooks), input.Close())
		}
	}
	var modules []target.Module
	_, err = e.Watch(func(m target.Module, _ bool) {
		if name := m.Object.Name(); name == "program" || name == "library.so" {
			if modules = append(modules, m); len(modules) == 2 {
				if err := rc.redirect(e, b.(arch.Prober).ABI(), modules, inside); err != nil {
					t.Error(err)
				}
			}
		}
	})
	must(err)
	must(remote.Resume())
	exit := cmd.Wait()
	if err := errors.Join(e.Release(), e.Err()); exit == nil {
		must(err)
		if !rc.threads {
			must(<-closed)
		}
	}
	return output.String(), exit
}

// redirect sends each old_NAME to new_NAME, and calls inside when a thread gets there.
func (rc redirectCase) redirect(e *detour.Engine, abi *arch.ABI, modules []target.Module, inside func([]*detour.Hook)) error {
	find := func(name string) (target.Module, target.Symbol) {
		for _, m := range modules {
			if found := m.Object.Lookup(name); len(found) > 0 {
				return m, found[0]
			}
		}
		return target.Module{}, target.Symbol{}
	}
	hook := func(name string, a detour.Action) *detour.Hook {
		m, s := find(name)
		local := m.Object.Funcs()[target.FuncAt(m.Object.Funcs(), s.Addr)].Local
		return &detour.Hook{Object: m.Object, Addr: s.Addr + uint64(local), Action: a}
	}
	var hooks []*detour.Hook
	for name := range strings.FieldsSeq("plain stacked variadic depth tail near outer inner throwing exiting traced leaving") {
		m, to := find("new_" + name)
		_, original := find("original_" + name)
		var action detour.Action = &detour.Redirect{Object: m.Object, To: to.Addr, Original: original.Addr}
		if slices.Contains(rc.handled, name) {
			action = &detour.Handler{Pre: func(hit *detour.Hit) bool {
				hit.Regs[abi.PC] = m.Bias + to.Addr
				return true
			}}
		}
		hooks = append(hooks, hook("old_"+name, action))
	}
	hooks = append(hooks, hook("inside", &detour.Handler{Pre: func(*detour.Hit) bool {
		inside(hooks)
		return false
	}}))
	return e.Change(hooks, nil)
}
