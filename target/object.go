package target

import "github.com/ktext/ktext/arch"

// Object is the code and symbols of one program, library, kernel or kernel
// module, at the addresses it was linked for. It is comparable and safe for
// concurrent use, and callers do not change what it returns.
type Object interface {
	// Name is the base name of a program or library, the name of a kernel
	// module, or "vmlinux".
	Name() string

	// Funcs returns the functions in order of address, one for each address,
	// and not overlapping.
	Funcs() []Func
	// Lookup returns every definition of a symbol, of code or data, the default
	// version first.
	Lookup(name string) []Symbol
	// Sites returns the compiler-made call sites in order of address.
	Sites() ([]Site, error)

	// Text returns the executable bytes, and Data the other bytes that are
	// loaded, both in order of address.
	Text() []arch.Code
	Data() []arch.Code
	// Entries returns the addresses in Text that the file's metadata shows to be
	// ways in: symbols, landing pads and the targets of relocations, and in a
	// file with a fixed address, what its data points to. Order is arbitrary.
	Entries() []uint64
}

// Func is a function, or a part that the compiler split from one.
type Func struct {
	// Name is never empty: a function without a symbol is named for its address.
	Name string
	// Aliases are its other names.
	Aliases []string
	arch.Range
	// Local is how many bytes callers that share its TOC skip.
	Local  uint8
	Traits FuncTraits
}

// FuncTraits is a set of facts about a function.
type FuncTraits uint8

// The traits of functions.
const (
	// Fragment marks code that is entered by a jump and not by a call, such as
	// a .cold part, a signal return or the program's entry point.
	Fragment FuncTraits = 1 << iota
	// Go marks a function of Go's compiler, and GoAsm one of its assembler,
	// in which the goroutine's register may hold anything.
	Go
	GoAsm
	// Init marks kernel text that is freed after start-up.
	Init
)

// Symbol is a named address.
type Symbol struct {
	// Addr is, for a function, its code, even if the ABI has descriptors.
	Addr, Size uint64
	Kind       SymbolKind
	// Static is set if other source files cannot refer to it.
	Static bool
}

// SymbolKind is what a symbol names.
type SymbolKind uint8

// The kinds of symbol.
const (
	DataSymbol     SymbolKind = iota
	FuncSymbol                // code
	ResolverSymbol            // an IFUNC: code that returns the function to use
)

// Site is a call site and the state in which its object has it.
type Site struct {
	arch.Site
	State arch.State
}

// Guarded is an Object with text that must not be probed freely.
type Guarded interface {
	// Guards returns that text in order of address, and not overlapping.
	Guards() ([]Guard, error)
}

// Guard is text that no probe may change or move.
type Guard struct {
	arch.Range
	// Reason completes "the address is in …".
	Reason string
}

// Module is an object loaded into a space.
type Module struct {
	Object Object
	// Bias is what to add to an address of the object.
	Bias uint64
	// Range covers its loaded text, and TOC is its loaded TOC pointer or zero.
	arch.Range
	TOC uint64
}
