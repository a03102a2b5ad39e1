package flow

import (
	"os"
	"slices"
	"testing"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/internal/testenv"
	"github.com/ktext/ktext/target/image"
)

// Shapes and calls are found from marks, which must agree with decoding everything.
func TestMarksAgreeWithDecoding(t *testing.T) {
	for _, c := range []testenv.Toolchain{testenv.AMD64, testenv.ARM64, testenv.PPC64LE, testenv.PPC64, testenv.RISCV64} {
		t.Run(c.Arch, func(t *testing.T) {
			source := t.TempDir() + "/main.c"
			if err := os.WriteFile(source, []byte("#include <stdio.h>\nint main(int n) { printf(\"%d\", n); }"), 0o600); err != nil {
				t.Fatal(err)
			}
			file, err := image.Open(c.Build(t, "static", "-w", "-static", source))
			if err != nil {
				t.Fatal(err)
			}
			defer file.Close()
			m := New(file, file.Backend().(arch.Prober)).Scan()
			var quick, thorough Shaper
			exits := 0
			for fn, f := range m.Funcs {
				got, _ := quick.Shape(m, fn)
				m.traits[fn] |= intricate
				if want, _ := thorough.Shape(m, fn); got.Entry != want.Entry || !slices.Equal(got.Exits, want.Exits) {
					t.Errorf("%s: shape is %v, want %v", f.Name, got, want)
				}
				exits += len(got.Exits)
				calls := slices.DeleteFunc(m.Insns(nil, fn), func(in arch.Insn) bool { return in.Flow != arch.Call })
				if got := m.Calls(nil, fn); !slices.Equal(got, calls) {
					t.Errorf("%s: calls are %x, want %x", f.Name, got, calls)
				}
			}
			if exits < 500 {
				t.Errorf("only %d exits were found", exits)
			}
		})
	}
}
