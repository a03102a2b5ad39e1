// Package report turns a trace into a table, a call graph, or input for other
// tools.
//
// Every report reads its trace once, in memory that does not grow with the
// number of calls. Names are demangled, and whatever a terminal would act on is
// escaped. Given a trace that is cut short, a report is finished for the part
// that could be read, and its error matches [tracefile.ErrIncomplete].
package report

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"

	"github.com/ktext/ktext/ftrace/tracefile"
	"github.com/ktext/ktext/internal/names"
)

// each calls f with every batch of a trace, until f fails.
func each(r *tracefile.Reader, f func(tracefile.Batch) error) error {
	for {
		batch, err := r.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = f(batch)
		}
		if err != nil {
			return err
		}
	}
}

// slot returns an element of a table that grows as it is used.
func slot[T any](table *[]T, i int) *T {
	if i >= len(*table) {
		*table = append(*table, make([]T, i+1-len(*table))...)
	}
	return &(*table)[i]
}

// output is buffered, and keeps its first failure for finish.
type output struct{ *bufio.Writer }

func newOutput(w io.Writer) output { return output{bufio.NewWriterSize(w, 64<<10)} }

func (o output) put(line []byte) { _, _ = o.Write(line) }

func (o output) printf(format string, args ...any) { fmt.Fprintf(o, format, args...) }

func (o output) err() error {
	_, err := o.Write(nil)
	return err
}

// finish flushes. A failure to write matters more than one to read.
func (o output) finish(readErr error) error { return cmp.Or(o.Flush(), readErr) }

func displayName(f tracefile.Func) string { return names.Printable(names.Demangle(f.Name)) }

// quoted returns s as a JSON string.
func quoted(s string) string {
	text, _ := json.Marshal(s) // a string cannot fail
	return string(text)
}

// spellings remembers how the functions of a trace are written in a report.
type spellings struct {
	r     *tracefile.Reader
	spell func(tracefile.Func) string
	known []string
}

func (s *spellings) of(fn uint32) string {
	known := slot(&s.known, int(fn))
	if *known == "" {
		*known = s.spell(s.r.Funcs[fn])
	}
	return *known
}

// trackLabel is the short form of trackName.
func trackLabel(dst []byte, t tracefile.Track) []byte {
	switch {
	case t.Goroutine != 0:
		return strconv.AppendInt(append(dst, 'g'), int64(t.Goroutine), 10)
	case t.TID >= tracefile.IdleTID:
		return strconv.AppendInt(append(dst, "idle/"...), int64(t.TID-tracefile.IdleTID), 10)
	}
	return strconv.AppendInt(dst, int64(t.TID), 10)
}

func trackName(t tracefile.Track) string {
	if t.Goroutine != 0 {
		return "goroutine " + strconv.Itoa(t.Goroutine)
	}
	return string(trackLabel([]byte("thread "), t))
}

// appendFixed appends v/unit with as many decimals as the power of ten has zeros.
func appendFixed(dst []byte, v, unit uint64) []byte {
	dst = strconv.AppendUint(dst, v/unit, 10)
	point := len(dst)
	dst = strconv.AppendUint(dst, unit+v%unit, 10)
	dst[point] = '.'
	return dst
}

// appendDuration appends nanoseconds in a unit that suits them.
func appendDuration(dst []byte, ns uint64) []byte {
	switch {
	case ns < 1e6:
		return append(appendFixed(dst, ns, 1000), " us"...)
	case ns < 1e9:
		return append(appendFixed(dst, ns/1e3, 1000), " ms"...)
	}
	return append(appendFixed(dst, ns/1e6, 1000), "  s"...)
}

// appendRight appends text at the right of a column.
func appendRight(dst, text []byte, width int) []byte {
	return append(append(dst, blanks[:max(width-len(text), 0)]...), text...)
}
