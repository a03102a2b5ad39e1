package detour

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sort"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/patch"
	"github.com/ktext/ktext/target"
)

// typicalStub is a generous guess at the bytes of code for one window.
const typicalStub = 64

// place makes the text of a stopped space agree with the plans.
func (s *space) place() error {
	for _, l := range s.modules {
		if len(l.stale) == 0 || l.unloaded {
			continue
		}
		s.reclaim()
		slices.Sort(l.stale)
		l.stale = slices.Compact(l.stale)
		if err := l.place(); err != nil {
			return err
		}
		l.stale = nil
	}
	if w, ok := s.Space.(target.TrapWatcher); ok {
		return w.WatchTraps(slices.ContainsFunc(s.modules, func(l *loaded) bool { return l.traps > 0 && !l.unloaded }))
	}
	return nil
}

func (s *space) watchesTraps() bool {
	_, ok := s.Space.(target.TrapWatcher)
	return ok
}

func (l *loaded) place() error {
	if l.stubs == nil {
		l.stubs = make([][]*stub, len(l.object.plans))
	}
	come, gone, err := l.build()
	if err = cmp.Or(err, l.space.flush()); err != nil {
		l.space.retire(come...)
		return err
	}
	if len(come)+len(gone) == 0 {
		return nil
	}
	l.space.landings.forgetHidden(l.space)
	// A new window may overlap an old one, so they are two batches.
	if err = l.moveThreads(l.space.leavePad); err == nil {
		err = l.remove(gone)
	}
	if err != nil {
		l.space.retire(come...)
		return err
	}
	if come, err = l.install(come); err != nil {
		return err
	}
	return errors.Join(l.moveThreads(l.space.resolve), l.publishOriginals(come, gone))
}

// build returns stubs for the windows that have none, and the stubs that have
// no window any more.
func (l *loaded) build() (come, gone []*stub, err error) {
	o := l.object
	w := stubWriter{loaded: l, engine: o.engine}
	want := uint64(0)
	for _, fn := range l.stale {
		want += typicalStub * uint64(len(o.plans[fn].windows))
	}
	come = make([]*stub, 0, want/typicalStub)
	var far error // set once there is no memory within reach
	var farFrom uint64
	for n, fn := range l.stale {
		if n%fetchAhead == 0 {
			o.fetchHooks(l.stale[n:min(n+fetchAhead, len(l.stale))])
		}
		old := l.stubs[fn]
		for i := range o.plans[fn].windows {
			win := &o.plans[fn].windows[i]
			want -= typicalStub
			for len(old) > 0 && old[0].Start < win.Start {
				gone, old = append(gone, old[0]), old[1:]
			}
			if len(old) > 0 && old[0].equal(win) && !l.redirectMoved(old[0]) {
				old = old[1:]
				continue
			}
			if far != nil && win.way != byTrapInPlace && win.Start-farFrom < usualArena {
				o.obstructAll(win, far)
				continue
			}
			st, err := w.build(win, want)
			if err == nil {
				come = append(come, st)
			} else if bad, ok := errors.AsType[insnError](err); ok {
				o.obstruct(fn, bad.addr, bad.error)
			} else if errors.Is(err, arch.ErrReach) {
				far, farFrom = fmt.Errorf("no memory for its stub is near: %w", err), win.Start
				o.obstructAll(win, far)
			} else {
				return come, nil, err
			}
		}
		gone = append(gone, old...)
	}
	return come, gone, nil
}

// obstructAll keeps every hook of a window from needing it again.
func (o *object) obstructAll(w *window, why error) {
	if len(w.hooks) == 0 {
		o.obstruct(w.fn, w.Start, why)
	}
	for _, h := range w.hooks {
		o.obstruct(w.fn, h.at(), why)
	}
}

// edit is some text as it was, and with the way to a stub.
type edit struct {
	addr     uint64
	old, new []byte
}

// edits calls f with each change of text that leads to a stub.
func (l *loaded) edits(st *stub, buf []byte, f func(edit)) error {
	e := l.space.engine
	emit := func(at uint64, code []byte, err error) error {
		if err == nil {
			f(edit{l.Bias + at, l.object.scan.Bytes(at)[:len(code)], code})
		}
		return err
	}
	switch from := l.Bias + st.Start; {
	case st.way == byJump:
		code, err := e.prober.AppendJump(buf, from, st.addr)
		return emit(st.Start, code, err)
	case st.way == byShortJump:
		code, err := e.prober.AppendJump(buf, l.Bias+st.pad, st.addr)
		if err := emit(st.pad, code, err); err != nil {
			return err
		}
		code, err = e.prober.(arch.ShortJumper).AppendShortJump(buf, from, l.Bias+st.pad)
		return emit(st.Start, code, err)
	case l.space.breaker == nil:
		return emit(st.Start, e.abi.Trap, nil)
	}
	return nil
}

