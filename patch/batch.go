package patch

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"

	"github.com/ktext/ktext/arch"
)

// Batch is a list of changes that are made together or not at all. Nothing is
// read or written, and no error is reported, before [Batch.Commit].
//
// Changes may come in any order, though order of address is quickest. Several
// of the same bytes follow one another, and only their result is written; any
// other overlap is an error. A batch is for one goroutine at a time.
type Batch struct {
	p   *Patcher
	w   *work // nil while the batch is empty
	err error // the first change that made no sense
}

// edit is one change. Its old bytes, then its new ones, are at off in work.data.
type edit struct {
	addr   uint64
	off, n uint32
}

func (e edit) end() uint64 { return e.addr + uint64(e.n) }

// indirect is a change of a site whose bytes depend on what the text holds.
type indirect struct {
	edit
	site     arch.Site
	mod      *Module
	from, to arch.State
}

// work is a batch's memory, which is recycled so that a site costs no allocation.
type work struct {
	edits     []edit
	data      []byte
	indirects []indirect // in order of off
	end       uint64     // of the last edit
	unordered bool       // some edit starts before the end of the one before

	runs  []run
	buf   []byte
	steps []arch.Step
}

var workPool = sync.Pool{New: func() any { return new(work) }}

func (w *work) before(e edit) []byte { return w.data[e.off : e.off+e.n : e.off+e.n] }
func (w *work) after(e edit) []byte  { return w.data[e.off+e.n : e.off+2*e.n : e.off+2*e.n] }

// reserve makes space for the bytes of an edit.
func (w *work) reserve(addr uint64, n int) edit {
	off := len(w.data)
	if cap(w.data)-off < 2*n {
		w.data = slices.Grow(w.data, off+2*n)
	}
	w.data = w.data[:off+2*n]
	return edit{addr, uint32(off), uint32(n)}
}

// Batch returns an empty batch.
func (p *Patcher) Batch() *Batch { return &Batch{p: p} }

// Len returns the number of changes.
func (b *Batch) Len() int {
	if b.w == nil {
		return 0
	}
	return len(b.w.edits)
}

// Reset empties the batch.
func (b *Batch) Reset() {
	if w := b.w; w != nil {
		clear(w.indirects)
		w.edits, w.data, w.indirects, w.end, w.unordered = w.edits[:0], w.data[:0], w.indirects[:0], 0, false
		workPool.Put(w)
	}
	b.w, b.err = nil, nil
}

// InitNop adds a [Patcher.InitNop].
func (b *Batch) InitNop(mod *Module, s arch.Site) {
	b.set(mod, &s, &arch.State{Kind: arch.Compiled}, &arch.State{Kind: arch.Off})
}

// MakeNop adds a [Patcher.MakeNop].
func (b *Batch) MakeNop(mod *Module, s arch.Site, addr uint64) {
	b.set(mod, &s, &arch.State{Kind: arch.Calling, Target: addr}, &arch.State{Kind: arch.Off})
}

// MakeCall adds a [Patcher.MakeCall].
func (b *Batch) MakeCall(s arch.Site, addr uint64) {
	b.set(nil, &s, &arch.State{Kind: arch.Off}, &arch.State{Kind: arch.Calling, Target: addr})
}

// ModifyCall adds a [Patcher.ModifyCall].
func (b *Batch) ModifyCall(s arch.Site, from, to uint64) {
	b.set(nil, &s, &arch.State{Kind: arch.Calling, Target: from}, &arch.State{Kind: arch.Calling, Target: to})
}

// Set adds a change of a site from any state to any other. The targets are the
// functions that are called in the end: the patcher sees to stubs. A site as
// compiled counts as calling its [arch.Site.Profiler].
func (b *Batch) Set(s arch.Site, from, to arch.State) { b.set(nil, &s, &from, &to) }

// Replace adds a change of any bytes. It copies from and to, which must be
// equally long. If they are equal, they are only verified.
func (b *Batch) Replace(addr uint64, from, to []byte) {
	if len(from) != len(to) {
		b.refuse(fmt.Errorf("cannot replace %d bytes at %#x with %d", len(from), addr, len(to)))
	} else if len(from) > 0 {
		if e, ok := b.add(addr, len(from)); ok {
			copy(b.w.before(e), from)
			copy(b.w.after(e), to)
		}
	}
}

