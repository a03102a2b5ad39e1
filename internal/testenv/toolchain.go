package testenv

import (
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
)

// Toolchain builds and runs Linux programs for one architecture.
type Toolchain struct {
	// Arch is the backend's name.
	Arch string
	// Triple prefixes the names of its GNU tools.
	Triple string
	// QEMU is its user-mode emulator.
	QEMU string
}

// The toolchains that Debian packages.
var (
	AMD64   = Toolchain{"amd64", "x86_64-linux-gnu", "qemu-x86_64"}
	ARM64   = Toolchain{"arm64", "aarch64-linux-gnu", "qemu-aarch64"}
	PPC64LE = Toolchain{"ppc64le", "powerpc64le-linux-gnu", "qemu-ppc64le"}
	PPC64   = Toolchain{"ppc64", "powerpc64-linux-gnu", "qemu-ppc64"}
	RISCV64 = Toolchain{"riscv64", "riscv64-linux-gnu", "qemu-riscv64"}
)

// Native reports whether this machine runs the toolchain's programs itself.
func (c Toolchain) Native() bool { return runtime.GOOS == "linux" && runtime.GOARCH == c.Arch }

// Tool returns the path of gcc, g++, objdump or another GNU tool.
func (c Toolchain) Tool(t testing.TB, name string) string {
	t.Helper()
	pkg := name
	if name != "gcc" && name != "g++" {
		pkg = "binutils"
	}
	if !c.Native() {
		pkg += "-" + strings.ReplaceAll(c.Triple, "_", "-")
	}
	return Tool(t, c.Triple+"-"+name, pkg)
}

// Build compiles and links into a temporary file of the given name, and
// returns its path. It uses g++ if a source ends in .cc.
func (c Toolchain) Build(t testing.TB, name string, args ...string) string {
	t.Helper()
	compiler := "gcc"
	if slices.ContainsFunc(args, func(a string) bool { return strings.HasSuffix(a, ".cc") }) {
		compiler = "g++"
	}
	out := filepath.Join(t.TempDir(), name)
	Output(t, exec.CommandContext(t.Context(), c.Tool(t, compiler), append([]string{"-o", out}, args...)...))
	return out
}

// Root returns the folder under which the toolchain's lib folder stands.
func (c Toolchain) Root() string {
	if c.Native() {
		return "/"
	}
	return "/usr/" + c.Triple
}

// Emulate returns a command that runs the emulator with the given arguments:
// its own options, then a program and the program's arguments.
func (c Toolchain) Emulate(t testing.TB, args ...string) *exec.Cmd {
	t.Helper()
	qemu := Tool(t, c.QEMU, "qemu-user")
	return exec.CommandContext(t.Context(), qemu, append([]string{"-L", c.Root()}, args...)...)
}

// Command returns a command that runs a program, under emulation if need be.
func (c Toolchain) Command(t testing.TB, program string, args ...string) *exec.Cmd {
	t.Helper()
	if c.Native() {
		return exec.CommandContext(t.Context(), program, args...)
	}
	return c.Emulate(t, append([]string{program}, args...)...)
}