// commit makes or undoes the edits of stubs, all at once, and returns the stubs
// for which it did. If the text of a stub is not as expected, it tells foreign,
// and leaves that one out.
func (l *loaded) commit(stubs []*stub, undo bool, foreign func(*stub)) ([]*stub, error) {
	buf := make([]byte, 0, arch.MaxWindow)
	try := func() error {
		batch := l.space.patcher.Batch()
		replace := func(e edit) { batch.Replace(e.addr, e.old, e.new) }
		if undo {
			replace = func(e edit) { batch.Replace(e.addr, e.new, e.old) }
		}
		for _, st := range stubs {
			if err := l.edits(st, buf, replace); err != nil {
				return err
			}
		}
		return batch.Commit()
	}
	if err := try(); !errors.Is(err, patch.ErrMismatch) {
		return stubs, err
	}
	stubs = slices.DeleteFunc(slices.Clone(stubs), func(st *stub) (differs bool) {
		_ = l.edits(st, buf, func(e edit) { // they were all made a moment ago
			want := e.old
			if undo {
				want = e.new
			}
			found := make([]byte, len(want))
			differs = differs || l.space.Read(e.addr, found) != nil || !bytes.Equal(found, want)
		})
		if differs {
			foreign(st)
		}
		return differs
	})
	return stubs, try()
}

var errForeign = errors.New("the text differs from the file: the program or another tracer has changed it")

// install opens the way to stubs, and returns those for which it did.
func (l *loaded) install(stubs []*stub) ([]*stub, error) {
	stubs, err := l.commit(stubs, false, func(st *stub) {
		l.object.obstructAll(st.window, errForeign)
		l.space.retire(st)
	})
	if err != nil {
		l.space.retire(stubs...)
		return nil, err
	}
	for i := 0; i < len(stubs); {
		fn, n := stubs[i].fn, 1
		for i+n < len(stubs) && stubs[i+n].fn == fn {
			n++
		}
		list := stubs[i : i+n : i+n]
		if len(l.stubs[fn]) > 0 {
			list = slices.Concat(l.stubs[fn], list)
			slices.SortFunc(list, func(a, b *stub) int { return int(int64(a.Start - b.Start)) })
		}
		l.stubs[fn] = list
		i += n
	}
	for _, st := range stubs {
		if st.way < byTrap {
			continue
		}
		l.traps++
		if b := l.space.breaker; b != nil {
			err = errors.Join(err, b.SetTrap(l.Bias+st.Start))
			if st.post != 0 {
				err = errors.Join(err, b.SetTrap(st.postTrap()))
			}
		}
	}
	return stubs, err
}

// remove restores the text of stubs, which come in order of address.
func (l *loaded) remove(stubs []*stub) error {
	if len(stubs) == 0 {
		return nil
	}
	s := l.space
	_, err := l.commit(stubs, true, func(st *stub) {
		s.engine.note(fmt.Errorf("cannot restore %#x in %s: %w", st.Start, l.Object.Name(), errForeign))
		s.keep = true // what is there now may lead to the stub
	})
	if err != nil {
		return err
	}
	for rest := stubs; len(rest) > 0; {
		fn := rest[0].fn
		var kept []*stub
		for _, st := range l.stubs[fn] {
			if len(rest) > 0 && rest[0] == st {
				rest = rest[1:]
			} else {
				kept = append(kept, st)
			}
		}
		l.stubs[fn] = kept
	}
	for _, st := range stubs {
		if st.way >= byTrap {
			l.traps--
			if s.breaker != nil {
				err = errors.Join(err, s.breaker.ClearTrap(l.Bias+st.Start))
			}
		}
		err = errors.Join(err, s.disarmPost(st))
	}
	s.retire(stubs...)
	return err
}

// disarmPost takes out a stub's own trap, for a thread that is still inside.
func (s *space) disarmPost(st *stub) error {
	at, e := st.postTrap(), s.engine
	if at == 0 {
		return nil
	}
	if s.breaker != nil {
		return s.breaker.ClearTrap(at)
	}
	jump, err := e.prober.AppendJump(nil, at, at+uint64(e.abi.Jump.Len))
	if err != nil {
		return err
	}
	return s.Write(at, jump)
}

// moveThreads sends each thread that is in the module where move says.
func (l *loaded) moveThreads(move func(pc uint64) uint64) error {
	pc := l.space.engine.abi.PC
	var regs arch.Regs
	for _, t := range l.space.Threads() {
		if t.Regs(&regs) != nil || !l.Contains(regs[pc]) {
			continue
		}
		if to := move(regs[pc]); to != regs[pc] {
			regs[pc] = to
			l.space.noteInterrupted(to) // it may have a signal that we have heard of already
			if err := ignoreGone(t.SetRegs(&regs)); err != nil {
				return err
			}
		}
	}
	return nil
}

// covering returns the stub whose window has addr, or nil.
func (s *space) covering(addr uint64) (*loaded, *stub) {
	l := s.moduleAt(addr)
	if l == nil || l.stubs == nil {
		return l, nil
	}
	if fn := target.FuncAt(l.object.funcs, addr-l.Bias); fn >= 0 {
		stubs := l.stubs[fn]
		i := sort.Search(len(stubs), func(i int) bool { return stubs[i].End > addr-l.Bias })
		if i < len(stubs) && stubs[i].Contains(addr-l.Bias) {
			return l, stubs[i]
		}
	}
	return l, nil
}

// resolve returns where a thread must go in order to run the instruction at
// addr, which is in a stub if a window hides it.
func (s *space) resolve(addr uint64) uint64 {
	if _, st := s.covering(addr); st != nil && addr != st.bias+st.Start {
		if to, ok := st.entry(addr); ok {
			return to
		}
	}
	return addr
}
