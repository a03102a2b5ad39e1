package image

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/internal/names"
	"github.com/ktext/ktext/patch"
	"github.com/ktext/ktext/target"
)

// Nop turns off sites, which are some of [File.Sites], in the private copy. It
// changes all of them or none.
func (f *File) Nop(sites []target.Site) error {
	batch := patch.New(f, f.backend).Batch()
	for _, s := range sites {
		if err := f.change(batch, s, arch.State{Kind: arch.Off}); err != nil {
			return err
		}
	}
	return batch.Commit()
}

// change adds to a batch the change of a site from the state that the file has.
func (f *File) change(batch *patch.Batch, s target.Site, to arch.State) error {
	// With the site's bytes made here, the patcher adds no stubs of its own.
	var before, after [arch.MaxWindow]byte
	n := s.Form.Size
	to.Ops = s.State.Ops
	err := errors.Join(f.backend.Encode(before[:n], s.Site, s.State), f.backend.Encode(after[:n], s.Site, to))
	if errors.Is(err, arch.ErrReach) {
		return &fileError{f.path, fmt.Errorf("%#x is %w of the site in %s; filter that out", to.Target, arch.ErrReach, f.Owner(s).Name)}
	} else if err != nil {
		return &fileError{f.path, fmt.Errorf("the site in %s: %w", f.Owner(s).Name, err)}
	}
	batch.Replace(s.Window().Start, before[:n], after[:n])
	return nil
}

// Owner returns the function that has a site, or else one named for its address.
func (f *File) Owner(s target.Site) *target.Func {
	if fn := f.FuncAt(s.Addr); fn != nil {
		return fn
	}
	return &target.Func{Name: unnamed(s.Addr), Range: s.Window()}
}

// Call makes sites, which are some of [File.Sites], call a function in the
// private copy. It is one that the file defines or imports, of the C type
//
//	void symbol(unsigned long site, unsigned long return_address);
//
// and is called through added code that saves every register that is live.
//
// Sites in that function, and in those that it calls directly or in turn, would
// recurse without end. They are left as they are, and returned.
func (f *File) Call(sites []target.Site, symbol string) (left []target.Site, err error) {
	return f.call(sites, symbol, false)
}

// CallRaw is [File.Call] without the added code. The function must itself keep
// the rules of the sites' form, as __fentry__ or mcount does.
func (f *File) CallRaw(sites []target.Site, symbol string) (left []target.Site, err error) {
	return f.call(sites, symbol, true)
}

// hook is the function that sites are to call.
type hook struct {
	// addr is its global entry, or for an import, a stub or a stand-in.
	addr, local uint64
	imported    bool
}

// linker lays out the code that lets sites reach a hook.
type linker struct {
	*File
	hook
	raw  bool
	code arch.Code
	// shared is what the sites of each form call, if they need no stub each.
	shared map[*arch.Form]uint64
}

func (f *File) call(sites []target.Site, symbol string, raw bool) (left []target.Site, err error) {
	f.edits.linking.Lock()
	defer f.edits.linking.Unlock()
	err = f.guard(func() error {
		h, err := f.findHook(symbol)
		if err != nil {
			return err
		}
		reached := f.reachedFrom(h)
		sites = slices.DeleteFunc(slices.Clone(sites), func(s target.Site) bool {
			if reached[f.Owner(s).Start] {
				left = append(left, s)
			}
			return reached[f.Owner(s).Start]
		})
		if len(sites) == 0 {
			return fmt.Errorf("every chosen site is in %s or in what it calls; choose others", symbol)
		}
		space := f.findRoom(h)
		l := linker{f, h, raw, arch.Code{Addr: space.Start}, map[*arch.Form]uint64{}}
		batch := patch.New(f, f.backend).Batch()
		for _, s := range sites {
			to, err := l.targetOf(s.Site)
			if uint64(len(l.code.Bytes)) > space.Len() || err != nil && space.Len() == 0 {
				return errors.New("has no room for the code that such a call needs; choose fewer sites, or use a raw call")
			} else if err != nil {
				return fmt.Errorf("cannot call %s from %s: %w", symbol, f.Owner(s).Name, err)
			}
			if err := f.change(batch, s, arch.State{Kind: arch.Calling, Target: to}); err != nil {
				return err
			}
		}
		return f.commitWith(batch, space, l.code.Bytes)
	})
	return left, err
}

// targetOf returns what a site must call, and adds any code that it needs.
func (l *linker) targetOf(s arch.Site) (to uint64, err error) {
	toc := l.TOC()
	if l.kind == Module {
		toc = 0 // only the loader knows where it is; a global entry finds it
	}
	// A linker's stub leaves the TOC of the import, for the caller to put right.
	restore := l.raw && l.imported && toc != 0
	to, ok := l.shared[s.Form]
	switch {
	case ok:
	case !l.raw:
		w, can := l.backend.(arch.Wrapper)
		if !can {
			return 0, fmt.Errorf("the %s backend cannot save registers; use a raw call", l.info.Name)
		}
		callee := l.addr
		if l.imported && l.kind == Module {
			if callee, err = l.jumpToImport(); err != nil {
				return 0, err
			}
		}
		to = l.next()
		if c, caches := w.(arch.CachingWrapper); caches && l.spareByte() != 0 {
			l.code.Bytes, err = c.AppendCachingWrapper(l.code.Bytes, to, s.Form, l.spareByte(), arch.Callee{Addr: callee})
		} else {
			l.code.Bytes, err = w.AppendWrapper(l.code.Bytes, to, s.Form, toc, arch.Callee{Addr: callee})
		}
	case restore && !s.Form.OwnStub:
		to = l.next()
		l.code.Bytes, err = l.backend.AppendStub(l.code.Bytes, to, s, 0, arch.Callee{Addr: l.addr, TOC: toc})
	case s.Form.OwnStub:
		to = l.addr
	default:
		to = l.addr + l.local
	}
	if l.shared[s.Form] = to; err != nil || !s.Form.OwnStub {
		return to, err
	}
	callee := arch.Callee{Addr: to}
	if l.raw {
		callee.TOC = toc
	}
	to = l.next()
	l.code.Bytes, err = l.backend.AppendStub(l.code.Bytes, to, s, 0, callee)
	return to, err
}

