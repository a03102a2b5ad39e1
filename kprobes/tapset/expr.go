package tapset

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/ktext/ktext/kprobes/events"
)

// The sources of a value other than parameters and variables.
const (
	typedResult = "$return"
	rawResult   = "returnval()"
	commandName = "execname()"
)

// expr is one value of a spec.
type expr struct {
	text, name string
	// source is one of the above, "$" and a parameter, or a variable.
	source string
	// steps are names of fields, and indexes in brackets.
	steps []string
	as    format
}

func (e *expr) isVariable() bool { return e.source[0] != '$' && !strings.HasSuffix(e.source, ")") }

// format is how a value is shown. The zero value goes by its type.
type format struct {
	kind events.Kind
	bits uint8
	task bool
}

var (
	exprSyntax = regexp.MustCompile(`^(?:(\w+)=)?(\$\w+|returnval\(\)|execname\(\)|[A-Za-z_]\w*)((?:(?:->|\.)\w+|\[-?\d{1,9}\])*)(?::(\w+))?$`)
	stepSyntax = regexp.MustCompile(`\[-?\d+|\w+`)
	intSyntax  = regexp.MustCompile(`^([usx])(8|16|32|64)$`)
)

func parseExpr(word string) (e expr, err error) {
	m := exprSyntax.FindStringSubmatch(word)
	if m == nil {
		return e, errors.New("expected a value such as $count, $file->f_flags, name=$argv[0]:string or $return")
	}
	e = expr{text: word, source: m[2], steps: stepSyntax.FindAllString(m[3], MaxSteps+1)}
	e.name = cmp.Or(m[1], strings.Trim(m[2], "$()")+m[3])
	switch {
	case len(e.steps) > MaxSteps:
		return e, fmt.Errorf("a value follows at most %d fields and indexes", MaxSteps)
	case e.source[0] != '$' && (m[3] != "" || m[4] != "" && e.source != rawResult):
		return e, errors.New("fields and types are for parameters, which start with $")
	}
	e.as, err = parseFormat(m[4])
	return e, err
}

func parseFormat(name string) (format, error) {
	switch m := intSyntax.FindStringSubmatch(name); {
	case name == "":
		return format{}, nil
	case name == "string":
		return format{kind: events.Text}, nil
	case name == "task":
		return format{kind: events.Hex, bits: 64, task: true}, nil
	case m != nil:
		bits, _ := strconv.Atoi(m[2])
		return format{kind: map[string]events.Kind{"u": events.Unsigned, "s": events.Signed, "x": events.Hex}[m[1]], bits: uint8(bits)}, nil
	}
	return format{}, errors.New("the types are u8 to u64, s8 to s64, x8 to x64, string and task")
}

// number shows the low bits of n.
func (f format) number(n uint64) events.Value {
	spare := 64 - f.bits
	if f.kind == events.Signed {
		return events.Value{Kind: f.kind, Number: uint64(int64(n<<spare) >> spare)}
	}
	return events.Value{Kind: f.kind, Number: n << spare >> spare}
}
