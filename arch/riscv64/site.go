package riscv64

import (
	"bytes"
	"cmp"
	"errors"

	"github.com/ktext/ktext/arch"
)

var _ arch.Backend = Backend{}

var (
	patchable    = &arch.Form{Name: "patchable", Size: 8}
	patchableRVC = &arch.Form{Name: "patchable-rvc", Size: 8}
)

const (
	twoNops       = nop<<32 | nop
	fourShortNops = shortNop * 0x0001_0001_0001_0001
	maxNops       = 128
)

var errForm = errors.New("the site's form is not one of riscv64's")

// Recognize implements [arch.Backend]. The compiler may have left more nops than
// a site needs, and some before the function, where they never run. The site is
// the first eight bytes in the function, or if its start is unknown, the last.
func (Backend) Recognize(text arch.Code, q arch.Query) (s arch.Site, st arch.State, found bool) {
	at, known := cmp.Or(q.Entry, q.Func.Start), q.Func.Len() != 0
	for n := 0; at%2 == 0 && n < maxNops && len(text.From(at)) >= 8; n++ {
		window := le.Uint64(text.From(at))
		form, state := stateOf(window, at)
		if form != nil && !known {
			s, st = arch.Site{Addr: at, Form: form}, state
		} else if form != nil && q.Func.Contains(at) && q.Func.Contains(at+7) {
			return arch.Site{Addr: at, Func: q.Func.Start, Form: form}, state, true
		}
		if uint16(window) == shortNop {
			at += 2
		} else if uint32(window) == nop {
			at += 4
		} else {
			break
		}
	}
	return s, st, s.Form != nil
}

// stateOf returns a nil form unless window, which stands at addr, is a site's.
func stateOf(window, addr uint64) (*arch.Form, arch.State) {
	switch delta, calls := unpair(opJALR, t0, t0, window); {
	case window == fourShortNops:
		return patchableRVC, arch.State{Kind: arch.Compiled}
	case window == twoNops:
		return patchable, arch.State{Kind: arch.Off}
	case calls && delta%2 == 0:
		return patchable, arch.State{Kind: arch.Calling, Target: addr + uint64(delta)}
	}
	return nil, arch.State{}
}

// Encode implements [arch.Backend].
func (Backend) Encode(dst []byte, s arch.Site, st arch.State) error {
	if s.Form != patchable && s.Form != patchableRVC || len(dst) != 8 {
		return errForm
	}
	words := uint64(twoNops)
	switch {
	case st.Kind == arch.Compiled && s.Form == patchableRVC:
		words = fourShortNops
	case st.Kind == arch.Calling:
		if err := checkAligned(s.Addr, st.Target); err != nil {
			return err
		}
		var ok bool
		if words, ok = pair(opJALR, t0, t0, int64(st.Target-s.Addr)); !ok {
			return arch.OutOfReach(s.Addr, st.Target)
		}
	}
	le.PutUint64(dst, words)
	return nil
}

// Steps implements [arch.Backend]. No change is safe while threads run: one may
// be between the two instructions, and the base ISA does not promise to fetch
// even one of them whole.
func (Backend) Steps(dst []arch.Step, _ uint64, from, to []byte, _ arch.Live) ([]arch.Step, error) {
	if !bytes.Equal(from, to) {
		return dst, arch.ErrNeedsStop
	}
	return dst, nil
}

// The stub is auipc t1, 0; ld t1, 16(t1); jr t1; nop; and then the address.
const (
	stubLoad = (opLD|t1<<7|t1<<15|16<<20)<<32 | opAUIPC | t1<<7
	stubJump = nop<<32 | opJALR | t1<<15
	pltJump  = nop<<32 | opJALR | t1<<7 | t3<<15
)

// AppendStub implements [arch.Backend]. Like a PLT entry, it changes t1.
func (Backend) AppendStub(dst []byte, at uint64, _ arch.Site, _ uint64, to arch.Callee) ([]byte, error) {
	if err := checkAligned(at, to.Addr); err != nil {
		return dst, err
	}
	return le.AppendUint64(le.AppendUint64(le.AppendUint64(dst, stubLoad), stubJump), to.Addr), nil
}

// Follow implements [arch.Backend].
func (Backend) Follow(text arch.Code, addr, _ uint64) (arch.Lead, bool) {
	code := text.From(addr)
	switch {
	case len(code) >= 24 && le.Uint64(code) == stubLoad && le.Uint64(code[8:]) == stubJump:
		return arch.Lead{Addr: le.Uint64(code[16:]), Size: 24}, true
	case len(code) >= 16 && le.Uint64(code[8:]) == pltJump:
		delta, ok := unpair(opLD, t3, t3, le.Uint64(code))
		return arch.Lead{Addr: addr + uint64(delta), Slot: true, Size: 16}, ok
	}
	return arch.Lead{}, false
}
