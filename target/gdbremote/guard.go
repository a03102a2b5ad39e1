package gdbremote

import (
	"errors"
	"fmt"
	"maps"

	"github.com/ktext/ktext/internal/inject"
	"github.com/ktext/ktext/target"
)

// guard is a function of the C library that does what the stub cannot follow.
// It has a breakpoint, so that we hear of it beforehand.
type guard struct {
	name   string
	thread bool // it only starts a thread
}

var guards = []guard{
	{"fork", false}, {"_Fork", false}, {"vfork", false}, {"posix_spawn", false}, {"posix_spawnp", false},
	{"execve", false}, {"execveat", false}, {"fexecve", false},
	{"pthread_create", true}, {"clone", false},
}

// guard sets the guards in a module.
func (s *space) guard(m target.Module) error {
	for _, g := range guards {
		if s.p.threaded && (g.thread || g.name == "clone") {
			continue
		}
		for _, def := range m.Object.Lookup(g.name) {
			funcs := m.Object.Funcs()
			i := target.FuncAt(funcs, def.Addr)
			if def.Kind != target.FuncSymbol || i < 0 {
				continue
			}
			addr := def.Addr + uint64(funcs[i].Local) + m.Bias
			if err := s.setBreak(addr, func() { s.guards[addr] = g }); err != nil {
				return err
			}
		}
	}
	return nil
}

// pass reports whether the program may go on through a guard. If not, it stays
// where it is until it has been restored and let go.
func (p *Program) pass(g guard) bool {
	s := p.space
	switch hook := inject.LoaderHook(s.loader); {
	case !g.thread:
		p.refusal = fmt.Errorf("the program called %s, which qemu-user cannot follow, and runs on untraced: %w", g.name, errors.ErrUnsupported)
	case len(s.traps) > 1 || len(s.traps) == 1 && !s.traps[hook]:
		// The loader's lock keeps two threads from meeting the trap on its hook.
		p.refusal = fmt.Errorf("the program started a thread and runs on untraced: %w", errThreadTraps)
	default:
		p.threaded = true
		for addr, g := range maps.Clone(s.guards) {
			// From now on, clone is taken to be pthread_create's.
			if g.thread || g.name == "clone" {
				_ = s.setBreak(addr, func() { delete(s.guards, addr) }) // a failure is seen on resuming
			}
		}
		return true
	}
	go p.Close()
	return false
}

var errThreadTraps = fmt.Errorf("two threads that meet traps at once break qemu-user's stub; use probes that are jumps: %w", errors.ErrUnsupported)
