package kernel

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"

	"github.com/ktext/ktext/target/debuginfo"
	"github.com/ktext/ktext/target/image"
)

// field is a place within a struct.
type field struct{ offset, size uint64 }

// types gives the layout of the kernel's structs.
type types struct {
	info  *debuginfo.Info
	known sync.Map // from a path to its *field, which is nil if there is none
}

func loadTypes(file *image.File) (*types, error) {
	info, err := debuginfo.Open(file, nil)
	if err == nil && info.Format() == debuginfo.None {
		err = fmt.Errorf("%s has neither BTF nor DWARF; give the kernel's debug vmlinux: %w", file.Path(), errors.ErrUnsupported)
	}
	return &types{info: info}, err
}

// field finds a path such as "module.mem[2].base".
func (t *types) field(path string) (field, bool) {
	known, ok := t.known.Load(path)
	if !ok {
		known, _ = t.known.LoadOrStore(path, t.find(path))
	}
	if f := known.(*field); f != nil {
		return *f, true
	}
	return field{}, false
}

func (t *types) find(path string) *field {
	steps := strings.FieldsFunc(path, func(r rune) bool { return strings.ContainsRune(".[]", r) })
	if len(steps) == 0 {
		return nil
	}
	var at uint64
	typ, err := t.info.Type("struct " + steps[0])
	for _, step := range steps[1:] {
		if err != nil {
			break
		}
		if i, notIndex := strconv.ParseUint(step, 10, 64); notIndex != nil {
			var m debuginfo.Member
			m, err = typ.Member(step)
			typ, at = m.Type, at+m.BitOffset/8
		} else if typ, err = typ.Elem(); err == nil {
			at += i * typ.Size
		}
	}
	if err != nil {
		return nil
	}
	return &field{at, typ.Size}
}
