package image_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/ktext/ktext/internal/testkernel"
	"github.com/ktext/ktext/target/image"
)

// TestPatchedKernelAndModule makes sites call harmless functions, and sees those
// calls with the kernel's own ftrace.
func TestPatchedKernelAndModule(t *testing.T) {
	testkernel.Each(t, func(t *testing.T, k testkernel.Kernel) {
		kernel := open(t, k.Image(t))
		must(kernel.Call(sitesNamed(kernel, "ksys_sync"), "get_cpu_device"))
		check(t, kernel.Nop(sitesNamed(kernel, "vfs_")))
		patched := save(t, kernel, "kernel")
		if again := open(t, patched); len(sitesNamed(again, "vfs_", "ksys_sync")) != 0 || len(sitesNamed(again, "do_exit")) == 0 {
			t.Error("the table does not list just the sites that are unchanged")
		}

		module := open(t, k.Module(t, "drivers/net/dummy"))
		must(module.Call(sitesNamed(module, "dummy_setup", "dummy_init_module", "init_module"), "set_multicast_list"))
		// Each architecture's dummy.ko imports one of these, and ppc64 must refuse.
		var err error
		for _, name := range []string{"__SCT__cond_resched", "dynamic_cond_resched", "__cond_resched"} {
			if _, err = module.Call(sitesNamed(module, "dummy_validate"), name); err == nil {
				break
			}
		}
		changed := 4
		if k.Arch == "ppc64el" && err != nil && strings.Contains(err.Error(), "TOC") {
			changed--
		} else {
			check(t, err)
		}
		check(t, module.Nop(sitesNamed(module, "dummy_dev_init")))
		path := filepath.Join(t.TempDir(), "dummy.ko")
		notes := must(module.Save(path))
		if len(notes) != 1 || !strings.Contains(notes[0], "signature") {
			t.Errorf("notes: %q", notes)
		}
		if f := open(t, path); f.Kind() != image.Module || len(must(f.Sites())) != len(must(module.Sites()))-changed {
			t.Errorf("%d sites are left of %d", len(must(f.Sites())), len(must(module.Sites())))
		}

		g := k.Boot(t, testkernel.Options{Image: patched, Files: map[string]string{"/patched.ko": path}, CPUs: 1, Script: `
			cd /sys/kernel/tracing
			[ -e trace ] || mount -t tracefs none . && cd /sys/kernel/tracing
			echo get_cpu_device > set_ftrace_filter
			echo 'set_multicast_list:mod:dummy' >> set_ftrace_filter
			echo function > current_tracer
			sync
			insmod /patched.ko
			ip link add extra type dummy
			cat trace
			rmmod dummy
			dmesg | grep -E 'WARNING: CPU|ftrace.*(fail|fault)|BUG|Oops' || echo clean`})
		for _, want := range []string{"get_cpu_device <-", "set_multicast_list <-", "clean"} {
			if !strings.Contains(g.Output, want) {
				t.Errorf("no %q in:\n%s", want, g.Output)
			}
		}
	})
}
