package ppc64

import (
	"errors"
	"fmt"

	"github.com/ktext/ktext/arch"
)

// The forms of site. In each, the site's address is that of the call.
var (
	// pg is -pg's "bl _mcount" after the prologue, with no restore of the TOC.
	pg = &arch.Form{Name: "pg", Size: 4, Late: true}

	// pgRestore is that call followed by "ld r2". It is turned off by a branch
	// over the load: no stub has saved r2 then, yet a thread that is inside the
	// call still needs the load. For the same reason it never calls directly.
	pgRestore = &arch.Form{Name: "pg-toc", Size: 8, Late: true, RestoresTOC: true}

	// pgModule is pgRestore in a Linux module. The load is no part of the site,
	// because the file has a nop there, which the loader replaces.
	pgModule = &arch.Form{Name: "pg-module", Size: 4, Late: true, RestoresTOC: true}

	// mprofile is -mprofile-kernel's "mflr r0; bl _mcount" at the local entry.
	// What it calls returns through CTR, with LR restored from r0.
	mprofile = &arch.Form{Name: "mprofile", Before: 4, Size: 8}

	// mprofileStore is mprofile with the "std r0,16(r1)" of GCC 5 in between.
	mprofileStore = &arch.Form{Name: "mprofile-std", Before: 8, Size: 12}

	// patchable is two nops, which become the instructions of mprofile.
	patchable = &arch.Form{Name: "patchable", Before: 4, Size: 8}

	// outOfLine is one nop, which becomes a branch to a stub that makes the call.
	outOfLine = &arch.Form{Name: "out-of-line", Size: 4, OwnStub: true}
)

var errForm = errors.New("not a ppc64 site")

func known(f *arch.Form) bool {
	switch f {
	case pg, pgRestore, pgModule, mprofile, mprofileStore, patchable, outOfLine:
		return true
	}
	return false
}

// maxPrologue bounds the search for -pg's call. A prologue may save every
// general, floating-point and vector register, and then move the arguments.
const maxPrologue = 256 * 4

// Recognize implements [arch.Backend]. Nops are a site only if a table says
// so, since linkers leave many others.
func (b *Backend) Recognize(text arch.Code, q arch.Query) (arch.Site, arch.State, bool) {
	if (q.Entry|q.Func.Start)&3 != 0 {
		return arch.Site{}, arch.State{}, false
	}
	var s arch.Site
	if q.Entry != 0 {
		s.Addr, s.Form = b.listed(text, q)
	} else {
		s.Addr, s.Form = b.search(text, q)
	}
	if s.Form == nil || text.At(s.Window().Start, s.Form.Size) == nil {
		return arch.Site{}, arch.State{}, false
	}
	if s.Func = q.Func.Start; q.Func.Len() == 0 && s.Func == 0 && !s.Form.Late {
		if s.Func = s.Window().Start; b.setsTOC(text, s.Func-8) {
			s.Func -= 8
		}
	}

	w := b.at(text, s.Addr)
	switch to := destination(w, s.Addr); {
	case s.Form == patchable && b.at(text, s.Addr-4) == nop:
		return s, arch.State{Kind: arch.Compiled}, true
	case w == off(s.Form):
		return s, arch.State{Kind: arch.Off}, true
	case s.Form != patchable && s.Form != outOfLine && q.IsProfiler != nil && q.IsProfiler(to):
		s.Profiler = to
		return s, arch.State{Kind: arch.Compiled}, true
	default:
		return s, arch.State{Kind: arch.Calling, Target: to}, true
	}
}

// listed finds the site of a table entry, which is a call or a first nop.
func (b *Backend) listed(text arch.Code, q arch.Query) (uint64, *arch.Form) {
	addr := q.Entry
	for ; addr < q.Func.Start; addr += 4 { // nops before a function never run
		if b.at(text, addr) != nop {
			return 0, nil
		}
	}
	w, next := b.at(text, addr), b.at(text, addr+4)
	call := isBranch(w, opBL)
	if form := b.profileForm(text, addr, q.Func.Start); form != nil && (call || w == nop) {
		return addr, form
	}
	if call || !b.atEntry(text, addr, q.Func) {
		if form := b.lateForm(next, q.Module); call || w == off(form) {
			return addr, form
		}
		return 0, nil
	}
	switch {
	case b.beforeGlobalEntry(text, addr):
		return 0, nil
	case w == nop && next == nop, w == mflrR0 && (next == nop || isBranch(next, opBL)):
		return addr + 4, patchable
	case w == nop, isBranch(w, opB):
		return addr, outOfLine
	}
	return 0, nil
}

