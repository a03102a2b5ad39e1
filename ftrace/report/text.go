package report

import (
	"io"
	"strconv"
	"strings"

	"github.com/ktext/ktext/ftrace/tracefile"
)

// maxIndent keeps the text of deep recursion from growing with the square of
// its depth. Deeper lines give their depth as a number.
const maxIndent = 100

var blanks = strings.Repeat(" ", 2*maxIndent)

// Text writes every call in order: for a graph trace as an indented graph, and
// for an entry trace with its time. Other traces get their [Summary].
func Text(w io.Writer, r *tracefile.Reader) error {
	if r.Mode != tracefile.Graph && r.Mode != tracefile.Entry {
		return Summary(w, r, ByCalls)
	}
	p := &printer{out: newOutput(w), names: spellings{r: r, spell: displayName}}
	heading, add := "duration", p.graph
	if r.Mode == tracefile.Entry {
		heading, add = "seconds", p.entries
	}
	p.out.printf("%8s %13s | function\n", "thread", heading)
	return p.out.finish(each(r, func(b tracefile.Batch) error {
		p.label = trackLabel(p.label[:0], b.Track)
		add(b)
		return p.out.err()
	}))
}

type printer struct {
	out               output
	names             spellings
	tracks            []printedTrack
	label, line, cell []byte
}

type printedTrack struct {
	calls []tracefile.Event
	// waiting is set until it is known whether the innermost call makes others.
	waiting bool
}

func (p *printer) entries(b tracefile.Batch) {
	for _, e := range b.Events {
		p.cell = appendFixed(p.cell[:0], e.Time, 1e9)
		p.print(0, "", e.Func, "")
	}
}

func (p *printer) graph(b tracefile.Batch) {
	t := slot(&p.tracks, b.Slot)
	for _, e := range b.Events {
		depth := len(t.calls) - 1
		p.cell = p.cell[:0]
		if e.Kind == tracefile.Enter {
			if t.waiting {
				p.print(depth, "", t.calls[depth].Func, " {")
			}
			t.calls, t.waiting = append(t.calls, e), true
			continue
		}
		call := t.calls[depth]
		p.cell = appendDuration(append(p.cell, estimateMark(e.Kind == tracefile.EstimatedExit)), e.Time-call.Time)
		if t.waiting {
			p.print(depth, "", call.Func, ";")
		} else {
			p.print(depth, "} // ", call.Func, "")
		}
		t.calls, t.waiting = t.calls[:depth], false
	}
}

// print writes a line with p.label and p.cell.
func (p *printer) print(depth int, before string, fn uint32, after string) {
	line := appendRight(appendRight(p.line[:0], p.label, 8), p.cell, 14)
	line = append(append(line, " | "...), blanks[:2*min(depth, maxIndent)]...)
	if depth > maxIndent {
		line = append(strconv.AppendInt(append(line, '['), int64(depth), 10), "] "...)
	}
	line = append(append(append(line, before...), p.names.of(fn)...), after...)
	p.line = append(line, '\n')
	p.out.put(p.line)
}
