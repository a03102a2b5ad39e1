package exectest_test

import (
	"testing"

	"github.com/ktext/ktext/arch/archtest/exectest"
	"github.com/ktext/ktext/internal/ports"
	"github.com/ktext/ktext/internal/testenv"
)

func TestBackends(t *testing.T) {
	for _, p := range ports.All() {
		if p.Tools.Native() {
			t.Run(p.Tools.Arch+"/native", func(t *testing.T) { exectest.Test(t, p.Port) })
		}
		t.Run(p.Tools.Arch+"/qemu", func(t *testing.T) {
			exectest.Test(t, p.Port, testenv.Tool(t, p.Tools.QEMU, "qemu-user"))
		})
	}
}
