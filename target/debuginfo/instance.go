package debuginfo

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ktext/ktext/target"
)

// Instance is one copy of a function's code. An inlined copy that has several
// ways in is an instance for each.
type Instance struct {
	// Name is the function's name in its source.
	Name string
	// Addr is where it is entered: the local entry, if it has two. Parameters
	// are located as they are there, and at a site that precedes the prologue.
	Addr uint64
	// Func is the function of the file that has Addr.
	Func *target.Func
	// Inlined is set if it is part of Func, and so has no return of its own.
	Inlined bool
	// Clone is set if the compiler may have changed how it is called.
	Clone bool
	// Partial is set if it is the rest of a function that the compiler split. Each
	// call that gets there has entered another instance first, so to count
	// calls, leave it out.
	Partial bool

	info     *Info
	describe func() (*prototype, error)
	doubt    func() error // nil unless it is inlined
}

// prototype is a function's parameters and result.
type prototype struct {
	params []param
	result *Type
	// standard is set if the function follows the C ABI, unless it is a clone,
	// and plain if a small structure is then passed by value.
	standard, plain bool
}

type param struct {
	name string
	typ  *Type
	// locate is nil if only the ABI can say where it is.
	locate func() (Value, error)
}

func (in *Info) instanceOf(name string, fn *target.Func) *Instance {
	return &Instance{
		Name: name, Addr: fn.Start + uint64(fn.Local), Func: fn, info: in,
		Clone: sourceName(fn.Name) != fn.Name, Partial: strings.Contains(fn.Name, ".part."),
	}
}

func (i *Instance) String() string {
	if i.Inlined {
		return fmt.Sprintf("%s (inlined at %s+%#x)", i.Name, i.Func.Name, i.Addr-i.Func.Start)
	} else if i.Clone {
		return i.Func.Name
	}
	return i.Name
}

// Doubt returns why the instruction at Addr may run more or less often than an
// inlined function is entered there, or nil if its code shows no such reason.
func (i *Instance) Doubt() error {
	if i.doubt == nil {
		return nil
	}
	return i.doubt()
}

// Params returns the names of the parameters, in order.
func (i *Instance) Params() ([]string, error) {
	p, err := i.describe()
	if err != nil {
		return nil, fmt.Errorf("the parameters of %v: %w", i, err)
	}
	return p.names(), nil
}

func (p *prototype) names() (names []string) {
	for _, param := range p.params {
		if param.name != "" {
			names = append(names, param.name)
		}
	}
	return names
}

// Param locates a parameter at the instance's entry.
func (i *Instance) Param(name string) (Value, error) {
	v, err := i.param(name)
	if err != nil {
		return Value{}, fmt.Errorf("$%s of %v: %w", name, i, err)
	}
	return v, nil
}

func (i *Instance) param(name string) (Value, error) {
	p, err := i.describe()
	if err != nil {
		return Value{}, err
	}
	n := slices.IndexFunc(p.params, func(p param) bool { return p.name == name })
	if n < 0 || name == "" {
		return Value{}, fmt.Errorf("%w; its parameters are (%s)", ErrNotFound, strings.Join(p.names(), ", "))
	}
	if locate := p.params[n].locate; locate != nil {
		return locate()
	}
	return i.byABI(p, n)
}

// byABI locates parameter n where every ABI agrees: while each takes one integer
// register or word of the stack, and no result takes a hidden one.
func (i *Instance) byABI(p *prototype, n int) (Value, error) {
	if i.Clone {
		return Value{}, unavailable("the compiler may have changed a clone's parameters, and no DWARF says where this one is")
	}
	if !p.standard {
		return Value{}, unavailable("it is not in place until the prologue has run")
	}
	if p.result.Kind != Void && p.result.Kind != Float && !i.returnsInRegister(p) {
		return Value{}, unavailable("the function returns %v, which may move its parameters", p.result)
	}
	for _, before := range p.params[:n+1] {
		if !before.typ.fitsRegister(p.plain) {
			return Value{}, unavailable("%s, of type %v, is not passed as an integer is", before.name, before.typ)
		}
	}
	abi := i.info.abi
	if n < len(abi.Args) {
		return i.info.register(abi.Args[n]).holding(p.params[n].typ)
	}
	return i.info.register(abi.SP).plus(int64(abi.StackArgs + 8*(n-len(abi.Args)))).load(8).holding(p.params[n].typ)
}

func (i *Instance) returnsInRegister(p *prototype) bool {
	// The ABI that has descriptors returns every structure through memory.
	return p.result.fitsRegister(p.plain && !i.info.file.Backend().Info().Descriptors)
}

// Result locates the result as the instance returns. It is unavailable for a
// clone from which the compiler may have dropped it; see [Instance.KeptResult].
func (i *Instance) Result() (Value, error) {
	if !i.Inlined && (i.Partial || strings.Contains(i.Func.Name, ".isra.")) {
		return Value{}, fmt.Errorf("the result of %v: %w", i, unavailable("the compiler drops a clone's result if no caller uses it"))
	}
	return i.KeptResult()
}

// KeptResult is [Instance.Result] for a caller who knows that the program uses
// the function's result, which every clone then still returns.
func (i *Instance) KeptResult() (Value, error) {
	p, err := i.describe()
	switch {
	case err != nil:
	case i.Inlined:
		err = unavailable("an inlined function does not return")
	case i.Func.Traits&(target.Go|target.GoAsm) != 0:
		err = unavailable("Go's results are not described")
	case p.result.Kind == Void:
		err = fmt.Errorf("%w; it returns nothing", ErrNotFound)
	case !i.returnsInRegister(p):
		err = unavailable("%v is not returned as an integer is", p.result)
	default:
		return i.info.register(i.info.abi.Result).holding(p.result)
	}
	return Value{}, fmt.Errorf("the result of %v: %w", i, err)
}
