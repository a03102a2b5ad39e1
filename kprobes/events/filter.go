package events

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/ktext/ktext/kprobes"
)

// term compares an argument with a constant. A filter holds if all its terms do.
type term struct {
	arg int
	kprobes.Condition
	text string
}

var (
	termSyntax = regexp.MustCompile(`^\s*(\w+)\s*(==|!=|<=|>=|<|>)\s*(?:"([^"]*)"|(-?\w+))\s*(&&|$)`)
	operators  = map[string]kprobes.Op{
		"==": kprobes.Equal, "!=": kprobes.NotEqual, "<": kprobes.Less,
		"<=": kprobes.LessOrEqual, ">": kprobes.Greater, ">=": kprobes.GreaterOrEqual,
	}
)

func (s *Spec) parseFilter(text string) error {
	for more := true; more; {
		m := termSyntax.FindStringSubmatch(text)
		if m == nil {
			return errors.New(`the filter must be like n > 5 && path == "/tmp"`)
		}
		text, more = text[len(m[0]):], m[5] != ""
		t := term{arg: s.argument(m[1]), text: m[3] + m[4]}
		if t.arg < 0 {
			return fmt.Errorf("the filter names %s, which is no argument of the probe", m[1])
		}
		t.Op = operators[m[2]]
		switch a := s.args[t.arg]; {
		case a.count > 0 || a.kind == Text && t.Op > kprobes.NotEqual:
			return fmt.Errorf("%s cannot be compared with %s", a.name, m[2])
		case a.kind != Text:
			var err error
			if t.Operand, err = parseNumber(m[4]); err != nil {
				return fmt.Errorf("%s is a number, and %q is not", a.name, t.text)
			}
			t.Bits, t.Signed = a.width, a.kind == Signed
			if strings.HasPrefix(m[4], "-") != (t.Signed && int64(t.Operand) < 0) || a.number(t.Operand<<a.shift).Number != t.Operand {
				return fmt.Errorf("%s does not fit the type of %s", m[4], a.name)
			}
		}
		s.filter = append(s.filter, t)
	}
	return nil
}

func (s *Spec) passes(args []Arg) bool {
	for _, t := range s.filter {
		switch v := args[t.arg].Value; {
		case v.Kind == Unavailable,
			v.Kind == Text && (v.Text == t.text) != (t.Op == kprobes.Equal),
			v.Kind != Text && !t.Holds(v.Number):
			return false
		}
	}
	return true
}
