package kernel

import (
	"bytes"
	"cmp"
	"debug/elf"
	"encoding/binary"
	"errors"
	"slices"
	"strings"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/target"
)

// From enum module_state.
const (
	moduleLive   = 0
	moduleComing = 1
)

func (k *Kernel) objects() []*Object { return *k.loaded.Load() }

func (k *Kernel) addObject(o *Object) {
	all := append(slices.Clone(k.objects()), o)
	k.loaded.Store(&all)
}

// moduleList returns every struct module, the oldest first.
func (r *reader) moduleList() []uint64 {
	head, err := r.k.variable("modules", "module_get_kallsym", func(r *reader, addr uint64) bool {
		return r.word(r.word(addr)+8) == addr
	})
	r.fail(err)
	modules := r.list(head, "module.list")
	slices.Reverse(modules)
	return modules
}

// findModules lists what is loaded, and watches for changes. By the time of
// do_init_module, ftrace, jump labels and static calls have finished with a
// module, and none of its code has run.
func (k *Kernel) findModules() error {
	if k.symbol("find_module") == 0 {
		return nil
	}
	r := k.reader()
	for _, module := range r.moduleList() {
		switch r.get(module, "module.state") {
		case moduleLive:
			k.addObject(r.module(module))
		case moduleComing:
			k.loading = append(k.loading, module)
		}
	}
	return cmp.Or(r.err, k.mustWatch("do_init_module", k.moduleComes), k.mustWatch("free_module", k.moduleGoes))
}

// adoptLoaded adds the modules that had passed do_init_module when we came.
func (k *Kernel) adoptLoaded() error {
	if len(k.loading) == 0 {
		return nil
	}
	r, before := k.reader(), len(k.objects())
	listed := r.moduleList()
	k.loading = slices.DeleteFunc(k.loading, func(module uint64) bool {
		if !slices.Contains(listed, module) {
			return true
		}
		live := r.get(module, "module.state") == moduleLive
		if o := r.module(module); live && r.err == nil {
			k.addObject(o)
		}
		return live
	})
	if len(k.objects()) > before {
		k.modulesChanged()
	}
	return r.err
}

func (k *Kernel) moduleComes(c *cpu) error {
	module, err := c.arg(0)
	r := k.reader()
	o := r.module(module)
	if err := errors.Join(err, r.err); err != nil {
		return err
	}
	k.loading = slices.DeleteFunc(k.loading, func(m uint64) bool { return m == module })
	// The task that loads the module may sleep here, and holds no lock.
	k.startErrand(func(e *errand) error {
		if k.closing {
			return nil
		}
		e.borrow(c)
		return k.provideFor(e, o)
	}, func(err error) {
		if !errors.Is(err, target.ErrGone) {
			k.addObject(o)
			k.modulesChanged()
		}
	})
	return nil
}

func (k *Kernel) moduleGoes(c *cpu) error {
	module, err := c.arg(0)
	i := slices.IndexFunc(k.objects(), func(o *Object) bool { return o.module == module })
	if err != nil || i < 1 {
		return err
	}
	o := k.objects()[i]
	rest := slices.Delete(slices.Clone(k.objects()), i, i+1)
	k.loaded.Store(&rest)
	if o.pool != nil {
		o.pool.promised -= o.promised
	}
	k.claims.kprobes = slices.DeleteFunc(k.claims.kprobes, func(r arch.Range) bool { return o.bounds.Contains(r.Start) })
	k.modulesChanged()
	o.gone.Store(true)
	return nil
}

func (k *Kernel) modulesChanged() {
	k.claims.known = false
	if k.observer != nil {
		k.observer.ModulesChanged(k.space)
	}
}

