package kernel

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/target"
)

// Object is vmlinux or a loaded module. Its text is what the guest has in
// memory, with every call site off, and without the init text. vmlinux has the
// addresses of its image. A module has those at which it is loaded, and is a
// new Object each time.
type Object struct {
	k      *Kernel
	name   string
	bias   uint64
	bounds arch.Range
	funcs  []target.Func

	// module is the struct module, or zero for vmlinux.
	module  uint64
	symbols map[string][]target.Symbol
	rodata  arch.Range
	gone    atomic.Bool
	// The module counts on promised bytes of pool.
	pool     *pool
	promised uint64

	text     lazy[snapshot]
	data     lazy[[]arch.Code]
	tables   lazy[tables]
	btf      lazy[[]byte]
	ownTOC   lazy[uint64]
	sections lazy[map[string]uint64]
}

var (
	_ target.Object      = (*Object)(nil)
	_ target.Guarded     = (*Object)(nil)
	_ target.Blacklister = (*Object)(nil)
)

// lazy is a part of an object that is read from the guest when first wanted.
type lazy[T any] struct {
	once  sync.Once
	value T
	err   error
}

func (l *lazy[T]) get(o *Object, read func(*reader) T) (T, error) {
	l.once.Do(func() {
		l.err = o.k.space.Pause(func() error {
			if o.gone.Load() {
				return target.ErrGone
			}
			r := o.k.reader()
			l.value = read(r)
			return r.err
		})
	})
	return l.value, l.err
}

func (k *Kernel) newVmlinux() *Object {
	o := &Object{k: k, name: "vmlinux", bias: k.slide, bounds: k.linked("_stext", "_etext")}
	o.funcs = slices.DeleteFunc(slices.Clone(k.file.Funcs()), func(fn target.Func) bool {
		return fn.Start < o.bounds.Start || fn.End > o.bounds.End
	})
	return o
}

// loaded returns where the text is in the guest.
func (o *Object) loaded() arch.Range {
	return arch.Range{Start: o.bounds.Start + o.bias, End: o.bounds.End + o.bias}
}

// Name implements [target.Object].
func (o *Object) Name() string { return o.name }

// IsModule reports whether the object is a module, and not vmlinux.
func (o *Object) IsModule() bool { return o.module != 0 }

// Funcs implements [target.Object].
func (o *Object) Funcs() []target.Func { return o.funcs }

// Lookup implements [target.Object].
func (o *Object) Lookup(name string) []target.Symbol {
	if o.IsModule() {
		return o.symbols[name]
	}
	return o.k.file.Lookup(name)
}

// Data implements [target.Object]. A module gives its read-only data.
func (o *Object) Data() []arch.Code {
	if !o.IsModule() {
		return o.k.file.Data()
	}
	data, _ := o.data.get(o, func(r *reader) []arch.Code {
		return []arch.Code{{Addr: o.rodata.Start, Bytes: r.bytes(o.rodata.Start, o.rodata.Len())}}
	})
	return data
}

// Text implements [target.Object].
func (o *Object) Text() []arch.Code {
	s, err := o.text.get(o, o.readText)
	if err != nil {
		return nil
	}
	return []arch.Code{s.Code}
}

// Sites implements [target.Object]. They are those that the guest's ftrace offers.
func (o *Object) Sites() ([]target.Site, error) {
	s, err := o.text.get(o, o.readText)
	return s.sites, err
}

const maxSiteOffset = 16

type snapshot struct {
	arch.Code
	sites []target.Site
}

func (o *Object) readText(r *reader) (s snapshot) {
	s.Code = arch.Code{Addr: o.bounds.Start, Bytes: r.bytes(o.loaded().Start, o.bounds.Len())}
	callOps, noOps := o.k.symbol("ftrace_find_unique_ops") != 0, o.k.symbol("ftrace_nop_ops")
	for _, rec := range r.records(o.loaded()) {
		addr := rec.addr - o.bias
		i := target.FuncAt(o.funcs, addr)
		if i < 0 || rec.flags&recordDisabled != 0 {
			continue
		}
		// The record does not say what its table entry was: before the function
		// if there is room for an ops pointer, or else at or just before the site.
		entries := []uint64{o.funcs[i].Start - 8, 0, addr, addr - 4}
		if !callOps {
			entries = entries[1:]
		}
		for _, entry := range entries {
			site, state, ok := o.k.prober.Recognize(s.Code, arch.Query{Entry: entry, Func: o.funcs[i].Range, Module: o.IsModule()})
			// One that is far into a function belongs to an overridden weak one after it.
			if ok && site.Addr == addr && (site.Form.Late || addr-o.funcs[i].Start <= maxSiteOffset) {
				site.Func, state = o.funcs[i].Start, arch.State{Kind: arch.Off, Ops: cmp.Or(noOps, state.Ops)}
				r.fail(o.k.prober.Encode(s.At(site.Window().Start, site.Form.Size), site, state))
				s.sites = append(s.sites, target.Site{Site: site, State: state})
				break
			}
		}
	}
	return s
}

// toc returns the loaded TOC pointer, or zero.
func (o *Object) toc() uint64 {
	if !o.IsModule() || o.k.machine.toc == nil {
		return o.k.toc
	}
	toc, _ := o.ownTOC.get(o, func(r *reader) uint64 {
		for _, fn := range o.funcs {
			if fn.Local == 0 {
				continue
			}
			if toc, ok := o.k.machine.toc(arch.Code{Addr: fn.Start, Bytes: r.bytes(fn.Start, 8)}, o.k.prober.Info().ByteOrder); ok {
				return toc
			}
		}
		return 0
	})
	return toc
}
