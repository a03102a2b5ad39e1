// Package debuginfo finds functions, parameters and types by name, from DWARF or
// else from BTF.
//
// [Info.Functions] gives the instances of a function: its own code, the
// compiler's clones of it, and the places where it was inlined.
// [Instance.Param] locates a parameter at an instance's entry as a [Value], a
// recipe of a register and loads, and [Value.Field] follows it through
// structures. What cannot be located for certain is [ErrUnavailable].
//
// Everything is safe for concurrent use, and works while the file is open.
package debuginfo

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/target"
	"github.com/ktext/ktext/target/image"
)

// The errors that callers may tell apart with [errors.Is].
var (
	// ErrNotFound means that there is no such parameter, field, type or constant.
	ErrNotFound = errors.New("not found")
	// ErrUnavailable means that there may be, but that it cannot be located.
	ErrUnavailable = errors.New("unavailable")
)

func unavailable(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrUnavailable, fmt.Sprintf(format, args...))
}

// Format is a kind of debug information.
type Format uint8

// The formats. With None, functions come from symbols, and have no parameters.
const (
	None Format = iota
	BTF
	DWARF
)

// Info is the debug information of one file.
type Info struct {
	file   *image.File
	abi    *arch.ABI
	kernel *Info
	format Format
	source source
	// symbols is the file, or a module that has none.
	symbols target.Object
}

// source is what a format provides.
type source interface {
	// instances returns those that it knows of, apart from the symbol table.
	instances(match func(name string) bool) ([]*Instance, error)
	// prototype returns that of a function which only a symbol speaks of.
	prototype(name string, fn *target.Func) (*prototype, error)
	// lookup returns a type; keyword is "struct", "union", "enum" or "".
	lookup(keyword, name string) (*Type, error)
	constant(name string) (int64, error)
}

// Open returns the debug information in a file or in its separate debug file.
// For a module, kernel is that of its kernel, on which its BTF builds; otherwise
// it is nil. Nothing is indexed until it is asked for.
func Open(f *image.File, kernel *Info) (*Info, error) {
	p, ok := f.Backend().(arch.Prober)
	if !ok {
		return nil, fmt.Errorf("the %s backend does not describe its registers: %w", f.Backend().Info().Name, errors.ErrUnsupported)
	}
	in := &Info{file: f, symbols: f, abi: p.ABI(), kernel: kernel, source: noSource{}}
	holder := f
	if f.Section(".debug_info") == nil && f.Kind() != image.Module {
		holder = f.DebugFile()
	}
	switch {
	case holder != nil && holder.Section(".debug_info") != nil:
		in.format, in.source = DWARF, newDWARF(in, holder)
	case f.Section(".BTF") != nil:
		in.format, in.source = BTF, newBTF(in)
	}
	return in, nil
}

// Format returns where the information comes from.
func (in *Info) Format() Format { return in.format }

