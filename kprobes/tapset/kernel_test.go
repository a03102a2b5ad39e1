package tapset_test

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ktext/ktext/internal/testkernel"
	"github.com/ktext/ktext/kprobes"
	"github.com/ktext/ktext/kprobes/tapset"
	"github.com/ktext/ktext/target"
	"github.com/ktext/ktext/target/kernel"
)

// lives is what testdata/lives.c does, with each task as PID/TID:COMM.
const lives = `main/main:lives exec.complete 0 true
main/main:lives create plain/plain:lives
plain/plain:lives start
plain/plain:lives exit 0x700
main/main:lives release plain/plain:lives
main/main:lives exec "/missing" true
main/main:lives exec.complete -2 false
main/main:lives exec "/tmp/text" true
main/main:lives exec.complete -13 false
main/main:lives exec "" false
main/main:lives exec.complete -14 false
main/main:lives create execer/execer:lives
execer/execer:lives start
execer/execer:lives exec "/other" true
execer/execer:other exec.complete 0 true
execer/execer:other exit 0x300
main/main:lives release execer/execer:other
main/main:lives create narrow/narrow:lives
narrow/narrow:lives start
narrow/narrow:lives exec "/tmp/small" true
narrow/narrow:small exec.complete 0 true
narrow/narrow:small exec "/no32" true
narrow/narrow:small exec.complete -2 false
narrow/narrow:small exit 0x500
main/main:lives release narrow/narrow:small
main/main:lives create zombie/zombie:lives
zombie/zombie:lives start
zombie/zombie:lives exit 0x100
main/main:lives send 0xa SIGUSR1 main/main:lives true
main/main:lives handle 0xa SIGUSR1
main/main:lives release zombie/zombie:lives
main/main:lives send 0x2 SIGINT main/main:lives true
main/main:lives send 0x2 SIGINT main/main:lives true
main/main:lives handle 0x2 SIGINT
main/main:lives create main/thread:lives
main/thread:lives start
main/main:lives send 0x1 SIGHUP main/thread:lives false
main/thread:lives handle 0x1 SIGHUP
main/thread:lives exit 0x0
main/thread:lives release main/thread:lives
main/main:lives send 0x28 SIGRTMIN+8 main/main:lives true
main/main:lives handle 0x28 SIGRTMIN+8
main/main:lives create victim/victim:lives
victim/victim:lives start
main/main:lives send 0xf SIGTERM victim/victim:lives true
victim/victim:lives exit 0xf
victim/victim:lives send 0x11 SIGCHLD main/main:lives true
main/main:lives handle 0x11 SIGCHLD
main/main:lives release victim/victim:lives
main/main:lives create leader/leader:lives
leader/leader:lives start
leader/leader:lives create leader/last:lives
leader/last:lives start
leader/leader:lives exit 0x0
leader/last:lives exit 0x0
leader/last:lives release leader/last:lives
leader/last:lives release leader/leader:lives
main/main:lives exit 0x0`

// guest is a booted kernel, and one of its images.
type guest struct {
	*testkernel.Guest
	build   testkernel.Kernel
	session *kprobes.Session
}

func TestKernel(t *testing.T) {
	testkernel.Each(t, func(t *testing.T, build testkernel.Kernel) {
		program := build.Toolchain().Build(t, "lives", "-O1", "-static", "-pthread", "testdata/lives.c")
		booted := build.Boot(t, testkernel.Options{GDB: true, Script: "dmesg -c >/dev/null", Files: map[string]string{"/lives": program, "/other": program}, Timeout: time.Minute})
		for _, image := range []struct {
			name string
			path func(testing.TB) string
		}{{"stock", build.Image}, {"DWARF", build.Vmlinux}} {
			if image.name == "stock" && build == (testkernel.Kernel{Arch: "ppc64el", Series: "6.1"}) {
				continue // it has no BTF
			}
			t.Run(image.name, func(t *testing.T) {
				k := must(kernel.Dial(booted.GDB, image.path(t)))
				defer func() { check(t, k.Close()); check(t, k.Err()) }()
				run := func(name string, test func(guest, *testing.T)) {
					t.Run(name, func(t *testing.T) {
						session := must(kprobes.New(k))
						defer func() { check(t, session.Close()); check(t, session.Err()) }()
						test(guest{booted.For(t), build, session}, t)
					})
				}
				run("Lives", guest.lives)
				run("Functions", guest.functions)
				run("Module", guest.module)
				if image.name == "DWARF" {
					run("InlinedInModule", guest.inlinedInModule)
					run("Fallbacks", guest.fallbacks)
				}
			})
		}
		if log := booted.For(t).Run("dmesg | grep -E 'WARNING:|BUG:|Oops' || true"); log != "" {
			t.Errorf("the kernel logged:\n%s", log)
		}
	})
}

