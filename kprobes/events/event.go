package events

import (
	"strconv"

	"github.com/ktext/ktext/internal/names"
)

// Event is one hit of a probe.
type Event struct {
	Probe string
	// Time is in nanoseconds on the target's monotonic clock.
	Time     int64
	PID, TID int
	// Comm is the command name, in the events that have one.
	Comm string
	Args []Arg
}

// Arg is a named value of an event.
type Arg struct {
	Name string
	Value
}

// Value is a number, a text, a list, or the lack of one.
type Value struct {
	Kind Kind
	// Number is sign-extended if the kind is Signed, and 0 or 1 for Bool.
	Number uint64
	// Text is also the reason why a value is Unavailable.
	Text string
	List []Value
}

// Kind says which field of a [Value] counts, and how it is shown.
type Kind uint8

// The kinds of value.
const (
	Unavailable Kind = iota
	Unsigned
	Signed
	Hex
	Bool
	Text
	List
)

// AppendLine appends the event as one line that is safe to show on a terminal.
func (e *Event) AppendLine(b []byte) []byte {
	b = strconv.AppendInt(b, e.Time/1e9, 10)
	fraction := len(b)
	b = strconv.AppendInt(b, 1e9+max(e.Time%1e9, 0), 10)
	b[fraction] = '.'
	b = strconv.AppendInt(append(b, ' '), int64(e.PID), 10)
	b = strconv.AppendInt(append(b, '/'), int64(e.TID), 10)
	if e.Comm != "" {
		b = strconv.AppendQuote(append(b, ' '), e.Comm)
	}
	b = append(append(append(b, ' '), names.Printable(e.Probe)...), ':')
	for _, a := range e.Args {
		b = a.append(append(append(append(b, ' '), names.Printable(a.Name)...), '='), false)
	}
	return b
}

// AppendJSON appends the event as one JSON object. Hex numbers are strings, and
// a value that is unavailable is null.
func (e *Event) AppendJSON(b []byte) []byte {
	b = names.AppendJSON(append(b, `{"probe":`...), e.Probe)
	b = strconv.AppendInt(append(b, `,"time_ns":`...), e.Time, 10)
	b = strconv.AppendInt(append(b, `,"pid":`...), int64(e.PID), 10)
	b = strconv.AppendInt(append(b, `,"tid":`...), int64(e.TID), 10)
	if e.Comm != "" {
		b = names.AppendJSON(append(b, `,"comm":`...), e.Comm)
	}
	b = append(b, `,"args":{`...)
	for i, a := range e.Args {
		if i > 0 {
			b = append(b, ',')
		}
		b = a.append(append(names.AppendJSON(b, a.Name), ':'), true)
	}
	return append(b, "}}"...)
}

// String returns the value as in [Event.AppendLine].
func (v Value) String() string { return string(v.append(nil, false)) }

func (v Value) append(b []byte, asJSON bool) []byte {
	pick := func(text, json string) string {
		if asJSON {
			return json
		}
		return text
	}
	switch v.Kind {
	case Unsigned:
		return strconv.AppendUint(b, v.Number, 10)
	case Signed:
		return strconv.AppendInt(b, int64(v.Number), 10)
	case Hex:
		return append(strconv.AppendUint(append(b, pick("0x", `"0x`)...), v.Number, 16), pick("", `"`)...)
	case Bool:
		return strconv.AppendBool(b, v.Number != 0)
	case Text:
		if asJSON {
			return names.AppendJSON(b, v.Text)
		}
		return strconv.AppendQuote(b, v.Text)
	case List:
		b = append(b, pick("{", "[")...)
		for i, item := range v.List {
			if i > 0 {
				b = append(b, ',')
			}
			b = item.append(b, asJSON)
		}
		return append(b, pick("}", "]")...)
	}
	return append(b, pick("(unavailable)", "null")...)
}
