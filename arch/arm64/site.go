package arm64

import (
	"errors"
	"fmt"

	"github.com/ktext/ktext/arch"
)

var (
	patchable       = &arch.Form{Name: "patchable", Before: 4, Size: 8}
	patchableOps    = &arch.Form{Name: "patchable-ops", Before: 12, Size: 16}
	patchableOpsBTI = &arch.Form{Name: "patchable-ops-bti", Before: 16, Size: 20}
	mcount          = &arch.Form{Name: "mcount", Size: 4, Late: true}
)

const (
	twoNops = nop<<32 | nop
	// maxPrologue is how many bytes of a function may precede its call of mcount.
	maxPrologue = 1024
)

var errForm = errors.New("the site's form is not one of arm64's")

// Recognize implements [arch.Backend].
func (Backend) Recognize(text arch.Code, q arch.Query) (arch.Site, arch.State, bool) {
	var s arch.Site
	switch {
	case (q.Entry|q.Func.Start)%4 != 0:
	case q.Entry != 0:
		s = siteOfEntry(text, q)
	default:
		s = siteOfFunc(text, q)
	}
	if s.Form == nil {
		return arch.Site{}, arch.State{}, false
	}
	window := text.At(s.Window().Start, s.Form.Size)
	if window == nil {
		return arch.Site{}, arch.State{}, false
	}

	st := arch.State{Kind: arch.Off}
	if w := wordAt(text, s.Addr); isBL(w) {
		st = arch.State{Kind: arch.Calling, Target: imm26.target(w, s.Addr)}
	}
	switch {
	case s.Form == mcount:
		if st.Kind == arch.Calling && q.IsProfiler != nil && q.IsProfiler(st.Target) {
			s.Profiler, st = st.Target, arch.State{Kind: arch.Compiled}
		}
	case wordAt(text, s.Addr-4) == nop:
		st.Kind = arch.Compiled
	case s.Form != patchable:
		st.Ops = le.Uint64(window)
	}
	return s, st, true
}

// isPair reports whether the two words of a patchable entry stand at addr.
func isPair(text arch.Code, addr uint64) bool {
	first, second := wordAt(text, addr), wordAt(text, addr+4)
	return first == nop && second == nop || first == saveLink && (second == nop || isBL(second))
}

// pairOfFunc returns the patchable entry that the function at fn starts with.
func pairOfFunc(text arch.Code, fn uint64) arch.Site {
	at := fn
	if isBTI(wordAt(text, at)) {
		at += 4
	}
	if !isPair(text, at) {
		return arch.Site{}
	}
	return arch.Site{Addr: at + 4, Func: fn, Form: patchable}
}

// opsSite returns the site of a function at fn whose ops pointer precedes it.
func opsSite(text arch.Code, fn uint64) arch.Site {
	s := pairOfFunc(text, fn)
	blank := wordAt(text, fn-8) == nop && wordAt(text, fn-4) == nop
	switch {
	case s.Form == nil || !blank && wordAt(text, s.Addr-4) == nop:
		return arch.Site{}
	case s.Addr == fn+4:
		s.Form = patchableOps
	case wordAt(text, fn) == btiC:
		s.Form = patchableOpsBTI
	}
	return s
}

