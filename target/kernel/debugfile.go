package kernel

import (
	"bytes"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/target/debuginfo"
	"github.com/ktext/ktext/target/image"
)

// DebugInfo returns what describes the object. For a module that is the DWARF of
// its file, if that is kept with a debug vmlinux, or else its BTF in the guest.
func (o *Object) DebugInfo() (*debuginfo.Info, error) {
	kernel := o.k.types.info
	if !o.IsModule() {
		return kernel, nil
	}
	if f := o.debugFile(); f != nil {
		return debuginfo.Open(f, kernel)
	}
	types, err := o.BTF()
	return kernel.Loaded(o, types), err
}

// debugFile returns the module's file as the guest has placed it, or nil. The
// garbage collector closes it.
func (o *Object) debugFile() *image.File {
	for _, path := range o.k.moduleFiles()[o.name] {
		f, err := image.Open(path, o.k.prober)
		if err != nil {
			continue
		}
		note := append([]byte("GNU\x00"), f.BuildID()...)
		isLoaded := func(data arch.Code) bool { return bytes.Contains(data.Bytes, note) }
		if f.Section(".debug_info") != nil && len(f.Funcs()) > 0 && len(f.BuildID()) > 0 && slices.ContainsFunc(o.Data(), isLoaded) {
			if sections, err := o.sections.get(o, o.readSections); err == nil {
				if placed, err := f.Place(image.Placement{Sections: sections}); err == nil {
					return placed
				}
			}
		}
		f.Close()
	}
	return nil
}

// readSections returns the addresses that sysfs shows.
func (o *Object) readSections(r *reader) map[string]uint64 {
	const maxSections, maxName = 1 << 16, 256
	sections, list := map[string]uint64{}, r.get(o.module, "module.sect_attrs")
	at := list + r.field("module_sect_attrs.attrs[0]").offset
	for n := min(r.get(list, "module_sect_attrs.nsections"), maxSections); n > 0; n-- {
		// A name may end just before a page that is not there.
		name := r.get(at, "module_sect_attr.battr.attr.name")
		sections[cString(r.bytes(name, min(maxName, granule-name%granule)))] = r.get(at, "module_sect_attr.address")
		at += r.field("module_sect_attr").size
	}
	return sections
}

// findModuleFiles lists, by name, the modules that lie with a debug vmlinux: below
// it, as in a build tree, or where Debian's package has them.
func (k *Kernel) findModuleFiles() map[string][]string {
	files := map[string][]string{}
	path, err := filepath.EvalSymlinks(k.file.Path())
	if err != nil || k.types.info.Format() != debuginfo.DWARF {
		return files
	}
	root := filepath.Dir(path)
	if release, ok := strings.CutPrefix(filepath.Base(path), "vmlinux-"); ok {
		root = filepath.Join(root, "..", "lib", "modules", release)
	}
	// It may just as well lie in a home folder.
	const maxEntries = 1 << 19
	entries := 0
	_ = filepath.WalkDir(root, func(path string, _ fs.DirEntry, _ error) error { // what cannot be read has no modules
		if name, ok := strings.CutSuffix(filepath.Base(path), ".ko"); ok {
			name = strings.ReplaceAll(name, "-", "_")
			files[name] = append(files[name], path)
		}
		if entries++; entries == maxEntries {
			return fs.SkipAll
		}
		return nil
	})
	return files
}
