package kernel

import (
	"bytes"
	"debug/dwarf"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"

	"github.com/cilium/ebpf/btf"

	"github.com/ktext/ktext/target/image"
)

// field is a place within a struct.
type field struct{ offset, size uint64 }

// types gives the layout of the kernel's structs.
type types struct {
	mu     sync.Mutex
	lookup func(name string) shape
	known  map[string]*field
}

// shape is a type, as far as its layout goes.
type shape interface {
	size() uint64
	// member returns nil if there is none.
	member(name string) (offset uint64, s shape)
	element() shape
}

func loadTypes(file *image.File) (*types, error) {
	t := &types{known: map[string]*field{}}
	contents := func(name string) []byte { p, _ := file.Contents(name); return p }
	if raw := contents(".BTF"); len(raw) > 0 {
		spec, err := btf.LoadSpecFromReader(bytes.NewReader(raw))
		if err != nil {
			return nil, fmt.Errorf("%s: %w", file.Path(), err)
		}
		t.lookup = func(name string) shape {
			all, _ := spec.AnyTypesByName(name)
			for _, typ := range all {
				if _, ok := typ.(*btf.Struct); ok {
					return btfShape{typ}
				}
			}
			return nil
		}
		return t, nil
	}
	d, err := dwarf.New(contents(".debug_abbrev"), nil, nil, contents(".debug_info"), nil, nil, nil, contents(".debug_str"))
	if err != nil {
		return nil, fmt.Errorf("%s has neither BTF nor DWARF; give the kernel's debug vmlinux: %w", file.Path(), errors.ErrUnsupported)
	}
	_ = d.AddSection(".debug_line_str", contents(".debug_line_str"))
	structs := map[string]dwarf.Offset{}
	for r := d.Reader(); ; {
		e, _ := r.Next()
		if e == nil {
			break
		}
		name, _ := e.Val(dwarf.AttrName).(string)
		if e.Tag == dwarf.TagCompileUnit && (strings.HasSuffix(name, "kernel/trace/ftrace.c") || strings.HasSuffix(name, "kernel/kprobes.c") || strings.HasSuffix(name, "kernel/module/main.c")) {
			continue
		}
		if e.Tag == dwarf.TagStructType && e.Children {
			structs[name] = e.Offset
		}
		r.SkipChildren()
	}
	t.lookup = func(name string) shape {
		if typ, err := d.Type(structs[name]); structs[name] != 0 && err == nil {
			return dwarfShape{typ}
		}
		return nil
	}
	return t, nil
}

// field finds a path such as "module.mem[2].base".
func (t *types) field(path string) (field, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	f, ok := t.known[path]
	if !ok {
		f = t.find(path)
		t.known[path] = f
	}
	if f == nil {
		return field{}, false
	}
	return *f, true
}

func (t *types) find(path string) *field {
	steps := strings.FieldsFunc(path, func(r rune) bool { return strings.ContainsRune(".[]", r) })
	if len(steps) == 0 {
		return nil
	}
	var at uint64
	s := t.lookup(steps[0])
	for _, step := range steps[1:] {
		if s == nil {
			return nil
		}
		var offset uint64
		if i, err := strconv.ParseUint(step, 10, 64); err != nil {
			offset, s = s.member(step)
		} else if s = s.element(); s != nil {
			offset = i * s.size()
		}
		at += offset
	}
	if s == nil {
		return nil
	}
	return &field{at, s.size()}
}

type btfShape struct{ btf.Type }

func (s btfShape) size() uint64 {
	n, _ := btf.Sizeof(s.Type)
	return uint64(n)
}

func (s btfShape) element() shape {
	if a, ok := btf.As[*btf.Array](s.Type); ok {
		return btfShape{a.Type}
	}
	return nil
}

func (s btfShape) member(name string) (uint64, shape) {
	var members []btf.Member
	switch t := btf.UnderlyingType(s.Type).(type) {
	case *btf.Struct:
		members = t.Members
	case *btf.Union:
		members = t.Members
	}
	for _, m := range members {
		if m.Name == name {
			return uint64(m.Offset.Bytes()), btfShape{m.Type}
		} else if m.Name == "" {
			if offset, inner := (btfShape{m.Type}).member(name); inner != nil {
				return uint64(m.Offset.Bytes()) + offset, inner
			}
		}
	}
	return 0, nil
}

type dwarfShape struct{ dwarf.Type }

func (s dwarfShape) size() uint64 { return uint64(s.Size()) }

func (s dwarfShape) element() shape {
	if a, ok := s.Type.(*dwarf.ArrayType); ok {
		return dwarfShape{a.Type}
	}
	return nil
}

func (s dwarfShape) member(name string) (uint64, shape) {
	if t, ok := s.Type.(*dwarf.StructType); ok {
		for _, m := range t.Field {
			if m.Name == name {
				return uint64(m.ByteOffset), dwarfShape{m.Type}
			} else if m.Name == "" {
				if offset, inner := (dwarfShape{m.Type}).member(name); inner != nil {
					return uint64(m.ByteOffset) + offset, inner
				}
			}
		}
	}
	return 0, nil
}
