package patch

import (
	"bytes"
	"errors"
	"fmt"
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
	sweep     sweep
	edits     []edit
	data      []byte
	indirects []indirect // in order of off
	end       uint64     // of the last edit
	unordered bool       // some edit starts before the end of the one before

	runs  []run
	buf   []byte
	steps []arch.Step

	commit commit
}

var workPool = sync.Pool{New: func() any { return new(work) }}

// same is bytes.Equal for slices of one length, without its call for a site's few bytes.
func same(a, b []byte) bool {
	if n := len(a); n >= 4 && n <= 8 {
		return [4]byte(a) == [4]byte(b) && [4]byte(a[n-4:]) == [4]byte(b[n-4:])
	}
	return bytes.Equal(a, b)
}

func (w *work) before(e edit) []byte { return w.data[e.off : e.off+e.n : e.off+e.n] }
func (w *work) after(e edit) []byte  { return w.data[e.off+e.n : e.off+2*e.n : e.off+2*e.n] }

// reserve makes space for the bytes of an edit that a commit adds.
func (w *work) reserve(addr uint64, n int) edit {
	off := len(w.data)
	w.data = slices.Grow(w.data, 2*n)[:off+2*n]
	return edit{addr, uint32(off), uint32(n)}
}

// Batch returns an empty batch.
func (p *Patcher) Batch() *Batch { return &Batch{p: p} }

// Len returns the number of changes.
func (b *Batch) Len() int {
	if b.w == nil {
		return 0
	}
	return len(b.w.edits) + len(b.w.sweep.sites)
}

// Reset empties the batch.
func (b *Batch) Reset() {
	if w := b.w; w != nil {
		clear(w.indirects)
		w.sweep.form, w.sweep.sites = nil, w.sweep.sites[:0]
		w.edits, w.data, w.indirects, w.end, w.unordered = w.edits[:0], w.data[:0], w.indirects[:0], 0, false
		workPool.Put(w)
	}
	b.w, b.err = nil, nil
}

// InitNop adds a [Patcher.InitNop].
func (b *Batch) InitNop(mod *Module, s arch.Site) {
	b.set(mod, s, arch.State{Kind: arch.Compiled}, arch.State{Kind: arch.Off})
}

// MakeNop adds a [Patcher.MakeNop].
func (b *Batch) MakeNop(mod *Module, s arch.Site, addr uint64) {
	b.set(mod, s, arch.State{Kind: arch.Calling, Target: addr}, arch.State{Kind: arch.Off})
}

// MakeCall adds a [Patcher.MakeCall].
func (b *Batch) MakeCall(s arch.Site, addr uint64) {
	b.set(nil, s, arch.State{Kind: arch.Off}, arch.State{Kind: arch.Calling, Target: addr})
}

// ModifyCall adds a [Patcher.ModifyCall].
func (b *Batch) ModifyCall(s arch.Site, from, to uint64) {
	b.set(nil, s, arch.State{Kind: arch.Calling, Target: from}, arch.State{Kind: arch.Calling, Target: to})
}

// Set adds a change of a site from any state to any other. The targets are the
// functions that are called in the end: the patcher sees to stubs. A site as
// compiled counts as calling its [arch.Site.Profiler].
func (b *Batch) Set(s arch.Site, from, to arch.State) { b.set(nil, s, from, to) }

// Replace adds a change of any bytes. It copies from and to, which must be
// equally long. If they are equal, they are only verified.
func (b *Batch) Replace(addr uint64, from, to []byte) {
	if len(from) != len(to) {
		b.refuse(fmt.Errorf("cannot replace %d bytes at %#x with %d", len(from), addr, len(to)))
	} else if len(from) > 0 {
		b.endSweep()
		if data := b.add(addr, len(from)); data != nil {
			copy(data[copy(data, from):], to)
		}
	}
}

func valid(s arch.Site) bool {
	return s.Form != nil && s.Form.Size > 0 && s.Form.Size <= arch.MaxWindow
}

func (b *Batch) set(mod *Module, s arch.Site, from, to arch.State) {
	// A sweep keeps nothing of a site but its address.
	bare := mod == nil && (from.Kind != arch.Calling || from.Target != s.Profiler)
	if bare && b.w != nil && s.Form != nil && b.w.sweep.takes(s.Form, s.Addr, from, to) {
		b.w.sweep.add(s.Addr)
	} else if !valid(s) {
		b.refuse(fmt.Errorf("the site at %#x has no valid form: get it from CallAdjust or a backend", s.Addr))
	} else if !bare || b.w != nil || !b.startSweep(s, from, to) {
		b.endSweep()
		b.addSite(mod, s, from, to)
	}
}

