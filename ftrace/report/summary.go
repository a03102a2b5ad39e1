package report

import (
	"cmp"
	"slices"
	"time"

	"github.com/ktext/ktext/ftrace/tracefile"
	"github.com/ktext/ktext/internal/names"
)

// Row is the totals of one function.
type Row struct {
	// Function and Module are demangled and safe to print.
	Function, Module string
	Calls            uint64
	// Total is how long the function was on a stack, so time in recursive calls
	// counts once. Self is how long it was the innermost traced call. Only a
	// graph trace has them.
	Total, Self time.Duration
	// Estimated is how many of the calls have an estimated duration.
	Estimated uint64
}

// Order is what rows are sorted by: the largest first, or names alphabetically.
type Order uint8

// The orders.
const (
	ByTotal Order = iota
	BySelf
	ByCalls
	ByName
)

func (o Order) compare(a, b Row) int {
	var first int
	switch o {
	case ByTotal:
		first = cmp.Or(cmp.Compare(b.Total, a.Total), cmp.Compare(b.Calls, a.Calls))
	case BySelf:
		first = cmp.Or(cmp.Compare(b.Self, a.Self), cmp.Compare(b.Calls, a.Calls))
	case ByCalls:
		first = cmp.Compare(b.Calls, a.Calls)
	}
	if first != 0 {
		return first
	}
	return cmp.Or(cmp.Compare(a.Function, b.Function), cmp.Compare(a.Module, b.Module))
}

// Summarize returns a row for each function that was called.
func Summarize(r *tracefile.Reader, order Order) ([]Row, error) {
	var s summer
	err := each(r, func(b tracefile.Batch) error {
		slot(&s.funcs, len(r.Funcs))
		if r.Mode == tracefile.Graph {
			s.add(b)
			return nil
		}
		for _, e := range b.Events {
			s.funcs[e.Func].calls++
		}
		return nil
	})
	rows := make([]Row, 0, len(r.Funcs))
	for i, f := range r.Funcs {
		if t := slot(&s.funcs, i); t.calls+r.Counts[i] > 0 {
			rows = append(rows, Row{
				Function: displayName(f), Module: names.Printable(f.Module), Calls: t.calls + r.Counts[i],
				Total: time.Duration(t.total), Self: time.Duration(t.self), Estimated: t.estimated,
			})
		}
	}
	slices.SortFunc(rows, order.compare)
	return rows, err
}

// summer adds up a graph trace.
type summer struct {
	funcs   []totals
	tracks  []openCalls
	current int
}

type totals struct {
	calls, total, self, estimated uint64
	// open is set while the function is on the stack of the current track.
	open bool
}

type openCalls struct {
	calls []openCall
	last  uint64 // the time of the last event
}

type openCall struct {
	start uint64
	fn    uint32
	// outermost is 1 + the index of the nearest call, this one included, that
	// is not recursive. It lets a switch of tracks skip those that are.
	outermost uint32
}

func (s *summer) setOpen(track int, open bool) {
	calls := slot(&s.tracks, track).calls
	for n := len(calls); n > 0; n-- {
		n = int(calls[n-1].outermost)
		s.funcs[calls[n-1].fn].open = open
	}
}

func (s *summer) add(b tracefile.Batch) {
	if b.Slot != s.current {
		s.setOpen(s.current, false)
		s.setOpen(b.Slot, true)
		s.current = b.Slot
	}
	t := slot(&s.tracks, b.Slot)
	funcs, calls, last := s.funcs, t.calls, t.last
	for _, e := range b.Events {
		depth := len(calls)
		if e.Kind == tracefile.Enter {
			f := &funcs[e.Func]
			call := openCall{start: e.Time, fn: e.Func, outermost: uint32(depth + 1)}
			if depth > 0 {
				caller := &calls[depth-1]
				funcs[caller.fn].self += e.Time - last
				if f.open {
					call.outermost = caller.outermost
				}
			}
			f.calls++
			f.open = true
			calls = append(calls, call)
		} else {
			call := &calls[depth-1]
			f := &funcs[call.fn]
			f.self += e.Time - last
			f.estimated += uint64(e.Kind - tracefile.Exit)
			if call.outermost == uint32(depth) {
				f.total += e.Time - call.start
				f.open = false
			}
			calls = calls[:depth-1]
		}
		last = e.Time
	}
	t.calls, t.last = calls, last
}
