package tapset

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/ktext/ktext/kprobes/events"
)

// Limits, beside [events.MaxLine], [events.MaxArgs] and [events.MaxString].
const (
	// MaxSteps is how many fields and indexes one value may follow.
	MaxSteps = 16
	// MaxDepth is how many aliases may be built on each other.
	MaxDepth = 32
	// MaxPoints is how many points the specs of a set may expand to.
	MaxPoints = 1 << 14
	// MaxPlaces is how many copies of functions a set may probe.
	MaxPlaces = 1 << 18
)

// Spec is one line: a list of probe points, and the values to show at each.
type Spec struct {
	points []point
	values []expr
}

// scope is the first word of a point that names functions.
type scope string

const (
	inKernel  scope = "kernel"
	inModule  scope = "module"
	inProcess scope = "process"
)

// point names functions, or without a scope, aliases.
type point struct {
	scope scope
	// owner is the module or path, and glob matches functions or aliases.
	owner, glob string
	// suffix is "", ".return", ".call" or ".inline".
	suffix string
	// optional is the mark "?", and sufficient the mark "!".
	optional, sufficient bool
}

func (p point) returns() bool { return p.suffix == ".return" }

func (p point) String() string {
	if p.scope == "" {
		return p.glob
	}
	s := string(p.scope)
	if p.owner != "" {
		s += "(" + strconv.Quote(p.owner) + ")"
	}
	return s + ".function(" + strconv.Quote(p.glob) + ")" + p.suffix
}

// String returns the line in its plainest spelling.
func (s *Spec) String() string {
	points := make([]string, len(s.points))
	for i, p := range s.points {
		if points[i] = p.String(); p.optional {
			points[i] += "?"
		} else if p.sufficient {
			points[i] += "!"
		}
	}
	words := []string{strings.Join(points, ", ")}
	for _, v := range s.values {
		words = append(words, v.text)
	}
	return strings.Join(words, " ")
}

// Parse reads one spec from each line.
func Parse(lines ...string) ([]*Spec, error) {
	specs := make([]*Spec, len(lines))
	for i, line := range lines {
		if len(line) > events.MaxLine {
			return nil, fmt.Errorf("probe %.20q… is longer than %d bytes", line, events.MaxLine)
		}
		var err error
		if specs[i], err = parse(line); err != nil {
			return nil, fmt.Errorf("probe %.200q: %w", line, err)
		}
	}
	return specs, nil
}

const (
	argument    = `\(\s*("(?:[^"\\]|\\.)*")\s*\)`
	pointEnding = `\s*([?!]?)\s*(,?)`
)

var (
	functionSyntax = regexp.MustCompile(`^(kernel|module|process)(?:` + argument + `)?\.function` + argument + `(\.\w+)?` + pointEnding)
	aliasSyntax    = regexp.MustCompile(`^([\w*]+(?:\.[\w*]+)*)` + pointEnding)
	aliasName      = regexp.MustCompile(`^\w+(\.\w+)*$`)

	errPoint = errors.New(`expected kernel.function("NAME"), module("NAME").function("NAME"), process("PATH").function("NAME") ` +
		`or an alias such as process.exec; keep the shell from the quotes with '…'`)
)

func parse(line string) (*Spec, error) {
	s := new(Spec)
	for more := true; more; {
		p, rest, comma, err := parsePoint(strings.TrimSpace(line))
		if err != nil {
			return nil, err
		}
		s.points, line, more = append(s.points, p), rest, comma
	}
	for word := range strings.FieldsSeq(line) {
		v, err := parseExpr(word)
		switch {
		case err != nil:
			return nil, fmt.Errorf("%.80q: %w", word, err)
		case len(s.values) == events.MaxArgs:
			return nil, fmt.Errorf("a probe has at most %d values", events.MaxArgs)
		case slices.ContainsFunc(s.values, func(other expr) bool { return other.name == v.name }):
			return nil, fmt.Errorf("two values are named %s; put NAME= before one", v.name)
		}
		s.values = append(s.values, v)
	}
	return s, nil
}

// parsePoint reads the point that s starts with, and a comma if one follows.
func parsePoint(s string) (p point, rest string, comma bool, err error) {
	m := functionSyntax.FindStringSubmatch(s)
	if m != nil {
		p, err = functionPoint(scope(m[1]), m[2], m[3], m[4])
	} else if m = aliasSyntax.FindStringSubmatch(s); m != nil {
		p.glob = m[1]
	} else {
		err = errPoint
	}
	if err != nil {
		return p, "", false, err
	}
	mark, comma := m[len(m)-2], m[len(m)-1] != ""
	p.optional, p.sufficient = mark == "?", mark == "!"
	if rest = s[len(m[0]):]; rest != "" && !comma && strings.TrimSpace(m[0]) == m[0] {
		err = errPoint
	}
	return p, rest, comma, err
}

func functionPoint(scope scope, owner, glob, suffix string) (p point, err error) {
	p = point{scope: scope, suffix: suffix}
	if p.glob, err = unquote(glob); err == nil && owner != "" {
		p.owner, err = unquote(owner)
	}
	switch {
	case err != nil:
		return p, err
	case scope == inKernel && owner != "", scope == inModule && owner == "":
		return p, errPoint
	case !slices.Contains([]string{"", ".return", ".call", ".inline"}, suffix):
		return p, fmt.Errorf("a function has .return, .call or .inline, but no %.40s", suffix)
	case strings.Contains(p.glob, "@"):
		return p, errors.New("a function cannot be chosen by its source file; leave out the part from @")
	}
	if _, err := path.Match(p.owner, ""); err != nil && scope == inModule {
		return p, fmt.Errorf("%.80q: %w", p.owner, err)
	}
	return p, nil
}

func unquote(quoted string) (string, error) {
	s, err := strconv.Unquote(quoted)
	if err != nil || s == "" {
		return "", fmt.Errorf("%.80q is empty, or has a bad escape", quoted[1:len(quoted)-1])
	}
	return s, nil
}
