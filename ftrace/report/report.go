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
	"errors"
	"fmt"
	"io"

	"github.com/ktext/ktext/ftrace/tracefile"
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
