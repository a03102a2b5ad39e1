package tapset

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/ktext/ktext/kprobes"
	"github.com/ktext/ktext/kprobes/events"
	"github.com/ktext/ktext/target/debuginfo"
)

// value is an expr, located in one instance of a function.
type value struct {
	*expr
	// read is nil for a variable.
	read func(kprobes.Hit) events.Value
	// early is set if a return probe reads it when the function is entered.
	early bool
	// err is why it is always unavailable.
	err error
}

func unavailable(err error) events.Value { return events.Value{Text: err.Error()} }

func locate(e *expr, in instance, returns bool) value {
	v := value{expr: e}
	switch {
	case e.isVariable():
	case e.source == commandName:
		v.read = func(h kprobes.Hit) events.Value { return events.Value{Kind: events.Text, Text: h.Task().Comm} }
	case !returns && (e.source == rawResult || e.source == typedResult):
		v.err = fmt.Errorf("%s needs a point that ends in .return", e.source)
	case e.source == rawResult:
		v.read = readRawResult(e.as)
	default:
		v.early = returns && e.source != typedResult
		v.read, v.err = locateTyped(e, in)
	}
	if v.err != nil {
		none := unavailable(v.err)
		v.read, v.early = func(kprobes.Hit) events.Value { return none }, false
	}
	return v
}

func readRawResult(as format) func(kprobes.Hit) events.Value {
	if as.kind == events.Unavailable {
		as = format{kind: events.Signed, bits: 64}
	}
	return func(h kprobes.Hit) events.Value {
		if as.kind != events.Text {
			return as.number(h.Result())
		}
		text, err := h.CString(h.Result(), make([]byte, events.MaxString))
		if err != nil {
			return unavailable(err)
		}
		return events.Value{Kind: events.Text, Text: string(text)}
	}
}

func locateTyped(e *expr, in instance) (func(kprobes.Hit) events.Value, error) {
	var v debuginfo.Value
	var err error
	switch {
	case in.indirect:
		err = fmt.Errorf("%s of %v: %w: it is an IFUNC, whose code is chosen at run time", e.source, in, debuginfo.ErrUnavailable)
	case e.source == typedResult:
		v, err = in.Result()
	default:
		v, err = in.Param(e.source[1:])
	}
	for _, step := range e.steps {
		if err != nil {
			break
		}
		if index, ok := strings.CutPrefix(step, "["); ok {
			n, _ := strconv.ParseInt(index, 10, 64) // the parser saw at most nine digits
			v, err = v.Index(n)
		} else {
			v, err = v.Field(step)
		}
	}
	if err != nil {
		return nil, err
	}
	return reader(v, e.as)
}

// reader returns a function that reads v, and shows it as asked or as suits its type.
func reader(v debuginfo.Value, as format) (func(kprobes.Hit) events.Value, error) {
	t, chosen := v.Type, as.kind != events.Unavailable
	switch {
	case as.kind == events.Text && t.Kind != debuginfo.Pointer && (t.Kind != debuginfo.Array || !v.Indirect):
		return nil, fmt.Errorf("%v is not a string", t)
	case as.task && t.Kind != debuginfo.Pointer:
		return nil, fmt.Errorf("%v does not point to a task", t)
	case chosen:
	case t.Kind == debuginfo.Float:
		return nil, fmt.Errorf("%w: floating-point numbers are not shown; add :x64 for the bits", debuginfo.ErrUnavailable)
	case t.Kind == debuginfo.Integer && !v.Indirect && t.Signed:
		as = format{kind: events.Signed, bits: 64}
	case t.Kind == debuginfo.Integer && !v.Indirect:
		as = format{kind: events.Unsigned, bits: 64}
	case v.Indirect && !t.IsString():
		return nil, fmt.Errorf("%w: %v is not one number; name a part of it, or add :x64 for its address", debuginfo.ErrUnavailable, t)
	default:
		as = format{kind: events.Hex, bits: 64}
	}
	asText := as.kind == events.Text || !chosen && t.IsString() && (t.Kind == debuginfo.Pointer || v.Indirect)
	return func(h kprobes.Hit) events.Value {
		if asText {
			text, err := v.ReadString(h.Regs(), h.Space(), h.Bias(), events.MaxString)
			if err == nil {
				return events.Value{Kind: events.Text, Text: text}
			} else if chosen || v.Indirect {
				return unavailable(err)
			}
			// A char pointer that leads nowhere, such as NULL, is still a pointer.
		}
		n, err := v.Read(h.Regs(), h.Space(), h.Bias())
		if err != nil {
			return unavailable(err)
		}
		return as.number(n)
	}, nil
}

// isMistake reports whether a value makes no sense, as opposed to being lost.
func (v value) isMistake() bool { return v.err != nil && !errors.Is(v.err, debuginfo.ErrUnavailable) }

// parameters returns what is shown of a function when no values are asked for.
func parameters(in instance, returns bool) (values []value) {
	params, _ := in.Params() // without debug information there are none to show
	for _, name := range params {
		if !strings.HasPrefix(name, "~") { // Go's names for results
			values = append(values, locate(&expr{name: name, source: "$" + name}, in, returns))
		}
	}
	if !returns {
		return values
	}
	if result := locate(&expr{name: "return", source: typedResult}, in, true); !result.isMistake() {
		values = append(values, result)
	}
	return values
}