// next returns the aligned address of the next piece of code.
func (l *linker) next() uint64 {
	l.code.Bytes = append(l.code.Bytes, make([]byte, -l.code.End()%wordSize)...)
	return l.code.End()
}

// jumpToImport adds a jump that a module's loader will point at the hook.
func (l *linker) jumpToImport() (at uint64, err error) {
	p, ok := l.backend.(arch.Prober)
	if !ok {
		return 0, fmt.Errorf("the %s backend cannot jump to an import; use a raw call", l.info.Name)
	}
	at = l.next()
	if l.code.Bytes, err = p.AppendJump(l.code.Bytes, at, l.addr); err == nil {
		l.edits.jumps = append(l.edits.jumps, branch{arch.Code{Addr: at, Bytes: bytes.Clone(l.code.From(at))}, l.addr})
	}
	return at, err
}

func (f *File) findHook(name string) (hook, error) {
	defs := slices.DeleteFunc(f.Lookup(name), func(s target.Symbol) bool { return f.textAt(s.Addr) == nil })
	if len(defs) > 0 && defs[0].Kind == target.FuncSymbol {
		if first := f.FuncAt(defs[0].Addr); len(defs) > 1 && !f.isGlobal(name) {
			return hook{}, fmt.Errorf("%d static functions are named %s; give the one to call a name of its own", len(defs), name)
		} else if first != nil && first.Start == defs[0].Addr {
			return hook{addr: first.Start, local: uint64(first.Local)}, nil
		}
		return hook{addr: defs[0].Addr}, nil
	}
	if f.kind == Module {
		if i := f.importIndex(name); i != 0 && f.info.TOCBias != 0 {
			return hook{}, fmt.Errorf("a site cannot be sure of the TOC that the stub for %s needs; call it from a function of the module", name)
		} else if i != 0 {
			return hook{addr: f.standIn(i), imported: true}, nil
		}
	}
	slots := map[uint64]bool{}
	for x := range f.fixups(everywhere) {
		if x.name == name && x.kind == arch.RelocSlot {
			slots[x.place] = true
		}
	}
	if stub := f.findStub(slots); stub != 0 {
		return hook{addr: stub, imported: true}, nil
	}
	for range f.named(name) {
		return hook{}, fmt.Errorf("%s is not a function that it defines, and has no PLT entry; call it somewhere, without -fno-plt", name)
	}
	hint := names.Suggest(name, names.OfFuncs(f))
	return hook{}, fmt.Errorf("neither defines nor imports %s%s", name, cmp.Or(hint, "; link that function in"))
}

// findStub returns a stub that jumps through one of the slots, or zero.
func (f *File) findStub(slots map[uint64]bool) uint64 {
	for _, s := range f.loaded {
		if !s.Executable() || len(slots) == 0 {
			continue
		}
		for addr := s.Addr; addr < s.Range().End; addr += uint64(max(f.info.Align, 4)) {
			if fn := f.FuncAt(addr); fn != nil && fn.End > addr+64 && f.info.TOCBias == 0 {
				addr = fn.End&^3 - 4
			} else if lead, ok := f.backend.Follow(s.code(), addr, f.TOC()); ok && lead.Slot && slots[lead.Addr] {
				return addr
			}
		}
	}
	return 0
}

// reachedFrom returns the starts of the functions that a hook surely may run.
func (f *File) reachedFrom(h hook) map[uint64]bool {
	reached := map[uint64]bool{}
	decoder, _ := f.backend.(arch.Prober)
	profiler := f.profilerTest()
	for queue := []uint64{h.addr}; len(queue) > 0; queue = queue[1:] {
		fn := f.FuncAt(queue[0])
		if fn == nil || reached[fn.Start] {
			continue
		}
		reached[fn.Start] = true
		code := f.textAt(fn.Start).code()
		for addr := fn.Start; decoder != nil && addr < fn.End; {
			in, ok := decoder.Decode(code.From(addr), addr)
			if !ok {
				break
			}
			if addr = in.End(); in.Target != 0 && !fn.Contains(in.Target) && (profiler == nil || !profiler(in.Target)) {
				queue = append(queue, f.behindStub(in.Target))
			}
		}
	}
	return reached
}

// behindStub returns the file's own function to which a PLT entry leads, or addr.
func (f *File) behindStub(addr uint64) uint64 {
	if s := f.textAt(addr); s != nil && f.kind == Program {
		if lead, ok := f.backend.Follow(s.code(), addr, f.TOC()); ok && lead.Slot {
			for x := range f.fixups(arch.Range{Start: lead.Addr, End: lead.Addr + 1}) {
				return f.codeAddr(x.value)
			}
		}
	}
	return addr
}
