package archtest_test

import (
	"testing"

	"github.com/ktext/ktext/arch/archtest"
	"github.com/ktext/ktext/internal/ports"
)

func TestBackends(t *testing.T) {
	for _, p := range ports.All() {
		t.Run(p.Tools.Arch, func(t *testing.T) { archtest.Test(t, p.Port) })
	}
}
