package report

import (
	"io"
	"slices"
	"strconv"

	"github.com/ktext/ktext/ftrace/tracefile"
	"github.com/ktext/ktext/internal/names"
)

const durationWidth = len("999.999 ms")

// Summary writes a table of the rows of [Summarize], or for a stack trace the
// deepest stack.
func Summary(w io.Writer, r *tracefile.Reader, order Order) error {
	if r.Mode == tracefile.Stack {
		return deepestStack(w, r)
	}
	rows, err := Summarize(r, order)
	out := newOutput(w)
	timed := r.Mode == tracefile.Graph
	manyModules := slices.ContainsFunc(rows, func(row Row) bool { return row.Module != rows[0].Module })
	if timed {
		out.printf("%11s %11s  ", "total", "self")
	}
	out.printf("%11s  function\n", "calls")
	var line, cell []byte
	var estimated, calls uint64
	for _, row := range rows {
		line = line[:0]
		if timed {
			line = appendRight(line, appendDuration(cell[:0], uint64(row.Total)), durationWidth+1)
			line = appendRight(line, appendDuration(cell[:0], uint64(row.Self)), durationWidth+2)
			line = append(line, estimateMark(row.Estimated > 0), ' ')
		}
		cell = strconv.AppendUint(cell[:0], row.Calls, 10)
		line = append(append(appendRight(line, cell, 11), "  "...), row.Function...)
		if manyModules {
			line = append(append(append(line, " ["...), row.Module...), ']')
		}
		out.put(append(line, '\n'))
		estimated, calls = estimated+row.Estimated, calls+row.Calls
	}
	if estimated > 0 {
		out.printf("~ includes estimates: the end of %d of the %d calls was not seen\n", estimated, calls)
	}
	return out.finish(err)
}

func estimateMark(estimated bool) byte {
	if estimated {
		return '~'
	}
	return ' '
}

// JSON writes one object a line: the rows of [Summarize], or for a stack trace
// the frames of the deepest stack, innermost first.
func JSON(w io.Writer, r *tracefile.Reader, order Order) error {
	rows, err := Summarize(r, order)
	out := newOutput(w)
	for _, row := range rows {
		out.printf(`{"function":%s,"module":%s,"calls":%d,"total_ns":%d,"self_ns":%d,"estimated_calls":%d}`+"\n",
			quoted(row.Function), quoted(row.Module), row.Calls, row.Total, row.Self, row.Estimated)
	}
	eachFrame(r, func(f tracefile.Func, size, depth uint64) {
		out.printf(`{"function":%s,"module":%s,"size":%d,"depth":%d}`+"\n",
			quoted(displayName(f)), quoted(names.Printable(f.Module)), size, depth)
	})
	return out.finish(err)
}

func deepestStack(w io.Writer, r *tracefile.Reader) error {
	err := each(r, func(tracefile.Batch) error { return nil })
	out := newOutput(w)
	if len(r.Deepest) > 0 {
		out.printf("deepest stack, in %s of process %d:\n", trackName(r.DeepestTrack), r.DeepestTrack.PID)
	}
	out.printf("%9s %9s  function\n", "depth", "size")
	eachFrame(r, func(f tracefile.Func, size, depth uint64) { out.printf("%9d %9d  %s\n", depth, size, displayName(f)) })
	return out.finish(err)
}

// eachFrame visits the deepest stack from its innermost frame. depth is the
// size of a frame and all those outside it.
func eachFrame(r *tracefile.Reader, visit func(f tracefile.Func, size, depth uint64)) {
	var depth uint64
	for _, frame := range r.Deepest {
		depth += frame.Size
	}
	for _, frame := range slices.Backward(r.Deepest) {
		visit(r.Funcs[frame.Func], frame.Size, depth)
		depth -= frame.Size
	}
}
