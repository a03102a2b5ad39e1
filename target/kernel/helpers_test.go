package kernel_test

import (
	"strconv"
	"strings"
	"testing"

	"github.com/ktext/ktext/internal/testkernel"
	"github.com/ktext/ktext/kprobes"
	"github.com/ktext/ktext/target"
	"github.com/ktext/ktext/target/kernel"
)

// imageFor returns the stock image, except of the one kernel that has no BTF.
func imageFor(t testing.TB, k testkernel.Kernel) string {
	if k == (testkernel.Kernel{Arch: "ppc64el", Series: "6.1"}) {
		return k.Vmlinux(t)
	}
	return k.Image(t)
}

func dial(t testing.TB, g *testkernel.Guest, image string) *kernel.Kernel {
	t.Helper()
	k, err := kernel.Dial(g.GDB, image)
	check(t, err)
	t.Cleanup(func() { check(t, k.Close()); check(t, k.Err()) })
	return k
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func modules(t testing.TB, k *kernel.Kernel) (list []target.Module) {
	t.Helper()
	check(t, k.Stop(func(spaces []target.Space) (err error) {
		list, err = spaces[0].Modules()
		return err
	}))
	return list
}

// entry returns the function's local entry, as linked.
func entry(t testing.TB, o target.Object, name string) uint64 {
	t.Helper()
	found := o.Lookup(name)
	if len(found) == 0 {
		t.Fatalf("%s has no %s", o.Name(), name)
	}
	fn := o.Funcs()[target.FuncAt(o.Funcs(), found[0].Addr)]
	return fn.Start + uint64(fn.Local)
}

// number returns the first word that a command prints.
func number(t testing.TB, g *testkernel.Guest, command string, base int) uint64 {
	t.Helper()
	out := g.Run(command)
	n, err := strconv.ParseUint(strings.Fields(out + " ?")[0], base, 64)
	if err != nil {
		t.Fatalf("%s printed %q", command, out)
	}
	return n
}

// healthy fails if the kernel has complained, or its ftrace no longer traces.
func healthy(t testing.TB, g *testkernel.Guest) {
	t.Helper()
	if log := g.Run(`dmesg | grep -E -A12 'WARNING|BUG|Oops|ftrace.*(fail|fault|bug)|rcu.*stall' || true`); log != "" {
		t.Errorf("the kernel logged:\n%s", log)
	}
	const trace = `cd /sys/kernel/tracing; echo vfs_read >set_ftrace_filter; echo function >current_tracer; head /proc/version >/dev/null; ` +
		`head -n 30 trace | grep -c vfs_read; echo nop >current_tracer; echo >set_ftrace_filter`
	if number(t, g, trace, 10) == 0 {
		t.Error("the kernel's own ftrace no longer works")
	}
}

// load repeats a command on both CPUs until its result is called.
func (s session) load(command string) (stop func()) {
	s.g.Run("rm -f /tmp/pids; for cpu in 1 2; do taskset $cpu sh -c 'while :; do " + command + "; done' & echo $! >>/tmp/pids; done")
	return func() { s.g.Run("kill $(cat /tmp/pids)") }
}

func probe(t testing.TB, k *kernel.Kernel, points ...kprobes.Point) *kprobes.Session {
	t.Helper()
	session, err := kprobes.New(k)
	check(t, err)
	t.Cleanup(func() { check(t, session.Close()); check(t, session.Err()) })
	if len(points) > 0 {
		check(t, session.Register(points...))
	}
	return session
}
