package tapset

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path"
	"slices"
	"strings"

	"github.com/ktext/ktext/internal/names"
	"github.com/ktext/ktext/target"
	"github.com/ktext/ktext/target/debuginfo"
	"github.com/ktext/ktext/target/image"
	"github.com/ktext/ktext/target/kernel"
)

// finder looks up the functions that points name. It is used while the target
// is stopped.
type finder struct {
	kernel  bool
	objects []*object
}

// object is a program, library, kernel or module that has been loaded.
type object struct {
	target.Object
	main bool
	// late is set if it came after the probes, and is not relocated yet.
	late  bool
	info  *debuginfo.Info
	found map[string][]*debuginfo.Instance // by glob
}

// instance is a copy of a function.
type instance struct {
	*debuginfo.Instance
	object *object
	// indirect is set for an IFUNC, of which only the resolver is described.
	indirect bool
	// refused is why it cannot be probed.
	refused error
}

func (f *finder) owners(p point) (owners []*object) {
	for _, o := range f.objects {
		if o.answersTo(p) {
			owners = append(owners, o)
		}
	}
	return owners
}

func (o *object) answersTo(p point) bool {
	switch loaded := o.Object.(type) {
	case *kernel.Object:
		// As to modprobe, "-" and "_" are the same.
		ok, _ := path.Match(strings.ReplaceAll(p.owner, "-", "_"), o.Name()) // a bad pattern names nothing
		return p.scope == inKernel && !loaded.IsModule() || p.scope == inModule && loaded.IsModule() && ok
	case *image.File:
		return p.scope == inProcess && (p.owner == "" && o.main || p.owner != "" && isFile(loaded, p.owner))
	}
	return false
}

// isFile reports whether name is a path that leads to f, the name of a library
// with or without its suffixes, or a command that a shell would find.
func isFile(f *image.File, name string) bool {
	if !strings.Contains(name, "/") {
		if names.IsModule(f.Name(), name) {
			return true
		}
		name, _ = exec.LookPath(name) // nothing has the empty path
	}
	given, errGiven := os.Stat(name)
	own, errOwn := os.Stat(f.Path())
	return name == f.Path() || errGiven == nil && errOwn == nil && os.SameFile(given, own)
}

func (o *object) open() (*debuginfo.Info, error) {
	if loaded, ok := o.Object.(*kernel.Object); ok {
		return loaded.DebugInfo()
	}
	return debuginfo.Open(o.Object.(*image.File), nil)
}

func (o *object) functions(glob string) (found []*debuginfo.Instance, err error) {
	if found, ok := o.found[glob]; ok {
		return found, nil
	}
	if o.info == nil {
		if o.info, err = o.open(); err != nil {
			return nil, err
		}
		o.found = map[string][]*debuginfo.Instance{}
	}
	if found, err = o.info.Functions(glob); err == nil {
		o.found[glob] = found
	}
	return found, err
}

// instances returns the places in o at which the calls that p names begin.
func (f *finder) instances(p point, o *object) (instances []instance, _ error) {
	found, err := o.functions(p.glob)
	for _, i := range found {
		// A kernel's image also has the init text, which is gone.
		gone := target.FuncAt(o.Funcs(), i.Addr) < 0
		if gone || i.Partial || p.suffix == ".call" && i.Inlined || p.suffix == ".inline" && !i.Inlined {
			continue
		}
		in := instance{Instance: i, object: o}
		in.indirect = !i.Inlined && slices.ContainsFunc(o.Lookup(i.Name), func(s target.Symbol) bool {
			return s.Kind == target.ResolverSymbol && s.Addr == i.Func.Start
		})
		in.refused = in.obstacle(p)
		instances = append(instances, in)
	}
	return instances, err
}

func (in instance) obstacle(p point) error {
	switch {
	case in.Inlined && p.returns():
		return errors.New("an inlined function has no return")
	case in.indirect && in.object.late:
		return errors.New("it is an IFUNC of a library that loaded later; probe that with a p or r line")
	}
	if err := in.Doubt(); err != nil {
		return err
	}
	if list, ok := in.object.Object.(target.Blacklister); ok {
		if listed, err := list.Blacklisted(in.Addr); err != nil {
			return err
		} else if listed {
			return errors.New("it is on the kernel's kprobe blacklist")
		}
	}
	return nil
}

var errNotKernel = missingf("the target is not a kernel; name one with --gdb and --image")

// exists checks that a point names some function, or a module that may yet load.
func (f *finder) exists(p point) error {
	switch {
	case f.kernel && p.scope == inProcess:
		return missingf("the target is a kernel, whose programs cannot be probed")
	case !f.kernel && p.scope != inProcess:
		return errNotKernel
	}
	owners := f.owners(p)
	if len(owners) == 0 || p.scope == inModule && strings.ContainsAny(p.owner, "*?[") {
		return nil
	}
	for _, o := range owners {
		if instances, err := f.instances(p, o); err != nil || len(instances) > 0 {
			return err
		}
	}
	return missing{owners[0].lacks(p)}
}

func (o *object) lacks(p point) error {
	hint := names.Suggest(p.glob, func(yield func(string) bool) {
		for _, fn := range o.Funcs() {
			if fn.Name != p.glob && !yield(fn.Name) {
				return
			}
		}
	})
	if hint == "" && o.info.Format() != debuginfo.DWARF {
		hint = "; if it was inlined, only DWARF can find it"
	}
	return fmt.Errorf("%s has no such function%s", names.Printable(o.Name()), hint)
}
