// Package names spells the names of symbols for people.
package names

import (
	"encoding/json"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/ianlancetaylor/demangle"
)

// A short mangled name can stand for an exponentially long one.
const maxDemangledLog2 = 14

// Mangled reports whether name looks like a C++ or Rust symbol.
func Mangled(name string) bool {
	return len(name) > 2 && name[0] == '_' && (name[1] == 'Z' || name[1] == 'R')
}

// Demangle returns a C++ or Rust name as its source spells it, with its
// parameters. Any other name is returned as it is.
func Demangle(name string) string {
	if !Mangled(name) {
		return name
	}
	return demangle.Filter(name, demangle.MaxLength(maxDemangledLog2))
}

// Short is [Demangle] without the parameters and template arguments.
func Short(name string) string {
	if !Mangled(name) {
		return name
	}
	return demangle.Filter(name, demangle.MaxLength(maxDemangledLog2), demangle.NoParams, demangle.NoTemplateParams)
}

// Printable escapes whatever in s a terminal would act on or not show: control
// characters, line ends, changes of direction and invalid UTF-8.
func Printable(s string) string {
	plain := 0
	for plain < len(s) && ' ' <= s[plain] && s[plain] <= '~' {
		plain++
	}
	if plain == len(s) {
		return s
	}
	var b strings.Builder
	for s != "" {
		r, n := utf8.DecodeRuneInString(s)
		if r != utf8.RuneError && strconv.IsPrint(r) {
			b.WriteString(s[:n])
		} else {
			quoted := strconv.QuoteToASCII(s[:n])
			b.WriteString(quoted[1 : len(quoted)-1])
		}
		s = s[n:]
	}
	return b.String()
}

// AppendJSON appends s as a JSON string on which a terminal does not act.
func AppendJSON(b []byte, s string) []byte {
	if !strings.ContainsFunc(s, func(r rune) bool { return r < ' ' || r > '~' || r == '"' || r == '\\' }) {
		return append(append(append(b, '"'), s...), '"')
	}
	quoted, _ := json.Marshal(s) // a string always has an encoding
	// JSON allows DEL and the C1 controls as they are, but a terminal acts on them.
	for _, r := range string(quoted) {
		if r >= 0x7f && r <= 0xffff && !strconv.IsPrint(r) {
			b = append(append(b, `\u`...), strconv.FormatInt(0x10000+int64(r), 16)[1:]...)
		} else {
			b = append(b, string(r)...)
		}
	}
	return b
}