// siteOfEntry interprets a table's entry, which names the first nop that the
// compiler left, before the function or in it, or else a call of mcount.
func siteOfEntry(text arch.Code, q arch.Query) arch.Site {
	entry, fn := q.Entry, q.Func.Start
	if q.Func.Len() != 0 {
		if entry == fn-8 {
			if s := opsSite(text, fn); s.Form != nil {
				return s
			}
		}
		if s := pairOfFunc(text, fn); s.Form != nil && (entry == s.Addr-4 || allNops(text, entry, fn)) {
			return s
		}
		if entry == fn-4 {
			return arch.Site{} // callers would skip the mov
		}
	}

	// The function has no symbol, or is known only by its unwind entry, which
	// gcc starts after the nops.
	paired, landed := isPair(text, entry), wordAt(text, entry-4) == btiC
	if s := opsSite(text, entry+8); s.Form != nil && (!paired || !landed) && wordAt(text, entry) != saveLink {
		if inKernel := q.Module || int64(entry) < 0; s.Form == patchableOps && paired && !inKernel {
			// Four nops may come from =4 as well as from =4,2. The last two
			// run in either case, and the first two must then stay nops.
			return arch.Site{Addr: s.Addr, Form: patchable}
		}
		return s
	}
	switch w := wordAt(text, entry); {
	case paired && landed:
		return arch.Site{Addr: entry + 4, Func: entry - 4, Form: patchable}
	case paired:
		return arch.Site{Addr: entry + 4, Func: entry, Form: patchable}
	case isBL(w), w == nop && followsPrologue(text, entry, fn):
		s := arch.Site{Addr: entry, Form: mcount}
		if q.Func.Contains(entry) {
			s.Func = fn
		}
		return s
	}
	return arch.Site{}
}

// allNops reports whether there are nops, and only nops, from start to end.
func allNops(text arch.Code, start, end uint64) bool {
	at := start
	for at < end && at-start < maxPrologue && wordAt(text, at) == nop {
		at += 4
	}
	return at == end && start != end
}

// followsPrologue reports whether straight code sets up a frame and comes to
// addr. Without that a lone nop is no site: a call there would lose x30.
func followsPrologue(text arch.Code, addr, fn uint64) bool {
	setsFrame := class{0xffc003ff, opAddImm | sp<<5 | fp}
	for at := addr - 4; at+4 != fn && addr-at <= maxPrologue; at -= 4 {
		w := wordAt(text, at)
		if setsFrame.has(w) {
			return true
		}
		if in, ok := (Backend{}).Decode(text.From(at), at); !ok || !in.FallsThrough() {
			break
		}
	}
	return false
}

// siteOfFunc searches a function that no table speaks of. Nops before it may
// be mere padding, so it never finds an ops pointer.
func siteOfFunc(text arch.Code, q arch.Query) arch.Site {
	fn := q.Func.Start
	if s := pairOfFunc(text, fn); s.Form != nil && q.Func.Contains(s.Addr) {
		return s
	}
	if q.IsProfiler == nil {
		return arch.Site{}
	}
	for off := uint64(0); off < min(q.Func.Len(), maxPrologue); off += 4 {
		if w := wordAt(text, fn+off); isBL(w) {
			if q.IsProfiler(imm26.target(w, fn+off)) {
				return arch.Site{Addr: fn + off, Func: fn, Form: mcount}
			}
			break
		}
	}
	return arch.Site{}
}

// Encode implements [arch.Backend].
func (Backend) Encode(dst []byte, s arch.Site, st arch.State) error {
	form := s.Form
	if form != patchableOps && form != patchable && form != patchableOpsBTI && form != mcount {
		return errForm
	}
	if len(dst) != form.Size {
		return fmt.Errorf("a %s site has %d bytes, not %d", form.Name, form.Size, len(dst))
	}

	call, err := uint32(nop), checkAligned(s.Addr)
	switch {
	case st.Kind == arch.Calling:
		call, err = imm26.aim(opBL, s.Addr, st.Target)
	case st.Kind == arch.Compiled && form == mcount && s.Profiler != 0:
		call, err = imm26.aim(opBL, s.Addr, s.Profiler)
	}
	if err != nil {
		return err
	}
	le.PutUint32(dst[form.Before:], call)
	if form == mcount {
		return nil
	}

	lead, ops := uint32(saveLink), st.Ops
	if st.Kind == arch.Compiled {
		lead, ops = nop, twoNops
	}
	le.PutUint32(dst[form.Before-4:], lead)
	if form != patchable {
		le.PutUint64(dst, ops)
	}
	if form == patchableOpsBTI {
		le.PutUint32(dst[8:], btiC)
	}
	return nil
}