func valid(s arch.Site) bool {
	return s.Form != nil && s.Form.Size > 0 && s.Form.Size <= arch.MaxWindow
}

func (b *Batch) set(mod *Module, s *arch.Site, from, to *arch.State) {
	if !valid(*s) {
		b.refuse(fmt.Errorf("the site at %#x has no valid form: get it from CallAdjust or a backend", s.Addr))
		return
	}
	e, ok := b.add(s.Addr-uint64(s.Form.Before), s.Form.Size)
	if !ok {
		return
	}
	p, w := b.p, b.w
	plain := from.Kind != arch.Calling || from.Target != s.Profiler
	if plain && (s.Form.OwnStub || p.hasTOC) {
		plain = !p.needsStub(mod, s, from) && !p.needsStub(mod, s, to)
	}
	if plain {
		err := p.backend.Encode(w.before(e), *s, *from)
		if err == nil {
			err = p.backend.Encode(w.after(e), *s, *to)
		}
		if err == nil {
			return
		}
		if !errors.Is(err, arch.ErrReach) {
			b.refuse(siteError(s, err))
			return
		}
	}
	w.indirects = append(w.indirects, indirect{e, *s, mod, *from, *to})
}

// needsStub reports whether a call must go through a stub however near it is.
func (p *Patcher) needsStub(mod *Module, s *arch.Site, st *arch.State) bool {
	if st.Kind != arch.Calling {
		return false
	}
	if s.Form.OwnStub {
		return true
	}
	l := *p.modules.Load()
	if len(l) == 0 {
		return false
	}
	if mod == nil {
		mod = l.find(s.Addr)
	}
	if mod != nil && mod.Range.Contains(st.Target) {
		return false
	}
	toc := l.toc(st.Target)
	return p.hasTOC && toc != 0 && (mod == nil || mod.TOC != toc)
}

func siteError(s *arch.Site, err error) error {
	return fmt.Errorf("%s site at %#x: %w", s.Form.Name, s.Addr, err)
}

// maxData leaves the upper half of what an edit's offset can count to stubs.
const maxData = math.MaxInt32

func (b *Batch) add(addr uint64, n int) (edit, bool) {
	if b.w == nil {
		b.w = workPool.Get().(*work)
	}
	w := b.w
	if addr+uint64(n) < addr || n > (maxData-len(w.data))/2 {
		b.refuseSize(addr, n)
		return edit{}, false
	}
	e := w.reserve(addr, n)
	if addr < w.end {
		w.unordered = true
	}
	w.end = e.end()
	if len(w.edits) == cap(w.edits) {
		w.edits = slices.Grow(w.edits, len(w.edits)+1)
	}
	w.edits = append(w.edits, e)
	return e, true
}

func (b *Batch) refuseSize(addr uint64, n int) {
	if addr+uint64(n) < addr {
		b.refuse(b.p.fail(ErrRead, addr, nil, nil, errors.New("the change runs past the last address")))
	} else {
		b.refuse(errors.New("a batch changes at most 1 GiB: split it"))
	}
}

func (b *Batch) refuse(err error) {
	if b.err == nil {
		b.err = err
	}
}

// Commit verifies every change, and then makes them all. On success it empties
// the batch. On failure the batch is kept, and may be committed again: after
// [arch.ErrNeedsStop], say, once the threads have been stopped.
func (b *Batch) Commit() error {
	err := b.prepare((*commit).write)
	if err == nil {
		b.Reset()
	}
	return err
}

// DryRun does all that Commit does but write, and returns what it would change.
func (b *Batch) DryRun() (Plan, error) {
	plan := Plan{backend: b.p.backend}
	err := b.prepare(func(c *commit) error {
		plan.Changes = c.changes()
		return nil
	})
	return plan, err
}

// prepare calls then, with the patcher locked, if the batch can be made.
func (b *Batch) prepare(then func(*commit) error) error {
	p := b.p
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.damaged != nil:
		return fmt.Errorf("%w since a roll-back failed: call Reread before any other change", ErrDamaged)
	case b.err != nil || b.w == nil:
		return b.err
	}
	w, size := b.w, len(b.w.data)
	defer func() { w.data = w.data[:size] }()
	c := &commit{p: p, work: w}
	if err := c.prepare(); err != nil {
		return err
	}
	return then(c)
}
