package patch

import (
	"encoding/binary"
	"math"
	"slices"
	"unsafe"

	"github.com/ktext/ktext/arch"
)

// sweep is a batch for a Segment that makes one change to many like sites, in
// order of address, as turning a tracer on or off does. It is only a short cut:
// at anything unusual it becomes ordinary edits, which find the stub or the error.
type sweep struct {
	form     *arch.Form // nil if the batch is no sweep
	from, to arch.State
	call     func(site, target uint64) (uint64, bool)
	// The sites are kept as offsets from the first, since touching fresh memory
	// is much of what a first sweep costs.
	first uint64
	sites []uint32
}

// minSweep is how many sites make it worth asking the backend for a sweep's steps.
const minSweep = 64

// takes reports whether a change of a site is the next of the sweep's kind.
func (w *sweep) takes(form *arch.Form, addr uint64, from, to arch.State) bool {
	return form == w.form && from == w.from && to == w.to && addr-w.first <= math.MaxUint32
}

func (w *sweep) add(addr uint64) {
	if len(w.sites) == cap(w.sites) {
		w.grow()
	}
	w.sites = append(w.sites, uint32(addr-w.first))
}

//go:noinline
func (w *sweep) grow() { w.sites = slices.Grow(w.sites, 3*len(w.sites)) }

// startSweep begins an empty batch as a sweep, if it can be one.
func (b *Batch) startSweep(s arch.Site, from, to arch.State) bool {
	p := b.p
	sweeper, ok := p.backend.(arch.Sweeper)
	// A sweep flushes no cache, and the hosts that need none are little-endian.
	if _, segment := p.text.(*Segment); !ok || !segment || !coherent || p.hasTOC || s.Form.OwnStub || s.Form.Size > 8 ||
		from.Kind == arch.Compiled || to.Kind == arch.Compiled {
		return false
	}
	call := sweeper.CallWord(s.Form)
	if call == nil {
		return false
	}
	b.w = workPool.Get().(*work)
	w := &b.w.sweep
	w.form, w.from, w.to, w.call, w.first, w.sites = s.Form, from, to, call, s.Addr, append(w.sites, 0)
	return true
}

// commitSweep reports whether it has dealt with the batch.
func (b *Batch) commitSweep() (bool, error) {
	p := b.p
	if b.w == nil || len(b.w.sweep.sites) < minSweep || b.err != nil || p.damaged != nil {
		return false, nil
	}
	first := b.w.sweep.first
	done, err := b.w.sweep.run(p.text.(*Segment), p.backend)
	if err != nil {
		// Without Sync, going back is no safer than going on.
		b.endSweep()
		c := &commit{p: p, work: b.w, sites: b.w.edits}
		err = c.report(&mishap{addr: first, err: err, undo: err})
	}
	return done, err
}

// endSweep turns the sweep, if there is one, into edits.
func (b *Batch) endSweep() {
	if b.w != nil && b.w.sweep.form != nil {
		b.expand(&b.w.sweep)
	}
}

func (b *Batch) expand(w *sweep) {
	form, sites := w.form, w.sites
	w.form, w.sites = nil, sites[:0]
	for _, off := range sites {
		b.addSite(nil, arch.Site{Addr: w.first + uint64(off), Form: form}, w.from, w.to)
	}
}

// stroke is what one phase does to a window: within mask, it stores the bits of
// the new window that keep has, and those of guard.
type stroke struct{ mask, keep, guard uint64 }

// shape is how the windows at one address modulo 8 are changed.
type shape struct {
	known, usable bool
	written       uint64
	strokes       [arch.Phases]stroke
}

func byteMask(off, n int) uint64 { return (1<<(8*n) - 1) << (8 * off) }

