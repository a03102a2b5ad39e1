package kprobes

import (
	"testing"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/arch/arm64"
	"github.com/ktext/ktext/arch/ppc64"
	"github.com/ktext/ktext/arch/riscv64"
	"github.com/ktext/ktext/arch/x86"
	"github.com/ktext/ktext/target"
)

type onlyBackend struct {
	target.Target
	backend arch.Backend
}

func (o onlyBackend) Backend() arch.Backend { return o.backend }
func (onlyBackend) Caps() target.Caps       { return target.Caps{} }

// The offsets are those from which Go's compiler loads the eighteenth integer.
func TestGoArgumentsOnTheStack(t *testing.T) {
	for b, want := range map[arch.Backend]int{x86.Backend{}: 72, arm64.Backend{}: 16, ppc64.ELFv2: 72, riscv64.Backend{}: 16} {
		if _, golang := conventions(onlyBackend{backend: b}); golang.stackArg(17) != want {
			t.Errorf("on %s it is at %d, want %d", b.Info().Name, golang.stackArg(17), want)
		}
	}
}
