package kerneltest

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/ktext/ktext/internal/testenv"
	"github.com/ktext/ktext/internal/testkernel"
	"github.com/ktext/ktext/target"
)

// patchedCopy writes a file in which the function caller calls hook, and those
// whose names start with quiet have their sites off. It returns its path.
func patchedCopy(t *testing.T, path, name, caller, hook, quiet string) string {
	t.Helper()
	f := open(t, path)
	sites, err := f.Sites()
	if err != nil {
		t.Fatal(err)
	}
	var on, off []target.Site
	for _, s := range sites {
		if fn := f.Owner(s).Name; fn == caller {
			on = append(on, s)
		} else if strings.HasPrefix(fn, quiet) {
			off = append(off, s)
		}
	}
	if len(on) != 1 || len(off) == 0 {
		t.Fatalf("%s has %d sites in %s, and %d in %s*", path, len(on), caller, len(off), quiet)
	}
	if err := f.Nop(off); err != nil {
		t.Fatal(err)
	}
	if _, err := f.Call(on, hook); err != nil {
		t.Fatal(err)
	}
	out := filepath.Join(t.TempDir(), name)
	if _, err := f.Save(out); err != nil {
		t.Fatal(err)
	}
	return out
}

// Package image boots patched copies too. This adds the function tracer on
// every site that they still list, so that Linux verifies them all.
func TestPatchedCopiesCanBeTraced(t *testing.T) {
	if !testenv.Full() {
		t.Skip("set KTEXT_FULL to boot each kernel once more")
	}
	testkernel.Each(t, func(t *testing.T, k testkernel.Kernel) {
		kernel := patchedCopy(t, k.Image(t), "kernel", "meminfo_proc_show", "dump_stack", "vfs_")
		// That hook is an empty function, and dummy_setup runs on loading.
		module := patchedCopy(t, k.Module(t, "drivers/net/dummy"), "dummy.ko", "dummy_setup", "set_multicast_list", "dummy_get_")
		g := guest{k.Boot(t, testkernel.Options{
			Image: kernel, Files: map[string]string{"/patched.ko": module}, CPUs: 1,
			Script: "insmod /patched.ko numdummies=1 && cat /sys/class/net/dummy0/statistics/tx_packets",
		}), t}

		// Linux patches what is left in its tables, around the changed sites.
		g.Run("cd " + tracing + " && echo 0 > tracing_on && echo function > current_tracer")
		const traces = "dmesg | grep -i 'call trace' | wc -l"
		before := g.count(traces)
		if out := g.Run("head -1 /proc/meminfo"); !strings.HasPrefix(out, "MemTotal:") {
			t.Errorf("the patched function gives %q", out)
		}
		if n := g.count(traces) - before; n != 1 {
			t.Errorf("the hook ran %d times, want 1", n)
		}

		listed := g.Run(`grep -E '^(vfs_read|meminfo_proc_show|dummy_setup|dummy_get_stats64|do_exit|dummy_xmit)\b' ` + tracing + "available_filter_functions")
		if want := "do_exit\ndummy_xmit [dummy]\n"; listed != want {
			t.Errorf("Linux has records for %q, want only the unchanged %q", listed, want)
		}
		g.Run("rmmod dummy && echo nop > " + tracing + "current_tracer")
		g.checkHealthy()
	})
}
