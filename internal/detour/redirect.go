package detour

import (
	"errors"
	"slices"

	"github.com/ktext/ktext/arch"
)

// redirection is the part of a stub that sends calls elsewhere.
type redirection struct {
	*Redirect
	// to is the replacement's module, or the zero value while it is not loaded.
	to moduleKey
	// original is the offset of the code that runs the function after all.
	original uint32
}

type moduleKey struct {
	loaded    bool
	bias, toc uint64
}

// replacement returns where the space has the module of a replacement.
func (s *space) replacement(r *Redirect) moduleKey {
	for _, l := range s.modules {
		if l.Object == r.Object && !l.unloaded {
			return moduleKey{true, l.Bias, l.TOC}
		}
	}
	return moduleKey{}
}

func (w *stubWriter) writeRedirect(st *stub, h *Hook, r *Redirect) (err error) {
	if st.redirect != nil {
		return errors.New("the function is redirected already")
	}
	to := w.space.replacement(r)
	if to.loaded {
		from := arch.Callee{Addr: w.Bias + w.object.funcs[h.fn].Start, TOC: w.TOC}
		w.code, err = w.engine.prober.AppendRedirect(w.code, w.here(), from, arch.Callee{Addr: to.bias + r.To, TOC: to.toc})
	}
	st.redirect = &redirection{r, to, w.offset()}
	return err
}

// redirectMoved reports whether a stub's replacement has come or gone.
func (l *loaded) redirectMoved(st *stub) bool {
	return st.redirect != nil && st.redirect.to != l.space.replacement(st.redirect.Redirect)
}

// reviewRedirects has those built again whose replacement has come or gone.
func (s *space) reviewRedirects() {
	for _, l := range s.modules {
		for fn, stubs := range l.stubs {
			if slices.ContainsFunc(stubs, l.redirectMoved) {
				l.stale = append(l.stale, int32(fn))
			}
		}
	}
}

// publishOriginals points each replacement's variable at the original code.
// The program may copy that pointer, so the code is kept for good.
func (l *loaded) publishOriginals(come, gone []*stub) (err error) {
	s := l.space
	publish := func(st *stub, addr uint64) {
		if r := st.redirect; r.Original != 0 && r.to.loaded && !l.redirectMoved(st) {
			var pointer [8]byte
			s.engine.prober.Info().ByteOrder.PutUint64(pointer[:], addr)
			err = errors.Join(err, s.Write(r.to.bias+r.Original, pointer[:]))
			s.keep = true
			l.object.scan.Enter(st.End)
		}
	}
	for _, st := range gone {
		if st.redirect != nil {
			publish(st, l.Bias+l.object.funcs[st.fn].Start)
		}
	}
	for _, st := range come {
		if st.redirect != nil {
			publish(st, st.addr+uint64(st.redirect.original))
		}
	}
	return err
}
