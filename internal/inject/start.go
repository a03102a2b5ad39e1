package inject

import (
	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/patch"
	"github.com/ktext/ktext/target"
)

// Auxv is a program's auxiliary vector; see getauxval(3).
type Auxv map[uint64]uint64

// Keys of the auxiliary vector.
const (
	AtPhdr     = 3
	AtPageSize = 6
	AtBase     = 7
	AtEntry    = 9
	AtExecFn   = 31
	AtVDSO     = 33
)

// ParseAuxv decodes the auxiliary vector of a 64-bit program.
func ParseAuxv(b arch.Backend, data []byte) Auxv {
	order, auxv := b.Info().ByteOrder, Auxv{}
	for ; len(data) >= 16 && order.Uint64(data) != 0; data = data[16:] {
		auxv[order.Uint64(data)] = order.Uint64(data[8:])
	}
	return auxv
}

// Symbol returns the loaded address of a module's symbol, or zero.
func Symbol(m target.Module, name string) uint64 {
	if defs := m.Object.Lookup(name); len(defs) > 0 {
		return defs[0].Addr + m.Bias
	}
	return 0
}

// LoaderHook returns the function that m calls when it has changed the list
// of modules, if it is a dynamic loader or a static program that has one.
func LoaderHook(m target.Module) uint64 { return Symbol(m, "_dl_debug_state") }

// Starter is the only thread of a program that has just been executed.
type Starter interface {
	// RunTo runs at least one instruction, and then until the thread is at
	// the start of a function. It returns which.
	RunTo(hook, entry uint64) (uint64, error)
}

// RunToStart runs a dynamically linked program until its libraries are loaded
// and relocated, and no constructor has run. With a loader that does not say
// when that is, it runs to the program's entry point.
func RunToStart(b arch.Backend, mem patch.Text, t Starter, loader target.Module, entry uint64) error {
	// The state in struct r_debug of <link.h>, and its values.
	const stateOffset, consistent = 24, 0
	hook, debug := entry, uint64(0)
	if loader.Object != nil && LoaderHook(loader) != 0 {
		hook, debug = LoaderHook(loader), Symbol(loader, "_r_debug")
	}
	// glibc calls the hook before it loads, and also for auditing libraries.
	// musl, which has no _r_debug, calls it once.
	for began := false; ; {
		at, err := t.RunTo(hook, entry)
		if err != nil || at == entry || debug == 0 {
			return err
		}
		var state [4]byte
		if err := mem.Read(debug+stateOffset, state[:]); err != nil {
			return err
		}
		if b.Info().ByteOrder.Uint32(state[:]) != consistent {
			began = true
		} else if began {
			return nil
		}
	}
}

// Loader returns the dynamic loader among a program's modules, or if it has
// none, the first.
func Loader(modules []target.Module, auxv Auxv) target.Module {
	for _, m := range modules {
		if base := auxv[AtBase]; base != 0 && m.Bias == base {
			return m
		}
	}
	return modules[0]
}
