package tapset

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/ktext/ktext/kprobes"
	"github.com/ktext/ktext/kprobes/events"
)

// row is the bindings whose events have one name.
type row struct {
	name     string
	alias    bool
	bindings []*binding
	// hits counts those that came to Go.
	hits  atomic.Uint64
	notes map[note]events.Value // guarded by the set's turn
}

// row adds a binding to the row of its alias, or else of its function.
func (w *wish) row(r route, b *binding) *row {
	if r.glob = b.instance.Name; r.scope == inModule {
		r.owner = b.instance.object.Name()
	}
	name := cmp.Or(r.alias, r.String())
	if w.rows[name] == nil {
		w.rows[name] = &row{name: name, alias: r.alias != ""}
	}
	w.rows[name].bindings = append(w.rows[name].bindings, b)
	return w.rows[name]
}

// Total is the figures of one alias, or of one function that a point matched.
// Its mode is the slowest among the function's copies.
type Total struct {
	events.Total
	// Skipped says for each copy that is not probed why not.
	Skipped []error
	// Unavailable says why values that were asked for cannot be located.
	Unavailable []error
}

// Totals returns the figures so far, in the order of the specs and then by name.
// Hits are those that no alias skipped. A point that has matched nothing yet
// has a total under its own name.
func (s *Set) Totals() (totals []Total) {
	var sites []*site
	s.stopped(func() { sites = s.sites })
	counts := map[*site]kprobes.Count{}
	for i, count := range kprobes.Counts(probesOf(sites)...) {
		counts[sites[i]] = count
	}
	s.stopped(func() {
		totals = nil
		for _, w := range s.wishes {
			rows := slices.SortedFunc(maps.Values(w.rows), func(a, b *row) int { return strings.Compare(a.name, b.name) })
			for _, r := range rows {
				totals = append(totals, s.total(r, counts))
			}
			if len(rows) == 0 {
				totals = append(totals, Total{Total: events.Total{Probe: w.name, Count: kprobes.Count{Why: w.why}}})
			} else {
				first := &totals[len(totals)-len(rows)]
				first.Skipped = append(first.Skipped, w.failures...)
			}
		}
	})
	return totals
}

func (w *wish) fail(err error) { w.why, w.failures = err, append(w.failures, err) }

func (s *Set) total(r *row, counts map[*site]kprobes.Count) (t Total) {
	t.Probe, t.Hits = r.name, r.hits.Load()
	var held error // says that hits were missed, which outranks the reason for a mode
	for _, b := range r.bindings {
		if b.instance.refused != nil {
			t.Skipped = append(t.Skipped, b.refusal())
			continue
		}
		count := counts[b.site]
		if t.Missed += count.Missed; !s.handles(b) {
			t.Hits += count.Hits
		}
		if t.Mode == kprobes.Off || count.Mode != kprobes.Off && count.Mode < t.Mode {
			t.Mode, t.Why = count.Mode, count.Why
		}
		if errors.Is(count.Why, kprobes.ErrHeld) {
			held = count.Why
		}
		for v := range b.values {
			if v.err != nil && v.text != "" {
				t.Unavailable = append(t.Unavailable, v.err)
			}
		}
	}
	if t.Why = cmp.Or(held, t.Why); len(t.Skipped) == len(r.bindings) {
		t.Why = t.Skipped[0]
	}
	return t
}