// module reads the layout and symbols of a struct module.
func (r *reader) module(module uint64) *Object {
	o := &Object{k: r.k, module: module, name: r.text(module, "module.name")}
	if r.has("module.mem") { // since 6.4
		part := func(path string) arch.Range {
			base := r.get(module, path+".base")
			return arch.Range{Start: base, End: base + r.get(module, path+".size")}
		}
		o.bounds, o.rodata = part("module.mem[0]"), part("module.mem[2]")
	} else {
		base := r.get(module, "module.core_layout.base")
		o.bounds = arch.Range{Start: base, End: base + r.get(module, "module.core_layout.text_size")}
		o.rodata = arch.Range{Start: o.bounds.End, End: base + r.get(module, "module.core_layout.ro_size")}
	}

	// The names lie between strtab and typetab.
	names := r.get(module, "module.core_kallsyms.strtab")
	strtab := r.bytes(names, r.get(module, "module.core_kallsyms.typetab")-names)
	symtab := r.bytes(r.get(module, "module.core_kallsyms.symtab"), r.get(module, "module.core_kallsyms.num_symtab")*elf.Sym64Size)
	o.addSymbols(symtab, strtab, r.k.prober.Info())
	return o
}

func (o *Object) addSymbols(symtab, strtab []byte, info *arch.Info) {
	const maxName = 512
	o.symbols = map[string][]target.Symbol{}
	symbols := make([]elf.Sym64, len(symtab)/elf.Sym64Size)
	_ = binary.Read(bytes.NewReader(symtab), info.ByteOrder, symbols) // The sizes agree.
	slices.SortStableFunc(symbols, func(a, b elf.Sym64) int { return cmp.Compare(a.Value, b.Value) })
	for _, s := range symbols {
		rest := strtab[min(int(s.Name), len(strtab)):]
		name := cString(rest[:min(len(rest), maxName)])
		// The prefixes name the padding before a function.
		if name == "" || name[0] == '$' || strings.HasPrefix(name, "__pfx_") || strings.HasPrefix(name, "__cfi_") {
			continue
		}
		symbol := target.Symbol{Addr: s.Value, Size: s.Size, Static: elf.ST_BIND(s.Info) == elf.STB_LOCAL}
		if elf.ST_TYPE(s.Info) == elf.STT_FUNC && o.bounds.Contains(s.Value) && s.Size > 0 {
			symbol.Kind = target.FuncSymbol
			o.addFunc(name, s, info)
		}
		o.symbols[name] = append(o.symbols[name], symbol)
	}
	for i, fn := range o.funcs {
		if uint64(fn.Local) >= fn.Len() {
			o.funcs[i].Local = 0
		}
	}
}

func (o *Object) addFunc(name string, s elf.Sym64, info *arch.Info) {
	if n := len(o.funcs); n > 0 {
		last := &o.funcs[n-1]
		if last.Start == s.Value {
			last.Aliases = append(last.Aliases, name)
			return
		}
		last.End = min(last.End, s.Value)
	}
	fn := target.Func{Name: name, Range: arch.Range{Start: s.Value, End: s.Value + min(s.Size, o.bounds.End-s.Value)}}
	if strings.Contains(name, ".cold") {
		fn.Traits = target.Fragment
	}
	if info.LocalEntry != nil {
		fn.Local = uint8(info.LocalEntry(s.Other, nil))
	}
	o.funcs = append(o.funcs, fn)
}

// BTF returns a module's BTF, which extends the image's, or nil if it has none.
func (o *Object) BTF() ([]byte, error) {
	return o.btf.get(o, func(r *reader) []byte {
		if !o.IsModule() || !r.has("btf_module.btf") {
			return nil
		}
		heads := o.k.usedBy("btf_try_get_module")
		if head := o.k.symbol("btf_modules"); head != 0 {
			heads = []uint64{head}
		}
		for _, head := range heads {
			try := o.k.reader()
			for _, entry := range try.list(head, "btf_module.list") {
				if try.get(entry, "btf_module.module") == o.module {
					btf := r.get(entry, "btf_module.btf")
					return r.bytes(r.get(btf, "btf.data"), r.get(btf, "btf.data_size"))
				}
			}
		}
		return nil
	})
}
