package debuginfo_test

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/ktext/ktext/internal/testenv"
	"github.com/ktext/ktext/internal/testkernel"
	"github.com/ktext/ktext/target/debuginfo"
)

func sameRecipe(a, b debuginfo.Value) bool {
	return a.Reg == b.Reg && a.Add == b.Add && slices.Equal(a.Loads, b.Loads) && a.Shift == b.Shift && a.Bits == b.Bits &&
		a.Indirect == b.Indirect && a.Type.Kind == b.Type.Kind && a.Type.Size == b.Type.Size
}

// ownCode returns the instances that are not inlined, by address.
func ownCode(in *debuginfo.Info, glob string) map[uint64]*debuginfo.Instance {
	described := map[uint64]*debuginfo.Instance{}
	for _, i := range must(in.Functions(glob)) {
		if !i.Inlined {
			described[i.Addr] = i
		}
	}
	return described
}

// compareParams checks that wherever BTF and DWARF both locate a parameter, they
// agree. It returns how many they did.
func compareParams(t *testing.T, glob string, btf, dwarf *debuginfo.Info) (agreed int) {
	described := ownCode(dwarf, glob)
	for _, i := range must(btf.Functions(glob)) {
		params, _ := i.Params()
		for _, name := range params {
			got, err := i.Param(name)
			if i.Clone && !errors.Is(err, debuginfo.ErrUnavailable) {
				t.Errorf("BTF guessed at %s of %v", name, i)
			}
			if err != nil || described[i.Addr] == nil {
				continue
			}
			want, err := described[i.Addr].Param(name)
			// The ABI loads a whole word of the stack, and DWARF only what it needs.
			if err == nil && len(got.Loads) == 1 && len(want.Loads) == 1 {
				want.Loads[0].Size = 8
			}
			if err == nil && !sameRecipe(got, want) {
				t.Errorf("%s of %v: BTF gives %+v, and DWARF %+v", name, i, got, want)
			} else if err == nil {
				agreed++
			}
		}
	}
	return agreed
}

// comparePrototypes checks that BTF gives a function the parameters that DWARF
// does. One that overrides a weak function may have that one's names for them.
func comparePrototypes(t *testing.T, glob string, btf, dwarf *debuginfo.Info) {
	described := ownCode(dwarf, glob)
	for _, i := range must(btf.Functions(glob)) {
		got, err := i.Params()
		if own := described[i.Addr]; err == nil && !i.Clone && own != nil && own.Name == i.Name {
			weak := strings.Contains(i.Name, "sys_") && len(got) == 1 || strings.HasPrefix(i.Name, "pcibios_")
			if want, err := own.Params(); err == nil && (len(got) != len(want) || !weak && !slices.Equal(got, want)) {
				t.Errorf("%v has the parameters %v by BTF, and %v by DWARF", i, got, want)
			}
		}
	}
}

func TestKernelDWARFAgreesWithBTF(t *testing.T) {
	testkernel.Each(t, func(t *testing.T, k testkernel.Kernel) {
		_, dwarf := open(t, k.Vmlinux(t), nil)
		for _, i := range must(dwarf.Functions("do_execveat_common")) {
			if v := must(walk(i, "filename.name")); !v.Type.IsString() || !must(i.KeptResult()).Type.Signed {
				t.Errorf("%v: filename->name is %v", i, v.Type)
			}
		}
		if k.Arch != "ppc64el" {
			// In 6.1 for arm64, its one copy has two ways in.
			entries := must(dwarf.Functions("handle_signal"))
			if len(entries) == 0 {
				t.Error("handle_signal is not found")
			}
			for _, i := range entries {
				if _, err := walk(i, "ksig.sig"); !i.Inlined || i.Doubt() != nil || err != nil && !errors.Is(err, debuginfo.ErrUnavailable) {
					t.Errorf("%v: %v, %v", i, i.Doubt(), err)
				}
			}
		}
		_, module := open(t, k.DebugModule(t), dwarf)
		must(walk(only(t, module, "dummy_xmit"), "skb.dev.name"))

		_, btf := open(t, k.Image(t), nil)
		if btf.Format() == debuginfo.None {
			t.Skip("this kernel has no BTF")
		}
		if n := compareParams(t, "[stv]*", btf, dwarf); n < 10000 {
			t.Errorf("only %d parameters were located by both", n)
		}
		// In some kernels, BTF has for each of these the prototype of a namesake.
		for _, name := range []string{"read_zero", "bsg_timeout", "mmc_decode_csd", "psci_system_suspend", "scpsys_*", "get_attention_status"} {
			comparePrototypes(t, name, btf, dwarf)
		}
		if testenv.Full() {
			comparePrototypes(t, "*", btf, dwarf)
		}
		for _, name := range []string{"struct task_struct", "struct sk_buff", "struct page", "struct sigqueue", "union sigval"} {
			a, b := must(btf.Type(name)), must(dwarf.Type(name))
			if a.Size != b.Size || !slices.EqualFunc(must(a.Members()), must(b.Members()), func(a, b debuginfo.Member) bool {
				return a.Name == b.Name && a.BitOffset == b.BitOffset && a.Bits == b.Bits && a.Type.Size == b.Type.Size && a.Type.Kind == b.Type.Kind
			}) {
				t.Errorf("%s differs", name)
			}
		}
		for _, in := range []*debuginfo.Info{btf, dwarf} {
			if n := must(in.Enum("PIDTYPE_TGID")); n != 1 {
				t.Errorf("PIDTYPE_TGID is %d", n)
			}
		}
		_, split := open(t, k.Module(t, "drivers/net/dummy"), btf)
		if got, want := must(walk(only(t, split, "dummy_xmit"), "skb.dev.mtu")), must(walk(only(t, module, "dummy_xmit"), "skb.dev.mtu")); !sameRecipe(got, want) {
			t.Errorf("a module's BTF gives %+v, and its DWARF %+v", got, want)
		}
	})
}

// BenchmarkFirstAnswer opens a kernel and locates one parameter's field.
func BenchmarkFirstAnswer(b *testing.B) {
	for _, k := range testkernel.Wanted() {
		for format, path := range map[string]func(testing.TB) string{"DWARF": k.Vmlinux, "BTF": k.Image} {
			b.Run(k.Arch+"-"+k.Series+"/"+format, func(b *testing.B) {
				b.ReportAllocs()
				for b.Loop() {
					f, in := open(b, path(b), nil)
					if in.Format() == debuginfo.None {
						b.Skip("this kernel has no BTF")
					}
					must(walk(must(in.Functions("release_task"))[0], "p.pid"))
					_ = f.Close()
				}
			})
		}
	}
}
