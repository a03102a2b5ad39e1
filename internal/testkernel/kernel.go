// Package testkernel fetches Debian's kernels and boots them under QEMU, for tests.
//
// Kernels are kept in the user's cache folder. A test that lacks one is
// skipped, except where KTEXT_REQUIRE_TOOLS is set: there it is downloaded.
// To download them beforehand:
//
//	go run ./internal/testkernel/fetch [-debug] [NAME...]
package testkernel

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/ktext/ktext/internal/testenv"
)

// Kernel is the latest of Debian's builds of one series for one architecture.
type Kernel struct {
	// Arch is Debian's name: amd64, arm64 or ppc64el.
	Arch string
	// Series is 6.1 or 6.12.
	Series string
}

// All lists the kernels that ktext is tested with.
var All = []Kernel{
	{"amd64", "6.12"}, {"arm64", "6.12"}, {"ppc64el", "6.12"},
	{"amd64", "6.1"}, {"arm64", "6.1"}, {"ppc64el", "6.1"},
}

// Wanted returns the kernels to test: series 6.12, or with [testenv.Full] all.
func Wanted() []Kernel {
	return slices.DeleteFunc(slices.Clone(All), func(k Kernel) bool { return k.Series != "6.12" && !testenv.Full() })
}

// Each runs f as a subtest for each of the [Wanted] kernels, one at a time.
func Each(t *testing.T, f func(t *testing.T, k Kernel)) {
	for _, k := range Wanted() {
		t.Run(k.String(), func(t *testing.T) { f(t, k) })
	}
}

// String returns a name such as "amd64-6.12".
func (k Kernel) String() string { return k.Arch + "-" + k.Series }

// machine is what differs between architectures.
type machine struct {
	toolchain            testenv.Toolchain
	flavour              string
	qemu, pkg, console   string
	board, cpu, firmware string
}

var machines = map[string]machine{
	"amd64": {
		toolchain: testenv.AMD64, flavour: "amd64", qemu: "qemu-system-x86_64", pkg: "qemu-system-x86",
		console: "ttyS0", board: "pc", cpu: "max",
	},
	"arm64": {
		toolchain: testenv.ARM64, flavour: "arm64", qemu: "qemu-system-aarch64", pkg: "qemu-system-arm",
		// The architected pointer authentication is very slow to emulate.
		console: "ttyAMA0", board: "virt", cpu: "max,pauth-impdef=on",
	},
	"ppc64el": {
		toolchain: testenv.PPC64LE, flavour: "powerpc64le", qemu: "qemu-system-ppc64", pkg: "qemu-system-ppc",
		console: "hvc0", board: "pseries", cpu: "power9",
		// The built-in firmware boots at once, and emulation has no Spectre mitigations to offer.
		firmware: ",x-vof=on,cap-cfpc=broken,cap-sbbc=broken,cap-ibs=broken,cap-ccf-assist=off",
	},
}

// Toolchain returns the tools that build programs for the kernel's guests. Its
// Arch is also the GOARCH and the name of the backend.
func (k Kernel) Toolchain() testenv.Toolchain { return machines[k.Arch].toolchain }

// Dir returns the folder in which the kernel's packages are unpacked.
func (k Kernel) Dir() (string, error) {
	cache, err := os.UserCacheDir()
	return filepath.Join(cache, "ktext-kernels", k.String()), err
}

// Image returns the path of the stock image, the one that boots.
func (k Kernel) Image(t testing.TB) string { t.Helper(); return k.find(t, false, "kernel") }

// Vmlinux returns the path of the ELF file with symbols and DWARF.
func (k Kernel) Vmlinux(t testing.TB) string { t.Helper(); return k.find(t, true, "vmlinux") }

// Module returns the path of a stock module, such as "drivers/net/dummy". It
// ends in .ko or .ko.xz.
func (k Kernel) Module(t testing.TB, name string) string {
	t.Helper()
	return k.find(t, false, "lib/modules/*/kernel/"+name+".ko*")
}

// DebugModule returns the path of drivers/net/dummy.ko with its DWARF.
func (k Kernel) DebugModule(t testing.TB) string {
	t.Helper()
	return k.find(t, true, "usr/lib/debug/lib/modules/*/kernel/drivers/net/dummy.ko")
}

func (k Kernel) find(t testing.TB, debug bool, pattern string) string {
	t.Helper()
	dir, err := k.Dir()
	if err != nil {
		testenv.Missing(t, "a cache folder", err.Error())
	}
	if !fetched(dir, debug) {
		if os.Getenv("KTEXT_REQUIRE_TOOLS") == "" {
			option := map[bool]string{true: "-debug "}[debug]
			testenv.Missing(t, "Debian's kernel "+k.String(), "go run ./internal/testkernel/fetch "+option+k.String())
		}
		if err := k.Fetch(t.Context(), debug); err != nil {
			t.Fatal(err)
		}
	}
	paths, _ := filepath.Glob(filepath.Join(dir, pattern))
	if len(paths) == 0 {
		t.Fatalf("%s has no %s", dir, pattern)
	}
	return paths[0]
}