func (g guest) lives(t *testing.T) {
	var log []string
	var latest int64
	task := func(t target.Task) string { return fmt.Sprintf("<%d>/<%d>:%s", t.PID, t.TID, t.Comm) }
	add := func(c tapset.Context, format string, args ...any) {
		if c.Time < latest {
			t.Errorf("time ran back from %d to %d", latest, c.Time)
		}
		latest, log = c.Time, append(log, task(target.Task{PID: c.PID, TID: c.TID, Comm: c.Comm})+" "+fmt.Sprintf(format, args...))
	}
	set := must(tapset.WatchProcesses(g.session, tapset.ProcessHandlers{
		Create:       func(e tapset.Create) { add(e.Context, "create %s", task(e.Task)) },
		Start:        func(e tapset.Start) { add(e.Context, "start") },
		Exec:         func(e tapset.Exec) { add(e.Context, "exec %q %t", e.Filename, e.Err == nil) },
		ExecComplete: func(e tapset.ExecComplete) { add(e.Context, "exec.complete %d %t", e.Errno, e.Success) },
		Exit:         func(e tapset.Exit) { add(e.Context, "exit %#x", e.Code) },
		Release:      func(e tapset.Release) { add(e.Context, "release %s", task(e.Task)) },
		SignalSend: func(e tapset.SignalSend) {
			add(e.Context, "send %#x %s %s %t", e.Signal, e.SignalName, task(e.Task), e.Shared)
		},
		SignalHandle: func(e tapset.SignalHandle) { add(e.Context, "handle %#x %s", e.Signal, e.SignalName) },
	}))
	printed := strings.Fields(g.Run("/lives"))
	g.Run("mount -t nosuchfs none /tmp 2>/dev/null || true") // a kernel thread looks for the module
	for _, total := range set.Totals() {
		if total.Missed > 0 || len(total.Skipped)+len(total.Unavailable) > 0 {
			t.Errorf("%+v", total)
		}
	}
	check(t, set.Close())

	var renames []string
	for pair := range slices.Chunk(printed, 2) {
		renames = append(renames, "<"+pair[1]+">", pair[0])
	}
	all := strings.NewReplacer(renames...).Replace(strings.Join(log, "\n"))
	_, own, _ := strings.Cut(all, `exec "/lives" true`+"\n")
	got := slices.DeleteFunc(strings.Split(own, "\n"), func(line string) bool {
		return strings.HasPrefix(line, "<") || strings.HasPrefix(line, "main/main:lives send 0x11") // to the shell
	})
	want := slices.DeleteFunc(strings.Split(lives, "\n"), func(line string) bool {
		return g.build.Arch == "ppc64el" && strings.Contains(line, "narrow") // it runs no 32-bit programs
	})
	equal(t, got, want)

	helper := regexp.MustCompile(`(?m)^(\S+):kworker\S* exec "/sbin/modprobe" true$`).FindStringSubmatch(all)
	if helper == nil || !regexp.MustCompile(`(?s) create `+helper[1]+`:.*\n`+helper[1]+`:\S+ start\n.*`+helper[1]+`:\S+ exec.complete `).MatchString(all) {
		t.Errorf("no kernel thread was made to run modprobe:\n%s", all)
	}
}

