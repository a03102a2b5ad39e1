package reliance

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/internal/flow"
	"github.com/ktext/ktext/internal/testenv"
	"github.com/ktext/ktext/target/image"
)

func open(t *testing.T, path string) *Code {
	file, err := image.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { file.Close() })
	prober := file.Backend().(arch.Prober)
	return New(flow.New(file, prober).Scan(), prober)
}

func TestOtherMachinesHaveNoSuchCallers(t *testing.T) {
	for _, c := range []testenv.Toolchain{testenv.PPC64LE, testenv.PPC64, testenv.RISCV64} {
		compile := func(flag string) string {
			return testenv.Output(t, exec.Command(c.Tool(t, "gcc"), "-O2", flag, "-S", "-o", "-", "testdata/callers.c"))
		}
		if compile("-fipa-ra") != compile("-fno-ipa-ra") {
			t.Errorf("GCC now heeds -fipa-ra on %s, which needs a syntax", c.Arch)
		}
	}
}

func TestCallersOfGCC(t *testing.T) {
	for _, c := range []testenv.Toolchain{testenv.AMD64, testenv.ARM64} {
		for _, flag := range []string{"-fipa-ra", "-fno-ipa-ra"} {
			t.Run(c.Arch+flag, func(t *testing.T) {
				code, funcs := open(t, c.Build(t, "callers", "-O2", flag, "testdata/callers.c")), map[string]int{}
				for i, fn := range code.text.Funcs {
					funcs[fn.Name] = i
				}
				for _, name := range []string{"kept_in_a_loop", "kept_for_a_float", "kept_through_a_call", "kept_through_a_jump", "kept_past_a_division", "opaque"} {
					relied := flag == "-fipa-ra" && strings.HasPrefix(name, "kept")
					if err := code.Check(funcs[name], code, funcs["noisy"]); (err != nil) != relied {
						t.Errorf("%s: %v", name, err)
					}
					if err := code.Check(funcs[name], code, funcs[name]); err != nil {
						t.Errorf("a replacement that changes no more than %s: %v", name, err)
					}
				}
			})
		}
	}
}
