package detour

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/patch"
)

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
	stubs = slices.DeleteFunc(slices.Clone(stubs), func(st *stub) bool {
		differs := l.differs(st, undo)
		if differs {
			foreign(st)
		}
		return differs
	})
	return stubs, try()
}

// differs reports whether the text is not as it should be, with or without the
// edits of a stub.
func (l *loaded) differs(st *stub, edited bool) (differs bool) {
	err := l.edits(st, nil, func(e edit) {
		want := e.old
		if edited {
			want = e.new
		}
		found := make([]byte, len(want))
		differs = differs || l.space.Read(e.addr, found) != nil || !bytes.Equal(found, want)
	})
	return differs || err != nil
}

var errForeign = errors.New("the text differs from the file: the program or another tracer has changed it")

// install opens the way to stubs.
func (l *loaded) install(stubs []*stub) error {
	stubs, err := l.commit(stubs, false, func(st *stub) {
		l.object.obstructAll(st.window, errForeign)
		l.space.retire(st)
	})
	if err != nil {
		l.space.retire(stubs...)
		return err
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
	return err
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
