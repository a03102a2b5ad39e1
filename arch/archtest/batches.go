package archtest

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/patch"
)

// world is a text of many sites, and the model of it.
type world struct {
	*Port
	script  []byte
	mem     arch.Code
	text    *FaultyText
	patcher *patch.Patcher
	mod     *patch.Module

	sites   []placed
	states  []arch.State // the model
	choices []arch.State
}

// MaxGap splits batches into several runs, so that faults can fall between them.
func (w *world) MaxGap() int { return 100 }

func (p *Port) newWorld() (*world, error) {
	const roomSize = 8192
	w := &world{Port: p, mem: arch.Code{Addr: userBase}}
	for i := range max(8, len(p.Samples)) {
		sample := p.Samples[i%len(p.Samples)]
		pl, err := p.place(sample, w.mem.End())
		if err != nil {
			return nil, err
		}
		w.sites = append(w.sites, pl)
		w.mem.Bytes = append(w.mem.Bytes, sample.Code...)
		w.mem.Bytes = append(w.mem.Bytes, make([]byte, -len(w.mem.Bytes)&7+i%3*64)...)
	}
	room := w.mem.End()
	w.mem.Bytes = append(w.mem.Bytes, make([]byte, roomSize)...)
	w.states = make([]arch.State, len(w.sites))
	w.choices = []arch.State{{Kind: arch.Compiled}, {Kind: arch.Off}, calling(userBase + 0x40000), calling(userBase - 0x1230), calling(userBase + 1<<35), calling(0x40_1000)}
	w.text = &FaultyText{}
	w.patcher = patch.New(struct {
		patch.LiveText
		patch.Gapper
	}{w.text, w}, p.Backend)
	w.mod = p.module(patch.Bytes(w.mem), room)
	return w, w.patcher.AddModule(w.mod)
}

// pick takes a number below n from the script.
func (w *world) pick(n int) int {
	if len(w.script) == 0 {
		return 0
	}
	b := w.script[0]
	w.script = w.script[1:]
	return int(b) % n
}

// batch makes one batch, and checks its result.
func (w *world) batch() error {
	*w.text = FaultyText{Text: patch.Bytes(w.mem), Running: w.pick(2) == 1, Torn: w.pick(2) == 1, Offer: arch.Live{AtomicStore: 8}}
	faults := []*Fault{&w.text.Reads, &w.text.Writes, &w.text.Syncs, {}, {}}
	*faults[w.pick(len(faults))] = Fault{At: 1 + w.pick(6), Stuck: w.pick(4) == 3}

	b, next, lied := w.patcher.Batch(), slices.Clone(w.states), false
	for range 1 + w.pick(6) {
		i := w.pick(len(w.sites))
		from, to := next[i], w.choices[w.pick(len(w.choices))]
		if w.pick(16) == 15 {
			from, lied = calling(userBase+0x7770), true
		}
		b.Set(w.sites[i].site, from, to)
		next[i] = to
	}
	before := slices.Clone(w.mem.Bytes)
	err := b.Commit()

	var damage *patch.RollbackError
	switch {
	case err == nil && lied:
		return errors.New("a change from a state that the site is not in was accepted")
	case err == nil && (w.text.Writes.Hit() || w.text.Syncs.Hit()):
		return errors.New("an injected fault went unreported")
	case err == nil:
		w.states = next
		return w.agrees(before)
	case errors.As(err, &damage) && (w.text.Writes.Stuck || w.text.Syncs.Stuck):
		return w.mend(damage, before)
	case errors.Is(err, patch.ErrMismatch) && lied, errors.Is(err, patch.ErrRead) && w.text.Reads.Hit(),
		errors.Is(err, patch.ErrWrite) && (w.text.Writes.Hit() || w.text.Syncs.Hit()), errors.Is(err, arch.ErrNeedsStop) && w.text.Running:
	default:
		return fmt.Errorf("the model does not allow this error: %w", err)
	}
	n := len(before)
	if w.text.Running {
		n = int(w.mod.Room[0].Start - w.mem.Addr) // a thread may be in a new stub, which stays
	}
	if !bytes.Equal(before[:n], w.mem.Bytes[:n]) {
		return fmt.Errorf("the text changed although the batch failed: %w", err)
	}
	return nil
}

// agrees checks that the sites are as the model has them, and the rest of the
// code as it was before.
func (w *world) agrees(before []byte) error {
	for i, pl := range w.sites {
		s, st := pl.site, w.states[i]
		start := s.Window().Start
		window := w.mem.At(start, s.Form.Size)
		want, _ := w.encode(s, st)
		if st.Kind == arch.Calling && !w.reaches(w.mem, s, pl.Query(pl.text.Addr), w.mod, st.Target) || st.Kind != arch.Calling && !bytes.Equal(window, want) {
			return fmt.Errorf("%s should be %v %#x, but is %s", pl.Name, st.Kind, st.Target, w.show(start, window))
		}
		copy(before[start-w.mem.Addr:], window)
	}
	if n := w.mod.Room[0].Start - w.mem.Addr; !bytes.Equal(before[:n], w.mem.Bytes[:n]) {
		return errors.New("bytes outside the sites have changed")
	}
	return nil
}

// mend checks the account of a failed roll-back, and uses it to restore the text.
func (w *world) mend(damage *patch.RollbackError, before []byte) error {
	*w.text = FaultyText{Text: patch.Bytes(w.mem)}
	if err := w.patcher.Batch().Commit(); !errors.Is(err, patch.ErrDamaged) {
		return errors.New("the patcher goes on working after a failed roll-back")
	}
	for _, o := range damage.Sites {
		if found := w.mem.At(o.Addr, len(o.Old)); !bytes.Equal(o.Found, found) || (o.State == patch.Unchanged) != bytes.Equal(found, o.Old) {
			return fmt.Errorf("the change at %#x is reported as %v [% x], but the text has [% x]", o.Addr, o.State, o.Found, found)
		}
	}
	outcomes, err := w.patcher.Reread()
	if err != nil {
		return err
	}
	b := w.patcher.Batch()
	for _, o := range outcomes {
		if !o.Stub {
			b.Replace(o.Addr, o.Found, o.Old)
		}
	}
	if err := b.Commit(); err != nil {
		return err
	}
	return w.agrees(before)
}
