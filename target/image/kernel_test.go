package image_test

import (
	"bytes"
	"compress/gzip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ktext/ktext/internal/testelf"
	"github.com/ktext/ktext/internal/testenv"
	"github.com/ktext/ktext/internal/testkernel"
	"github.com/ktext/ktext/target"
	"github.com/ktext/ktext/target/image"
)

func TestStockKernelEqualsVmlinux(t *testing.T) {
	testkernel.Each(t, func(t *testing.T, k testkernel.Kernel) {
		path := k.Image(t)
		if k.Arch == "ppc64el" { // Debian leaves its symbols in, and others do not
			path = strip(t, k.Toolchain(), path)
		}
		stock, debug := open(t, path), open(t, k.Vmlinux(t))
		if stock.Kind() != image.Kernel || stock.Name() != "vmlinux" || stock.TOC() != debug.TOC() {
			t.Errorf("kind %v, name %q, TOC %#x", stock.Kind(), stock.Name(), stock.TOC())
		}
		if len(debug.BuildID()) == 0 || !bytes.Equal(stock.BuildID(), debug.BuildID()) {
			t.Errorf("build ID %x, want %x", stock.BuildID(), debug.BuildID())
		}
		if !bytes.Equal(must(stock.Contents(".BTF")), must(debug.Contents(".BTF"))) {
			t.Error("the BTF differs")
		}

		got, want := must(stock.Sites()), must(debug.Sites())
		if len(want) < 30000 || !slices.Equal(got, want) {
			t.Errorf("%d sites, want %d", len(got), len(want))
			for i := range min(len(got), len(want)) {
				if got[i] != want[i] {
					t.Fatalf("site %v, want %v", got[i], want[i])
				}
			}
		}
		for _, s := range want {
			a, b := stock.FuncAt(s.Addr), debug.FuncAt(s.Addr)
			if a.Name != b.Name || a.Local != b.Local || a.Traits != b.Traits {
				t.Fatalf("function %v, want %v", a, b)
			}
		}
		for name, s := range stock.Symbols() {
			if !slices.ContainsFunc(debug.Lookup(name), func(d target.Symbol) bool { return d.Addr == s.Addr }) {
				t.Fatalf("%s at %#x, want %v", name, s.Addr, debug.Lookup(name))
			}
		}

		// Every entry of the table is accounted for.
		var table []uint64
		for _, entry := range debug.Words(between(debug, "__start_mcount_loc", "__stop_mcount_loc")) {
			if entry != 0 {
				table = append(table, entry)
			}
		}
		for _, f := range []*image.File{stock, debug} {
			if n := len(want) + len(f.Orphans()); n != len(table) {
				t.Errorf("%s: %d sites and orphans, but %d entries", f.Path(), n, len(table))
			}
		}
		if fn := debug.FuncAt(debug.Lookup("start_kernel")[0].Addr); fn.Traits != target.Init {
			t.Errorf("start_kernel has traits %b", fn.Traits)
		}
	})
}

func gzipped(t *testing.T, data []byte) []byte {
	var packed bytes.Buffer
	z := gzip.NewWriter(&packed)
	must(z.Write(data))
	check(t, z.Close())
	return packed.Bytes()
}

func TestKernelWrappings(t *testing.T) {
	flat := testelf.FlatKernel()
	packed := gzipped(t, flat)
	for name, data := range map[string][]byte{
		"Image":    flat,
		"Image.gz": packed,
		"bzImage":  bzImage(packed[:len(packed)-4], len(flat)),
		"zboot":    append(le.AppendUint32([]byte("MZ\x00\x00zimg\x14\x00\x00\x00"), uint32(len(packed))), append([]byte("gzip"), packed...)...),
	} {
		f := open(t, write(t, name, data))
		if fn := funcNamed(t, f, "f299"); len(f.Funcs()) != 300 || fn.Start != f.Entry()+64+4*299 || fn.Len() != 4 {
			t.Errorf("%s has %d functions, the last %v", name, len(f.Funcs()), fn)
		}
	}
}

func TestModule(t *testing.T) {
	testkernel.Each(t, func(t *testing.T, k testkernel.Kernel) {
		plain := k.DebugModule(t)
		zst := filepath.Join(t.TempDir(), "dummy.ko.zst")
		testenv.Output(t, exec.CommandContext(t.Context(), testenv.Tool(t, "zstd", "zstd"), "-q", "-o", zst, plain))

		// objdump lists the relocations that fill the table.
		relocs := testenv.Output(t, exec.CommandContext(t.Context(), k.Toolchain().Tool(t, "objdump"), "-r", "-j", siteTable(k), plain))
		for _, path := range []string{plain, k.Module(t, "drivers/net/dummy"), write(t, "dummy.ko.gz", gzipped(t, must(os.ReadFile(plain)))), zst} {
			f := open(t, path)
			sites := must(f.Sites())
			if want := strings.Count(relocs, " R_"); f.Name() != "dummy" || f.Kind() != image.Module || len(sites) != want || len(f.Orphans()) != 0 {
				t.Fatalf("%s is %q with %d sites, want %d", path, f.Name(), len(sites), want)
			}
			requireCompiled(t, sites)
		}

		const text, profiler = 0xffffffffc0400000, 0xffffffffc0000100
		f := must(open(t, plain).Place(image.Placement{
			Sections: map[string]uint64{".text": text},
			Symbol:   func(name string) (uint64, bool) { return profiler, name == "__fentry__" || name == "_mcount" },
		}))
		sites := must(f.Sites())
		requireCompiled(t, sites)
		if s := sites[0]; s.Addr-text > 64 || s.Profiler != 0 && s.Profiler != profiler {
			t.Errorf("the first placed site is %v", s)
		}
		if xmit := f.Lookup("dummy_xmit"); len(xmit) != 1 || !f.Section(".text").Range().Contains(xmit[0].Addr) {
			t.Errorf("dummy_xmit is at %+v", xmit)
		}
	})
}

func siteTable(k testkernel.Kernel) string {
	if k.Arch == "arm64" {
		return "__patchable_function_entries"
	}
	return "__mcount_loc"
}

func BenchmarkKernelSites(b *testing.B) {
	for _, k := range testkernel.Wanted() {
		b.Run(k.Arch+"-"+k.Series+"/vmlinux", func(b *testing.B) { benchmarkSites(b, k.Vmlinux(b)) })
		b.Run(k.Arch+"-"+k.Series+"/stock", func(b *testing.B) { benchmarkSites(b, k.Image(b)) })
	}
}