// shapeAt asks the backend for the steps of a change in which every byte of the
// displacement differs.
func (w *sweep) shapeAt(b arch.Backend, site uint64, offer arch.Live, running bool) shape {
	sh, s := shape{known: true}, arch.Site{Addr: site, Form: w.form}
	if !running {
		sh.usable, sh.written = true, byteMask(0, w.form.Size)
		sh.strokes[0] = stroke{mask: sh.written, keep: sh.written}
		return sh
	}
	from, to := w.from, w.to
	if from.Kind == arch.Calling {
		if from.Target = site - 0x1a_2b38; to.Kind == arch.Calling {
			from.Target = site + 0x1a_2b38
		}
	}
	if to.Kind == arch.Calling {
		to.Target = site - 0x65_4320
	}
	start, old, changed := s.Window().Start, make([]byte, w.form.Size), make([]byte, w.form.Size)
	if b.Encode(old, s, from) != nil || b.Encode(changed, s, to) != nil {
		return sh
	}
	steps, err := b.Steps(nil, start, old, changed, offer)
	if err != nil {
		return sh
	}
	for phase := arch.Phases - 1; phase >= 0; phase-- {
		st := &sh.strokes[phase]
		for _, step := range steps {
			if off := int(step.Addr - start); int(step.Phase) == phase && off >= 0 && off+int(step.Len) <= len(old) {
				// A byte's last write is its new value, and any earlier is a guard.
				mask := byteMask(off, int(step.Len))
				st.mask |= mask
				st.keep |= mask &^ sh.written
				st.guard |= binary.LittleEndian.Uint64(step.Bytes[:]) << (8 * off) & mask & sh.written
			}
		}
		sh.written |= st.mask
	}
	sh.usable = true
	return sh
}

// run verifies the sites and changes them. If it reports false it has written
// nothing. It fails only if a Sync does.
func (w *sweep) run(seg *Segment, b arch.Backend) (bool, error) {
	seg.mu.Lock()
	defer seg.mu.Unlock()
	var shapes [8]shape
	var off [8]byte
	if len(seg.mem) == 0 || b.Encode(off[:w.form.Size], arch.Site{Addr: w.first, Form: w.form}, arch.State{Kind: arch.Off}) != nil {
		return false, nil
	}
	nop := binary.LittleEndian.Uint64(off[:])
	if !w.verify(seg, b, nop, &shapes) {
		return false, nil
	}
	base := seg.span.Start + uint64(w.form.Before)
	blocks := unsafe.Slice((*uint64)(unsafe.Pointer(&seg.mem[0])), len(seg.mem)/8)
	for phase := range arch.Phases {
		var strokes [8]stroke
		for i := range shapes {
			strokes[i] = shapes[i].strokes[phase]
		}
		if strokes == [8]stroke{} {
			continue
		}
		for _, fromFirst := range w.sites {
			site, word := w.first+uint64(fromFirst), nop
			if w.to.Kind == arch.Calling {
				word, _ = w.call(site, w.to.Target) // which verify has seen to work
			}
			off := site - base
			st, block, shift := &strokes[off%8], off/8, off%8*8
			value := word&st.keep | st.guard
			if mask := st.mask << shift; mask != 0 {
				blocks[block] = blocks[block]&^mask | value<<shift
			}
			if mask := st.mask >> 8 >> (56 - shift); mask != 0 {
				blocks[block+1] = blocks[block+1]&^mask | value>>8>>(56-shift)
			}
		}
		if err := seg.Sync(); err != nil {
			return true, err
		}
	}
	return true, nil
}

// verify compares each window with what it must be, and fills shapes.
func (w *sweep) verify(seg *Segment, b arch.Backend, nop uint64, shapes *[8]shape) bool {
	offer, running := seg.Live()
	var (
		mem, mask   = seg.mem, byteMask(0, w.form.Size)
		base, size  = seg.span.Start + uint64(w.form.Before), uint64(w.form.Size)
		next        uint64
		first, call = w.first, w.call
		from, to    = w.from, w.to
	)
	for _, fromFirst := range w.sites {
		site := first + uint64(fromFirst)
		old, changed, ok := nop, nop, true
		if from.Kind == arch.Calling {
			old, ok = call(site, from.Target)
		}
		if ok && to.Kind == arch.Calling {
			changed, ok = call(site, to.Target)
		}
		at := site - base
		if !ok || at < next || at > uint64(len(mem)-8) || binary.LittleEndian.Uint64(mem[at:])&mask != old {
			return false
		}
		sh := &shapes[at%8]
		if !sh.known {
			*sh = w.shapeAt(b, site, offer, running)
		}
		if !sh.usable || (old^changed)&^sh.written != 0 {
			return false
		}
		next = at + size
	}
	return true
}
