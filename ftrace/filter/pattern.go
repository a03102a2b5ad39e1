package filter

import (
	"fmt"
	"strconv"
	"strings"
	"syscall"
	"unicode"
	"unicode/utf8"
)

// Error is a pattern that is malformed or matches nothing. As in Linux, it
// matches EINVAL under errors.Is.
type Error struct{ msg string }

func (e *Error) Error() string { return e.msg }

// Unwrap returns EINVAL.
func (*Error) Unwrap() error { return syscall.EINVAL }

func errorf(format string, args ...any) error { return &Error{fmt.Sprintf(format, args...)} }

// pattern is one line of a filter.
type pattern struct {
	text   string // as written
	remove bool
	index  int // of a site, from 1, in place of a name
	name   string
	// module is empty for a pattern that applies everywhere.
	module       string
	exceptModule bool
	matched      bool
	// lastModule is the last that inModule was asked about, and inLast its answer.
	lastModule string
	inLast     bool
}

func parsePattern(text string) (pattern, error) {
	if len(text) > MaxPatternLen {
		return pattern{}, errorf("pattern %.20q… is longer than %d bytes; shorten it with *", text, MaxPatternLen)
	}
	p := pattern{text: strings.TrimSpace(text)}
	var rest string
	var inModule bool
	rest, p.remove = strings.CutPrefix(p.text, "!")
	p.name, rest, inModule = strings.Cut(rest, ":mod:")
	p.module, p.exceptModule = strings.CutPrefix(rest, "!")
	p.module = p.module[strings.LastIndexByte(p.module, '/')+1:] // a path stands for its file
	switch {
	case inModule && p.module == "":
		return p, errorf("pattern %q names no module; put a name or glob after :mod:", p.text)
	case inModule && p.name == "":
		p.name = "*"
	case p.name == "":
		return p, errorf("pattern %q names no function; give a name or a glob such as 'read*'", p.text)
	case !inModule && strings.Trim(p.name, "0123456789") == "":
		var err error
		if p.index, err = strconv.Atoi(p.name); err != nil || p.index == 0 {
			return p, errorf("pattern %q is not the number of a site; they count from 1", p.text)
		}
	}
	return p, nil
}

func (p *pattern) isGlob() bool { return strings.ContainsAny(p.name, `*?[\`) }

// stem returns a word that a mangled name must contain if any of its spellings
// is to match, or "". That is the identifier that starts the pattern, unless it
// may be one that mangling abbreviates.
func (p *pattern) stem() string {
	rest := strings.TrimLeftFunc(p.name, func(r rune) bool {
		return r == '_' || r < utf8.RuneSelf && (unicode.IsLetter(r) || unicode.IsDigit(r))
	})
	word := strings.TrimSuffix(p.name, rest)
	if strings.HasPrefix("std", word) || strings.HasPrefix("operator", word) || strings.ContainsAny(rest, " -") {
		return ""
	}
	return word
}

// inModule reports whether the pattern applies in a module. A library also
// answers to its name up to ".so", and to that with any part of its version.
func (p *pattern) inModule(name string) bool {
	if p.module == "" {
		return true
	}
	if name != p.lastModule || name == "" {
		match := glob(p.module, name) || strings.Contains(name, ".so") && glob(p.module+".*", name)
		p.lastModule, p.inLast = name, match != p.exceptModule
	}
	return p.inLast
}

// glob matches s against a pattern with *, ?, […] and \. Unlike in path.Match,
// a slash is not special, since Go's names have them, and neither is a bracket
// that is never closed.
func glob(pattern, s string) bool {
	var afterStar, retry string
	starred := false
	for s != "" {
		if pattern != "" && pattern[0] == '*' {
			pattern = pattern[1:]
			if pattern == "" {
				return true
			}
			starred, afterStar, retry = true, pattern, s
			continue
		}
		r, size := utf8.DecodeRuneInString(s)
		if rest, ok := matchOne(pattern, r); ok {
			pattern, s = rest, s[size:]
			continue
		}
		if !starred {
			return false
		}
		_, size = utf8.DecodeRuneInString(retry)
		retry = retry[size:]
		pattern, s = afterStar, retry
	}
	return strings.Trim(pattern, "*") == ""
}

// matchOne matches r against the first element of pattern.
func matchOne(pattern string, r rune) (rest string, ok bool) {
	switch {
	case pattern == "":
		return "", false
	case pattern[0] == '?':
		return pattern[1:], true
	case pattern[0] == '\\' && len(pattern) > 1:
		pattern = pattern[1:]
	case pattern[0] == '[':
		body, negated := strings.CutPrefix(pattern[1:], "!")
		if end := strings.IndexByte(body[min(1, len(body)):], ']'); end >= 0 {
			return body[end+2:], inClass(body[:end+1], r) != negated
		}
	}
	want, size := utf8.DecodeRuneInString(pattern)
	return pattern[size:], want == r
}

func inClass(class string, r rune) bool {
	for class != "" {
		low, size := utf8.DecodeRuneInString(class)
		high := low
		if class = class[size:]; len(class) > 1 && class[0] == '-' {
			high, size = utf8.DecodeRuneInString(class[1:])
			class = class[1+size:]
		}
		if low <= r && r <= high {
			return true
		}
	}
	return false
}
