package events

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Limits of one line.
const (
	// MaxLine is its length in bytes.
	MaxLine = 16 << 10
	// MaxArgs and MaxArray are as in Linux.
	MaxArgs  = 128
	MaxArray = 64
	// MaxDepth is how many pointers one argument may follow.
	MaxDepth = 16
	// MaxString is where a string from the target is cut off.
	MaxString = 4096
)

// Spec is a parsed line.
type Spec struct {
	// Name is what its events are called, without the group.
	Name string

	group          string
	deletes        bool
	returns        bool
	maxActive      int
	module, symbol string
	offset, addr   uint64
	args           []argument
	filter         []term
}

type argument struct {
	name string
	fetch
	format
}

var (
	headSyntax = regexp.MustCompile(`^(?:p|(r)(\d*)|(-))(?::(?:(\w*)/)?(\w*))?$`)
	identifier = regexp.MustCompile(`^[A-Za-z_]\w*$`)
	notInName  = regexp.MustCompile(`\W`)
)

// IsSpec reports whether a line starts as those of kprobe_events do.
func IsSpec(line string) bool {
	head, _, _ := strings.Cut(strings.TrimSpace(line), " ")
	head = strings.TrimRight(head[:strings.IndexAny(head+":", ":\t")], "0123456789")
	return head == "p" || head == "r" || head == "-"
}

// Parse reads lines in order. One that deletes a name takes back an earlier one.
func Parse(lines ...string) ([]*Spec, error) {
	var specs []*Spec
	defined := map[[2]string]int{}
	for _, line := range lines {
		if len(line) > MaxLine {
			return nil, fmt.Errorf("probe %.20q… is longer than %d bytes", line, MaxLine)
		}
		s, err := parse(line)
		if err != nil {
			return nil, fmt.Errorf("probe %q: %w", line, err)
		}
		key := [2]string{s.group, s.Name}
		switch i, known := defined[key]; {
		case s.deletes && !known:
			return nil, fmt.Errorf("probe %q: nothing has that name", line)
		case s.deletes:
			specs[i] = nil
			delete(defined, key)
		case known:
			return nil, fmt.Errorf("probe %q: the name %s is taken; give another, as in p:NAME", line, s.Name)
		default:
			defined[key], specs = len(specs), append(specs, s)
		}
	}
	return slices.DeleteFunc(specs, func(s *Spec) bool { return s == nil }), nil
}

func parse(line string) (*Spec, error) {
	words := strings.Fields(line)
	if len(words) == 0 {
		return nil, errors.New("it is empty")
	}
	head := headSyntax.FindStringSubmatch(words[0])
	if head == nil {
		return nil, errors.New("it must start with p, r, p:NAME or r:NAME")
	}
	s := &Spec{returns: head[1] != "", deletes: head[3] != "", group: head[4], Name: head[5]}
	if s.group == "" {
		s.group = "kprobes"
	}
	if head[2] != "" {
		var err error
		if s.maxActive, err = strconv.Atoi(head[2]); err != nil || s.maxActive < 1 || s.maxActive > 4096 {
			return nil, errors.New("maxactive must be from 1 to 4096")
		}
	}
	switch {
	case s.deletes && (len(words) > 1 || s.Name == ""):
		return nil, errors.New("a deletion takes a name, and nothing more")
	case s.deletes:
		return s, nil
	case len(words) == 1:
		return nil, errors.New("it needs a symbol or an address")
	}
	if err := s.parsePlace(words[1]); err != nil {
		return nil, err
	}
	for i, word := range words[2:] {
		if word == "if" {
			return s, s.parseFilter(afterWords(line, i+3))
		}
		if err := s.parseArgument(word, i); err != nil {
			return nil, fmt.Errorf("argument %q: %w", word, err)
		}
	}
	return s, nil
}

// afterWords returns a line without its first n words.
func afterWords(line string, n int) string {
	for _, word := range strings.Fields(line)[:n] {
		_, line, _ = strings.Cut(line, word)
	}
	return line
}

func (s *Spec) parsePlace(word string) (err error) {
	word, suffixed := strings.CutSuffix(word, "%return")
	s.returns = s.returns || suffixed
	if module, rest, ok := strings.Cut(word, ":"); ok && !strings.HasPrefix(rest, ":") {
		s.module, word = module, rest
	}
	kind := "p"
	if s.returns {
		kind = "r"
	}
	name := ""
	if word != "" && '0' <= word[0] && word[0] <= '9' {
		if s.addr, err = strconv.ParseUint(word, 0, 64); err != nil || s.addr == 0 {
			return fmt.Errorf("%q is not an address", word)
		}
		name = fmt.Sprintf("%s_%#x", kind, s.addr)
	} else {
		symbol, offset, ok := strings.Cut(word, "+")
		if s.symbol = symbol; ok {
			s.offset, err = strconv.ParseUint(offset, 0, 32)
		}
		if err != nil || symbol == "" {
			return fmt.Errorf("%q is not SYMBOL or SYMBOL+OFFSET", word)
		}
		name = kind + "_" + notInName.ReplaceAllString(symbol, "_") + "_" + strconv.FormatUint(s.offset, 10)
	}
	if s.returns && s.offset != 0 {
		return errors.New("a return probe must be on the start of a function")
	}
	if s.Name == "" {
		s.Name = name
	}
	return nil
}

func (s *Spec) parseArgument(word string, i int) (err error) {
	if i == MaxArgs {
		return fmt.Errorf("a probe has at most %d", MaxArgs)
	}
	a := argument{name: "arg" + strconv.Itoa(i+1)}
	if name, rest, ok := strings.Cut(word, "="); ok && !strings.Contains(name, `"`) {
		if a.name, word = name, rest; !identifier.MatchString(name) {
			return errors.New("its name must be letters, digits and underscores")
		}
	}
	if s.argument(a.name) >= 0 {
		return fmt.Errorf("the name %s is taken", a.name)
	}
	typeName := ""
	if colon := strings.LastIndexByte(word, ':'); colon > strings.LastIndexAny(word, `")`) {
		if word, typeName = word[:colon], word[colon+1:]; typeName == "" {
			return errors.New("its type is missing")
		}
	}
	if a.fetch, err = parseFetch(word); err != nil {
		return err
	}
	if a.format, err = parseFormat(typeName, a.fetch); err != nil {
		return err
	}
	if a.source == fromResult && !s.returns {
		return errors.New("only a return probe has $retval")
	}
	if a.source == fromArg && s.offset != 0 {
		return errors.New("$argN is only known at the start of a function; use a register")
	}
	s.args = append(s.args, a)
	return nil
}

func (s *Spec) argument(name string) int {
	return slices.IndexFunc(s.args, func(a argument) bool { return a.name == name })
}
