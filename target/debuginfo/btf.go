package debuginfo

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/cilium/ebpf/btf"

	"github.com/ktext/ktext/target/image"
)

// btfSource knows types and prototypes, but nothing of where code is.
type btfSource struct {
	info      *Info
	spec      func() (*btf.Spec, error)
	constants func() (constants, error)
	// units has the btfUnit of each function's ID that has been looked at.
	units sync.Map
}

func newBTF(in *Info) *btfSource {
	b := &btfSource{info: in}
	b.spec = sync.OnceValues(b.load)
	b.constants = sync.OnceValues(b.findConstants)
	return b
}

func (b *btfSource) load() (spec *btf.Spec, err error) {
	f := b.info.file
	switch kernel := b.info.kernel; {
	case f.Section(".BTF.base") != nil: // it carries what it needs of the kernel's
		spec, err = loadBTF(f, ".BTF.base", nil)
	case f.Kind() != image.Module:
	case kernel == nil || kernel.file.Section(".BTF") == nil:
		err = fmt.Errorf("%s: %w", f.Path(), unavailable("a module's BTF needs its kernel's"))
	case kernel.format == BTF:
		spec, err = kernel.source.(*btfSource).spec()
	default:
		spec, err = loadBTF(kernel.file, ".BTF", nil)
	}
	if err != nil {
		return nil, err
	}
	return loadBTF(f, ".BTF", spec)
}

func loadBTF(f *image.File, section string, base *btf.Spec) (*btf.Spec, error) {
	raw, err := f.Contents(section)
	if err != nil {
		return nil, err
	}
	spec, err := btf.LoadSplitSpecFromReader(bytes.NewReader(raw), base)
	if err != nil {
		return nil, fmt.Errorf("%s: bad BTF: %w", f.Path(), err)
	}
	return spec, nil
}

func (b *btfSource) instances(func(string) bool) ([]*Instance, error) { return nil, nil }

// named returns the types that have a name and that keep accepts.
func (b *btfSource) named(name string, keep func(btf.Type) bool) ([]btf.Type, error) {
	spec, err := b.spec()
	if err != nil {
		return nil, err
	}
	types, err := spec.AnyTypesByName(name)
	if err != nil && !errors.Is(err, btf.ErrNotFound) {
		return nil, err
	}
	return slices.DeleteFunc(types, func(t btf.Type) bool { return !keep(t) }), nil
}

func keywordOf(t btf.Type) (keyword string, isType bool) {
	switch t.(type) {
	case *btf.Struct:
		return "struct", true
	case *btf.Union:
		return "union", true
	case *btf.Enum:
		return "enum", true
	case *btf.Typedef, *btf.Int, *btf.Float:
		return "", true
	}
	return "", false
}

func (b *btfSource) lookup(keyword, name string) (*Type, error) {
	types, err := b.named(name, func(t btf.Type) bool { k, ok := keywordOf(t); return ok && k == keyword })
	if err != nil {
		return nil, err
	} else if len(types) == 0 {
		return nil, ErrNotFound
	}
	t := b.convert(types[0])
	if slices.ContainsFunc(types[1:], func(other btf.Type) bool { return b.convert(other).Size != t.Size }) {
		return nil, errAmbiguous
	}
	return t, nil
}

func (b *btfSource) findConstants() (constants, error) {
	spec, err := b.spec()
	if err != nil {
		return nil, err
	}
	found := constants{}
	for t, err := range spec.All() {
		if err != nil {
			return nil, err
		}
		if e, ok := t.(*btf.Enum); ok {
			for _, v := range e.Values {
				found.add(v.Name, int64(v.Value))
			}
		}
	}
	return found, nil
}

func (b *btfSource) constant(name string) (int64, error) {
	all, err := b.constants()
	if err != nil {
		return 0, err
	}
	return all.get(name)
}

func (b *btfSource) convert(from btf.Type) *Type {
	under := btf.UnderlyingType(from)
	size, _ := btf.Sizeof(under) // what has no size keeps zero
	t := &Type{Name: under.TypeName(), Size: uint64(size)}
	if keyword, _ := keywordOf(under); keyword != "" && t.Name != "" {
		t.Name = keyword + " " + t.Name
	}
	switch u := under.(type) {
	case *btf.Void:
		t.Kind, t.Name = Void, "void"
	case *btf.Int:
		t.Kind, t.Signed = Integer, u.Encoding == btf.Signed
	case *btf.Enum:
		t.Kind, t.Signed = Integer, u.Signed
	case *btf.Float:
		t.Kind = Float
	case *btf.Pointer:
		t.Kind, t.elem = Pointer, func() (*Type, error) { return b.convert(u.Target), nil }
	case *btf.Array:
		t.Kind, t.elem = Array, func() (*Type, error) { return b.convert(u.Type), nil }
	case *btf.Struct:
		t.Kind, t.members = Struct, b.members(u.Members)
	case *btf.Union:
		t.Kind, t.members = Struct, b.members(u.Members)
	case *btf.Fwd:
		t.Name = u.Kind.String() + " " + u.Name
		t.Kind, t.members = Struct, b.info.definition(t.Name)
	}
	if def, ok := btf.QualifiedType(from).(*btf.Typedef); ok {
		t.Name = def.Name
	}
	return t
}

func (b *btfSource) members(from []btf.Member) func() ([]Member, error) {
	return func() ([]Member, error) {
		members := make([]Member, len(from))
		for i, m := range from {
			members[i] = Member{m.Name, b.convert(m.Type), uint64(m.Offset), uint64(m.BitfieldSize)}
		}
		return members, nil
	}
}

// definition returns the members of a structure that was only declared.
func (in *Info) definition(name string) func() ([]Member, error) {
	return func() ([]Member, error) {
		t, err := in.Type(name)
		if errors.Is(err, ErrNotFound) {
			return nil, unavailable("%s is declared, but defined nowhere in the file", name)
		} else if err != nil {
			return nil, err
		}
		return t.Members()
	}
}