// search looks for a call to a profiler at the start of a function.
func (b *Backend) search(text arch.Code, q arch.Query) (uint64, *arch.Form) {
	for n := uint64(0); n < min(q.Func.Len(), maxPrologue); n += 4 {
		addr := q.Func.Start + n
		w := b.at(text, addr)
		if w == 0 || w == blr {
			break
		}
		if !isBranch(w, opBL) {
			continue
		}
		form := b.profileForm(text, addr, q.Func.Start)
		if q.IsProfiler == nil {
			if form != nil && b.atEntry(text, addr-uint64(form.Before), q.Func) {
				return addr, form
			}
			break
		}
		// Other calls may come first: -Os saves registers with one.
		if q.IsProfiler(destination(w, addr)) {
			if form == nil {
				form = b.lateForm(b.at(text, addr+4), q.Module)
			}
			return addr, form
		}
	}
	return 0, nil
}

// profileForm returns the form of -mprofile-kernel that leads up to addr from
// no earlier than start, if any.
func (b *Backend) profileForm(text arch.Code, addr, start uint64) *arch.Form {
	switch before := b.at(text, addr-4); {
	case before == mflrR0 && addr-start >= 4:
		return mprofile
	case before == saveR0 && b.at(text, addr-8) == mflrR0 && addr-start >= 8:
		return mprofileStore
	}
	return nil
}

// lateForm returns the form of a -pg site, given the instruction after it.
func (b *Backend) lateForm(next uint32, module bool) *arch.Form {
	switch {
	case module && (next == nop || next == b.restoreTOC()):
		return pgModule
	case next == b.restoreTOC():
		return pgRestore
	}
	return pg
}

// atEntry reports whether addr comes before its function's prologue.
func (b *Backend) atEntry(text arch.Code, addr uint64, fn arch.Range) bool {
	if fn != (arch.Range{}) {
		return addr == fn.Start || addr == fn.Start+8 && b.setsTOC(text, fn.Start)
	}
	// With no symbol, go back until a frame is opened or the code ends.
	for n := uint64(4); n <= maxPrologue; n += 4 {
		switch w := b.at(text, addr-n); {
		case w&^maskBD == push(0), w&^(31<<11) == xForm(181, r1, r1, 0): // stdu, stdux
			return false
		case w == 0, w == blr, w == bctr, w == trap, primary(w) == primary(opB), b.setsTOC(text, addr-n):
			return true
		}
	}
	return true
}

// beforeGlobalEntry reports whether the nops at addr precede the set-up of the
// TOC, where GCC 12 and older put them. Local calls would miss such a site.
func (b *Backend) beforeGlobalEntry(text arch.Code, addr uint64) bool {
	for n := 0; n < 64 && b.at(text, addr) == nop; n += 4 {
		addr += 4
	}
	return b.setsTOC(text, addr)
}

// off returns what stands in place of the call when a site is off.
func off(f *arch.Form) uint32 {
	if f == pgRestore || f == pgModule {
		return opB | 8
	}
	return nop
}

// Encode implements [arch.Backend].
func (b *Backend) Encode(dst []byte, s arch.Site, st arch.State) error {
	f := s.Form
	if !known(f) || len(dst) != f.Size {
		return errForm
	}
	if s.Addr&3 != 0 {
		return fmt.Errorf("site at %#x: %w", s.Addr, arch.ErrAlign)
	}
	w, err := off(f), error(nil)
	switch {
	case st.Kind == arch.Calling && f == outOfLine:
		w, err = branch(opB, s.Addr, st.Target)
	case st.Kind == arch.Calling:
		w, err = branch(opBL, s.Addr, st.Target)
	case st.Kind == arch.Compiled && s.Profiler != 0 && f != patchable && f != outOfLine:
		w, err = branch(opBL, s.Addr, s.Profiler)
	}
	if err != nil {
		return err
	}
	b.put(dst[f.Before:], w)
	switch {
	case f == pgRestore:
		b.put(dst[4:], b.restoreTOC())
	case f == patchable && st.Kind == arch.Compiled:
		b.put(dst, nop)
	case f == mprofileStore:
		b.put(dst[4:], saveR0)
		fallthrough
	case f.Before != 0:
		b.put(dst, mflrR0)
	}
	return nil
}

// Steps implements [arch.Backend]. A thread is only promised to see the old or
// the new instruction if both are unconditional branches or nops (Book II,
// "Concurrent Modification and Execution of Instructions"). So patchable gets
// its mflr while stopped, which also means that no thread can be past the old
// nop when the call appears.
func (b *Backend) Steps(dst []arch.Step, addr uint64, from, to []byte, live arch.Live) ([]arch.Step, error) {
	if len(from) != len(to) || (addr|uint64(len(to)))&3 != 0 {
		return dst, arch.ErrAlign
	}
	n := len(dst)
	for i := 0; i < len(to); i += 4 {
		was, now := b.word(from[i:]), b.word(to[i:])
		if was == now {
			continue
		}
		if len(dst) > n || live.AtomicStore < 4 || !patchClass(was) || !patchClass(now) {
			return dst[:n], arch.ErrNeedsStop
		}
		step := arch.Step{Addr: addr + uint64(i), Len: 4}
		b.put(step.Bytes[:], now)
		dst = append(dst, step)
	}
	return dst, nil
}

func patchClass(w uint32) bool { return w == nop || primary(w) == primary(opB) }