func (b *Batch) addSite(mod *Module, s arch.Site, from, to arch.State) {
	p, n := b.p, s.Form.Size
	data := b.add(s.Addr-uint64(s.Form.Before), n)
	if data == nil {
		return
	}
	if (from.Kind != arch.Calling || from.Target != s.Profiler) &&
		(!s.Form.OwnStub && !p.hasTOC || p.isPlain(mod, s, from) && p.isPlain(mod, s, to)) &&
		p.backend.Encode(data[:n:n], s, from) == nil && p.backend.Encode(data[n:], s, to) == nil {
		return
	}
	// Commit looks at the text, and finds a stub or else the error.
	w := b.w
	w.indirects = append(w.indirects, indirect{w.edits[len(w.edits)-1], s, mod, from, to})
}

// isPlain reports whether the bytes of st follow from st alone.
func (p *Patcher) isPlain(mod *Module, s arch.Site, st arch.State) bool {
	return st.Kind != arch.Calling || p.localEntry == nil && !p.needsStub(mod, s, st.Target)
}

// needsStub reports whether a call must go through a stub however near it is.
func (p *Patcher) needsStub(mod *Module, s arch.Site, target uint64) bool {
	if s.Form.OwnStub || s.Form.RestoresTOC {
		return true
	}
	l := *p.modules.Load()
	if !p.hasTOC || len(l) == 0 {
		return false
	}
	if mod == nil {
		mod = l.find(s.Addr)
	}
	if mod != nil && mod.Range.Contains(target) {
		return false
	}
	toc := l.toc(target)
	return toc != 0 && (mod == nil || mod.TOC != toc)
}

func siteError(s arch.Site, err error) error {
	return fmt.Errorf("%s site at %#x: %w", s.Form.Name, s.Addr, err)
}

// maxData leaves most of what an edit's offset can count to growth and to stubs.
const maxData = 512 << 20

// add appends an edit, and returns the space for its old and new bytes, or nil.
func (b *Batch) add(addr uint64, n int) []byte {
	w := b.w
	if w == nil || len(w.edits) == cap(w.edits) || n > (cap(w.data)-len(w.data))/2 || addr+uint64(n) < addr {
		if w = b.grow(addr, n); w == nil {
			return nil
		}
	}
	i, off := len(w.edits), len(w.data)
	w.edits, w.data = w.edits[:i+1], w.data[:off+2*n]
	w.edits[i] = edit{addr, uint32(off), uint32(n)}
	if addr < w.end {
		w.unordered = true
	}
	w.end = addr + uint64(n)
	return w.data[off:]
}

// grow makes room for an edit, or refuses it.
func (b *Batch) grow(addr uint64, n int) *work {
	if b.w == nil {
		b.w = workPool.Get().(*work)
	}
	switch w := b.w; {
	case addr+uint64(n) < addr:
		b.refuse(b.p.fail(ErrRead, addr, nil, nil, errors.New("the change runs past the last address")))
	case n > (maxData-len(w.data))/2:
		b.refuse(errors.New("a batch changes at most 256 MiB: split it"))
	default:
		// Doubling is quicker than append's gentler growth.
		w.edits = slices.Grow(w.edits, len(w.edits)+1)
		w.data = slices.Grow(w.data, len(w.data)+2*n)
		return w
	}
	return nil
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
	b.p.mu.Lock()
	defer b.p.mu.Unlock()
	done, err := b.commitSweep()
	if !done {
		err = b.prepare((*commit).write)
	}
	if err == nil {
		b.Reset()
	}
	return err
}

// DryRun does all that Commit does but write, and returns what it would change.
func (b *Batch) DryRun() (Plan, error) {
	b.p.mu.Lock()
	defer b.p.mu.Unlock()
	plan := Plan{backend: b.p.backend}
	err := b.prepare(func(c *commit) error {
		plan.Changes = c.changes()
		return nil
	})
	return plan, err
}

// prepare calls then if the batch can be made. The caller holds the patcher's lock.
func (b *Batch) prepare(then func(*commit) error) error {
	p := b.p
	b.endSweep()
	switch {
	case p.damaged != nil:
		return fmt.Errorf("%w since a roll-back failed: call Reread before any other change", ErrDamaged)
	case b.err != nil || b.w == nil:
		return b.err
	}
	w, size := b.w, len(b.w.data)
	defer func() { w.data, w.commit = w.data[:size], commit{} }()
	c := &w.commit
	c.p, c.work = p, w
	if err := c.prepare(); err != nil {
		return err
	}
	return then(c)
}
