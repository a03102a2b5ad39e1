package x86

import (
	"errors"
	"fmt"

	"github.com/ktext/ktext/arch"
)

// A site is one instruction whether it is off or calling: a call in a window
// of more than five bytes is padded with prefixes. So a thread that is inside
// the callee always returns to the end of the window, whatever the site has
// become meanwhile.

// position is where in its function a site stands.
type position uint8

const (
	atEntry    position = iota
	afterFrame          // after a prologue that has set up %rbp
	afterChain          // after the push of %r10 in a nested function
)

// layout is a form, and how its states are encoded.
type layout struct {
	arch.Form
	position position
	// call is what precedes the displacement in a compiled call, and nops is
	// what a site that was compiled without a call holds.
	call, nops string
	// off is the off state, and pad is the prefix that lengthens a call.
	off string
	pad byte
}

// layouts lists every form, the common ones first.
var layouts = func() (all []*layout) {
	add := func(name string, l layout) {
		l.Form = arch.Form{Name: name, Size: len(l.off), Late: l.position != atEntry}
		all = append(all, &l)
	}
	const nop6 = "\x66" + nop5
	for i, name := range []string{atEntry: "fentry", afterFrame: "mcount", afterChain: "fentry-nested"} {
		p := position(i)
		add(name, layout{position: p, call: "\xe8", nops: nop5, off: nop5})
		add(name+"-got", layout{position: p, call: callSlot, nops: nop6, off: nop6, pad: prefixCS})
		// The linker relaxes a call through the GOT if it knows the callee.
		add(name+"-relaxed", layout{position: p, call: "\x67\xe8", nops: nop6, off: nop6, pad: prefixAddr})
	}
	add("patchable", layout{nops: "\x90\x90\x90\x90\x90", off: nop5})

	// Clang fills a patchable entry with nops as long as the CPU likes them.
	const long = "\x0f\x1f\x84\x00\x00\x02\x00\x00"
	nops := []string{"\x0f\x1f\x44\x00\x08", "\x66\x0f\x1f\x44\x00\x08", "\x0f\x1f\x80\x00\x02\x00\x00", long, "\x66" + long}
	for _, nop := range []string{"\x2e\x66" + long, "\x66\x2e" + long} {
		for ; len(nop) <= maxLength; nop = "\x66" + nop {
			nops = append(nops, nop)
		}
	}
	for _, nop := range nops {
		l := layout{nops: nop, off: nop, pad: prefixCS}
		if len(nop) == len(nop5) {
			l.off = nop5
		}
		add(fmt.Sprintf("patchable-nop%d", len(nop)), l)
	}
	return all
}()

var errForm = errors.New("not an x86-64 site")

// layoutOf returns the layout that has form f, or nil.
func layoutOf(f *arch.Form) *layout {
	for _, l := range layouts {
		if f == &l.Form {
			return l
		}
	}
	return nil
}

// Encode implements [arch.Backend].
func (Backend) Encode(dst []byte, s arch.Site, st arch.State) error {
	l := layoutOf(s.Form)
	if l == nil || len(dst) != l.Size {
		return errForm
	}
	field := len(dst) - 4
	to := st.Target
	switch {
	case st.Kind == arch.Off && len(dst) == len(nop5):
		copy(dst[:len(nop5)], nop5) // the common case, with no call of memmove
		return nil
	case st.Kind == arch.Off:
		copy(dst, l.off)
		return nil
	case st.Kind == arch.Calling:
		for i := range field - 1 {
			dst[i] = l.pad
		}
		dst[field-1] = opCall
	case s.Profiler == 0 || l.call == "":
		copy(dst, l.nops)
		return nil
	default:
		copy(dst, l.call)
		to = s.Profiler
	}
	d, ok := rel32(s.Addr+uint64(len(dst)), to)
	if !ok {
		return arch.OutOfReach(s.Addr, to)
	}
	le.PutUint32(dst[field:], d)
	return nil
}

// isPaddedCall reports whether window is l in the calling state.
func (l *layout) isPaddedCall(window []byte) bool {
	op := len(window) - 5
	for _, b := range window[:op] {
		if b != l.pad {
			return false
		}
	}
	return window[op] == opCall
}
