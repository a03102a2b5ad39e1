package ppc64_test

import (
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/arch/ppc64"
	"github.com/ktext/ktext/internal/objdump"
	"github.com/ktext/ktext/internal/testenv"
	"github.com/ktext/ktext/internal/testkernel"
	"github.com/ktext/ktext/target"
)

func eachToolchain(t *testing.T, f func(*testing.T, *ppc64.Backend, testenv.Toolchain)) {
	t.Run("ELFv2", func(t *testing.T) { f(t, ppc64.ELFv2, testenv.PPC64LE) })
	t.Run("ELFv1", func(t *testing.T) { f(t, ppc64.ELFv1, testenv.PPC64) })
}

func TestLibcAgreesWithObjdump(t *testing.T) {
	eachToolchain(t, func(t *testing.T, b *ppc64.Backend, c testenv.Toolchain) {
		find := exec.CommandContext(t.Context(), c.Tool(t, "gcc"), "-print-file-name=libc.so.6")
		agree(t, b, c, strings.TrimSpace(testenv.Output(t, find)))
	})
}

func TestKernelAgreesWithObjdump(t *testing.T) {
	if !testenv.Full() {
		t.Skip("set KTEXT_FULL")
	}
	agree(t, ppc64.ELFv2, testenv.PPC64LE, testkernel.Kernel{Arch: "ppc64el", Series: "6.12"}.Vmlinux(t))
}

var (
	branches = regexp.MustCompile(`^b(|c|dnz[tf]?|dz[tf]?|lt|le|eq|ge|gt|ne|so|ns)(lr|ctr|tar)?(l?)a?[+-]?$`)
	reserves = regexp.MustCompile(`^l[bhwdq]arx$`)
	releases = regexp.MustCompile(`^st[bhwdq]cx\.$`)
)

// agree compares each instruction's length, target and class with objdump's,
// and then those of a moved copy.
func agree(t *testing.T, b *ppc64.Backend, c testenv.Toolchain, path string) {
	text := objdump.Text(t, path)
	total, wrong, refused := 0, 0, 0
	objdump.Each(t, c, path, func(l objdump.Line) {
		if !l.Understood() || wrong > 20 {
			return
		}
		total++
		code := target.BytesAt(text, l.Addr)
		in, _ := b.Decode(code, l.Addr)
		if int(in.Len) != l.Len || !sameClass(in, l) {
			wrong++
			t.Errorf("%#x: %s is %+x", l.Addr, l.Text, in)
			return
		}
		at := l.Addr + 0x1004
		moved, err := b.AppendMoved(nil, at, code, in)
		if err != nil {
			refused++
			return
		}
		// The last instruction is the one that branches or refers.
		last := len(moved) - l.Len
		again, _ := b.Decode(moved[last:], at+uint64(last))
		if in.Target != in.End() && again.Target != in.Target || in.Len == 8 && again.Ref != in.Ref {
			wrong++
			t.Errorf("%#x: %s is moved to %+x", l.Addr, l.Text, again)
		}
	})
	t.Logf("%d instructions, of which %d cannot be moved", total, refused)
	if total < 100_000 || refused > total/50 {
		t.Fail()
	}
}

func sameClass(in arch.Insn, l objdump.Line) bool {
	name, _, _ := strings.Cut(l.Text, " ")
	m := branches.FindStringSubmatch(name)
	switch {
	case m == nil:
		return (in.Flow == arch.Next || in.Flow == arch.Halt || strings.Contains(name, "rf")) &&
			(in.Len == 4 || in.Ref == 0 || strings.Contains(l.Text, "# "+strconv.FormatUint(in.Ref, 16))) &&
			in.Is(arch.Reserve) == reserves.MatchString(name) && in.Is(arch.Release) == releases.MatchString(name) &&
			in.Is(arch.SystemCall) == (name == "sc" || name == "scv")
	case m[2] == "" && max(in.Target, in.Ref) != l.Target:
		return false
	case m[1] != "c" && in.Ref == 0 && in.Is(arch.Conditional) != (m[1] != ""):
		return false
	case m[3] == "l":
		return in.Flow == arch.Call || in.Ref == in.End()
	case m[2] == "lr":
		return in.Flow == arch.Return
	}
	return in.Flow == arch.Jump && in.Is(arch.Indirect) == (m[2] != "")
}