// Functions returns, in order of address, the instances of the functions whose
// names match a glob with *, ? and […].
func (in *Info) Functions(glob string) ([]*Instance, error) {
	// To path.Match a slash is special, and Go's names have them.
	flatten := func(s string) string { return strings.ReplaceAll(s, "/", "\x00") }
	pattern := strings.ReplaceAll(flatten(glob), "[!", "[^")
	if _, err := path.Match(pattern, ""); err != nil {
		return nil, fmt.Errorf("%q: %w", glob, err)
	}
	prefix := glob[:strings.IndexAny(glob+"*", `*?[\`)]
	match := func(name string) bool {
		if !strings.HasPrefix(name, prefix) {
			return false
		}
		ok, _ := path.Match(pattern, flatten(name))
		return ok || name == glob
	}

	found, err := in.source.instances(match)
	if err != nil {
		return nil, err
	}
	known := map[uint64]bool{}
	for _, i := range found {
		known[i.Func.Start] = known[i.Func.Start] || !i.Inlined
	}
	funcs := in.symbols.Funcs()
	for n := range funcs {
		fn := &funcs[n]
		if fn.Traits&target.Fragment != 0 || known[fn.Start] {
			continue
		}
		for a := -1; a < len(fn.Aliases); a++ {
			symbol := fn.Name
			if a >= 0 {
				symbol = fn.Aliases[a]
			}
			if name := sourceName(symbol); match(name) || symbol == glob {
				i := in.instanceOf(name, fn)
				i.describe = func() (*prototype, error) { return in.symbolPrototype(symbol, fn) }
				found = append(found, i)
				break
			}
		}
	}
	slices.SortStableFunc(found, func(a, b *Instance) int { return cmp.Or(cmp.Compare(a.Addr, b.Addr), strings.Compare(a.Name, b.Name)) })
	return slices.CompactFunc(found, func(a, b *Instance) bool { return a.Addr == b.Addr && a.Name == b.Name }), in.file.Err()
}

// sourceName returns a symbol without what a compiler adds to a clone's name.
func sourceName(symbol string) string {
	if !strings.Contains(symbol, ".") {
		return symbol
	}
	for _, suffix := range []string{".isra.", ".constprop.", ".part.", ".lto_priv.", ".llvm.", ".specialized.", ".argprom", ".argelim"} {
		symbol, _, _ = strings.Cut(symbol, suffix)
	}
	return symbol
}

func (in *Info) symbolPrototype(symbol string, fn *target.Func) (*prototype, error) {
	if name := sourceName(symbol); name != symbol {
		return in.source.prototype(name, fn)
	}
	// Static functions may share a name, and nothing says which is described.
	if n := in.namesakes(symbol); n > 1 && in.format == BTF {
		return nil, unavailable("%d functions are named %s, and only DWARF tells them apart", n, symbol)
	}
	return in.source.prototype(symbol, fn)
}

// namesakes returns how many functions have a name.
func (in *Info) namesakes(name string) int {
	return len(slices.DeleteFunc(in.symbols.Lookup(name), func(s target.Symbol) bool { return s.Kind != target.FuncSymbol }))
}

// Type returns a type by its name in C, such as "struct task_struct" or "pid_t".
func (in *Info) Type(name string) (*Type, error) {
	keyword, tag, ok := strings.Cut(name, " ")
	if !ok || keyword != "struct" && keyword != "union" && keyword != "enum" {
		keyword, tag = "", name
	}
	t, err := in.source.lookup(keyword, tag)
	if errors.Is(err, ErrNotFound) && in.kernel != nil {
		return in.kernel.Type(name)
	} else if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return t, nil
}

// Offset returns the offset in bytes of a member, such as "se.vruntime" in
// "struct task_struct".
func (in *Info) Offset(typeName, member string) (uint64, error) {
	t, err := in.Type(typeName)
	if err != nil {
		return 0, err
	}
	var offset uint64
	for name := range strings.SplitSeq(member, ".") {
		m, err := t.Member(name)
		if err != nil {
			return 0, err
		}
		t, offset = m.Type, offset+m.BitOffset/8
	}
	return offset, nil
}

// Enum returns the value of an enumeration's constant, such as "PIDTYPE_PID".
func (in *Info) Enum(name string) (int64, error) {
	v, err := in.source.constant(name)
	if errors.Is(err, ErrNotFound) && in.kernel != nil {
		return in.kernel.Enum(name)
	} else if err != nil {
		return 0, fmt.Errorf("constant %s: %w", name, err)
	}
	return v, nil
}

// constants is the values of enumerations by name. A name that has several is nil.
type constants map[string]*int64

func (c constants) add(name string, v int64) {
	if old, ok := c[name]; !ok {
		c[name] = &v
	} else if old != nil && *old != v {
		c[name] = nil
	}
}

var errAmbiguous = unavailable("it has definitions that differ")

func (c constants) get(name string) (int64, error) {
	v, ok := c[name]
	if !ok {
		return 0, ErrNotFound
	} else if v == nil {
		return 0, errAmbiguous
	}
	return *v, nil
}

type noSource struct{}

var errNoInfo = unavailable("the file has neither DWARF nor BTF; install its debug package, or compile it with -g")

func (noSource) instances(func(string) bool) ([]*Instance, error)   { return nil, nil }
func (noSource) prototype(string, *target.Func) (*prototype, error) { return nil, errNoInfo }
func (noSource) lookup(string, string) (*Type, error)               { return nil, errNoInfo }
func (noSource) constant(string) (int64, error)                     { return 0, errNoInfo }
