// Package all lists the backends that come with ktext.
package all

import (
	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/arch/arm64"
	"github.com/ktext/ktext/arch/ppc64"
	"github.com/ktext/ktext/arch/riscv64"
	"github.com/ktext/ktext/arch/x86"
)

// Backends returns every backend, in a new slice that the caller may add to.
func Backends() []arch.Backend {
	return []arch.Backend{x86.Backend{}, arm64.Backend{}, ppc64.ELFv2, ppc64.ELFv1, riscv64.Backend{}}
}
