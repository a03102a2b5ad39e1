package report

import (
	"strconv"

	"github.com/ktext/ktext/ftrace/tracefile"
	"github.com/ktext/ktext/internal/names"
)

func displayName(f tracefile.Func) string { return names.Printable(names.Demangle(f.Name)) }

// quoted returns s as a JSON string.
func quoted(s string) string { return string(names.AppendJSON(nil, s)) }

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