func (g guest) functions(t *testing.T) {
	const work = "dd if=/dev/zero of=/dev/null bs=77 count=3"
	r := record(t, g.session, nil,
		`kernel.function("write_null") $count name=$file->f_path.dentry->d_name.name:string execname()`,
		`kernel.function("write_nul[l]").return $count $return`)
	g.Run(work)
	check(t, r.Close())
	equal(t, r.lines, slices.Repeat([]string{
		`kernel.function("write_null") count=77 name="null" execname="dd"`,
		`kernel.function("write_null").return count=77 return=77`,
	}, 3))

	set := must(tapset.Register(g.session, must(tapset.Parse(`kernel.function("*_zero").call`)), tapset.Options{}))
	g.Run("dd if=/dev/zero of=/dev/null bs=1 count=500 2>/dev/null")
	totals := set.Totals()
	i := slices.IndexFunc(totals, func(t tapset.Total) bool { return t.Probe == `kernel.function("read_zero").call` })
	if i < 0 || len(totals) < 2 || totals[i].Hits != 500 || totals[i].Mode != kprobes.JumpToAction {
		t.Errorf("totals: %+v", totals)
	}

	refused(t, g.session, nil, map[string]string{
		`kernel.function("notify_die").call`: "blacklist",
		`kernel.function("start_kernel")`:    "no such function",
		`process("sh").function("main")`:     "the target is a kernel",
		`process.exce`:                       "did you mean process.exec",
	})
}

func (g guest) module(t *testing.T) {
	r := record(t, g.session, nil, `module("dumm?").function("dummy_dev_init").return $dev->name $return`)
	want := `module("dummy").function("dummy_dev_init").return dev->name="dummy0" return=0`
	g.Run("insmod /dummy.ko && rmmod dummy && insmod /dummy.ko")
	if totals := r.Totals(); len(totals) != 1 || totals[0].Hits != 2 || totals[0].Mode == kprobes.Off {
		t.Errorf("totals: %+v", totals)
	}
	check(t, r.Close())
	equal(t, r.lines, []string{want, want})
	refused(t, g.session, nil, map[string]string{`module("dummy").function("dummy_xmti")`: "did you mean dummy_xmit"})
	g.Run("rmmod dummy")
}

func (g guest) inlinedInModule(t *testing.T) {
	r := record(t, g.session, nil, `module("dummy").function("eth_hw_addr_random") $dev->mtu`)
	g.Run("insmod /dummy.ko numdummies=2 && rmmod dummy")
	check(t, r.Close())
	equal(t, r.lines, slices.Repeat([]string{`module("dummy").function("eth_hw_addr_random") dev->mtu=1500`}, 2))
}

// fallbacks compares the candidates that these kernels do not need with those that they take.
func (g guest) fallbacks(t *testing.T) {
	handler := `kernel.function("handle_signal").inline`
	if g.build.Arch == "ppc64el" {
		handler = `kernel.function("handle_rt_signal64")`
	}
	r := record(t, g.session, nil,
		`_exec.return e=returnval():s32`, `_syscall.exec.return e=returnval():s32`, `_exec.call`, `_syscall.exec`,
		`_create.copied task_tid`, `kernel.function("wake_up_new_task") task_tid=$p->pid`,
		`_handle.ready signal`, handler+` execname()`,
		`_send.prepared signal task_tid shared`, `_send.completed signal task_tid shared`)
	g.Run("/lives")
	check(t, r.Close())
	values := func(probe string) (found []string) {
		for _, line := range r.lines {
			if name, rest, _ := strings.Cut(line, " "); name == probe {
				found = append(found, rest)
			}
		}
		if len(found) < 5 {
			t.Errorf("%s fired %d times", probe, len(found))
		}
		return found
	}
	equal(t, values("_syscall.exec.return"), values("_exec.return"))
	equal(t, values("_syscall.exec"), values("_exec.call"))
	equal(t, values(`kernel.function("wake_up_new_task")`), values("_create.copied"))
	equal(t, values("_send.completed"), slices.Compact(values("_send.prepared"))) // without the one that was pending
	// In 6.1 for arm64, GCC has made a second way into handle_signal, which only the line table shows.
	if inlined, ready := values(handler), values("_handle.ready"); len(inlined) != len(ready) {
		t.Errorf("%s saw %q, and signal_setup_done %q", handler, inlined, ready)
	}
}
