package report

import (
	"fmt"
	"io"

	"github.com/ktext/ktext/ftrace/tracefile"
)

// firstGoroutineTID is free, since only a kernel has idle tasks.
const firstGoroutineTID = tracefile.IdleTID

// Chrome writes a graph or entry trace in the Trace Event Format, which
// Perfetto and chrome://tracing open.
func Chrome(w io.Writer, r *tracefile.Reader) error {
	if r.Mode != tracefile.Graph && r.Mode != tracefile.Entry {
		return fmt.Errorf("a %s trace has no times to draw; record one with --mode graph", r.Mode)
	}
	phase := `"B"`
	if r.Mode == tracefile.Entry {
		phase = `"i","s":"t"`
	}
	entries := spellings{r: r, spell: func(f tracefile.Func) string {
		return `,"ph":` + phase + `,"name":` + quoted(displayName(f)) + "}"
	}}
	out := newOutput(w)
	out.printf(`{"displayTimeUnit":"ns","traceEvents":[`)
	var prefixes []string // by slot
	var line []byte
	separator := ""
	err := each(r, func(b tracefile.Batch) error {
		prefix := slot(&prefixes, b.Slot)
		if *prefix == "" {
			tid := b.Track.TID
			if b.Track.Goroutine != 0 {
				tid = firstGoroutineTID + b.Track.Goroutine
			}
			track := fmt.Sprintf("\n"+`{"pid":%d,"tid":%d`, b.Track.PID, tid)
			out.printf(`%s%s,"ph":"M","name":"thread_name","args":{"name":%s}}`, separator, track, quoted(trackName(b.Track)))
			separator, *prefix = ",", ","+track+`,"ts":`
		}
		for _, e := range b.Events {
			line = appendFixed(append(line[:0], *prefix...), e.Time, 1000)
			switch e.Kind {
			case tracefile.Enter:
				line = append(line, entries.of(e.Func)...)
			case tracefile.Exit:
				line = append(line, `,"ph":"E"}`...)
			default:
				line = append(line, `,"ph":"E","args":{"estimated":true}}`...)
			}
			out.put(line)
		}
		if b.Last {
			*prefix = ""
		}
		return out.err()
	})
	out.printf("\n]}\n")
	return out.finish(err)
}
