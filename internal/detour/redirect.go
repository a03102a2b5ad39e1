package detour

import (
	"errors"
	"slices"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/internal/reliance"
	"github.com/ktext/ktext/target"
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

// CheckRedirect returns why the callers of a function, given by its index, could
// not do with a replacement. It is called as Shape is.
func (e *Engine) CheckRedirect(o target.Object, fn int, r *Redirect) error {
	code := func(o target.Object) *reliance.Code {
		own := e.object(o)
		if own.reliance == nil {
			own.reliance = reliance.New(own.flow(), e.prober)
		}
		return own.reliance
	}
	return code(o).Check(fn, code(r.Object), target.FuncAt(r.Object.Funcs(), r.To))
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
		w.code, err = w.appendRedirect(w.code, w.here(), h.Func, r.Object, r.To, to)
	}
	st.redirect = &redirection{r, to, w.offset()}
	return err
}

// appendRedirect adds the code that sends a call of the module's function fn
// to the one at addr, as linked, in an object.
func (l *loaded) appendRedirect(dst []byte, at uint64, fn int32, o target.Object, addr uint64, m moduleKey) ([]byte, error) {
	prober := l.space.engine.prober
	from := arch.Callee{Addr: l.Bias + l.object.funcs[fn].Start, TOC: l.TOC}
	to := arch.Callee{Addr: m.bias + addr, TOC: m.toc}
	toc, ok := prober.(arch.TOCRedirector)
	if !ok || from.TOC == 0 || from.TOC == to.TOC && keepsTOC(prober.Info(), o, addr) {
		return prober.AppendRedirect(dst, at, from, to)
	}
	stub, err := l.returnStub(toc)
	if err != nil {
		return dst, err
	}
	return toc.AppendRedirectVia(dst, at, l.Range, stub, to)
}

// keepsTOC reports whether a function surely returns with its module's TOC.
// One that does not set that up may be PC-relative code, which need not. Go's
// stack walks could not pass a return stub, and its code does without.
func keepsTOC(info *arch.Info, o target.Object, addr uint64) bool {
	i := target.FuncAt(o.Funcs(), addr)
	return info.Descriptors || i >= 0 && (o.Funcs()[i].Local != 0 || o.Funcs()[i].Traits&(target.Go|target.GoAsm) != 0)
}

// redirectMoved reports whether a stub's replacement has come or gone.
func (l *loaded) redirectMoved(st *stub) bool {
	return st.redirect != nil && st.redirect.to != l.space.replacement(st.redirect.Redirect)
}

// reviewRedirects has those built again whose replacement has come or gone.
// It is called whenever the list of modules has changed.
func (s *space) reviewRedirects() {
	s.redirects.diversions.Clear()
	s.reviewUnwinders()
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
	for _, st := range gone {
		if st.redirect != nil {
			fn := &l.object.funcs[st.fn]
			err = errors.Join(err, l.publish(st, l.Bias+fn.Start+uint64(fn.Local)))
		}
	}
	for _, st := range come {
		if st.redirect != nil && !l.differs(st, false) {
			err = errors.Join(err, l.publish(st, st.addr+uint64(st.redirect.original)))
		}
	}
	return err
}

// publish makes calls through a replacement's variable arrive at a local entry.
func (l *loaded) publish(st *stub, addr uint64) (err error) {
	s, r := l.space, st.redirect
	if r.Original == 0 || !r.to.loaded || l.redirectMoved(st) {
		return nil
	}
	if toc, ok := s.engine.prober.(arch.TOCRedirector); ok {
		local := addr
		addr, err = s.keepCode(st.addr, func(at uint64) ([]byte, error) { return toc.AppendPointee(nil, at, local, l.TOC) })
		if err != nil {
			return err
		}
	}
	s.keep = true
	l.object.scan.Enter(st.End)
	var pointer [8]byte
	s.engine.prober.Info().ByteOrder.PutUint64(pointer[:], addr)
	return s.Write(r.to.bias+r.Original, pointer[:])
}

// keepCode writes code, in reach of near, that stays after we have left.
func (s *space) keepCode(near uint64, generate func(at uint64) ([]byte, error)) (addr uint64, err error) {
	err = s.inArena(near, 0, func(a *arena) error {
		addr = a.next
		code, err := generate(addr)
		if err != nil {
			return err
		}
		return a.add(code)
	})
	if err != nil {
		return 0, err
	}
	s.keep = true
	return addr, s.flush()
}

// Bypassed reports whether the hook's function is redirected, so that calls
// may run the hooks on its entry and no others.
func (h *Hook) Bypassed() bool { return h.bypassed.Load() }

// markBypassed updates that for all the hooks of one function.
func markBypassed(hooks []*Hook) {
	redirected := slices.ContainsFunc(hooks, func(h *Hook) bool {
		_, ok := h.Action.(*Redirect)
		return ok
	})
	for _, h := range hooks {
		if h.bypassed.Load() != redirected {
			h.bypassed.Store(redirected)
		}
	}
}
