package tapset_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ktext/ktext/kprobes/events"
	"github.com/ktext/ktext/kprobes/tapset"
)

var spellings = map[string]string{
	"\tprocess.*\r": `process.*`,
	`module( "a-b" ).function("x*").inline !`:           `module("a-b").function("x*").inline!`,
	`process("/a b/\"c\"").function("f"),a.b?, c  $x y`: `process("/a b/\"c\"").function("f"), a.b?, c $x y`,
	`process.function("f").return $a->b.c[-1]:string`:   `process.function("f").return $a->b.c[-1]:string`,
	`kernel.function("f") n=returnval():s32 execname()`: `kernel.function("f") n=returnval():s32 execname()`,
}

func TestParse(t *testing.T) {
	for line, want := range spellings {
		if specs, err := tapset.Parse(line); err != nil || specs[0].String() != want {
			t.Errorf("%q gives %v, %v", line, specs, err)
		}
	}
}

func TestParseRefusals(t *testing.T) {
	many := "a"
	for i := range events.MaxArgs + 1 {
		many += fmt.Sprint(" $v", i)
	}
	for line, says := range map[string]string{
		``:                                   "expected kernel.function",
		`kernel.function(vfs_read)`:          "keep the shell",
		`kernel("a").function("f")`:          "expected",
		`module.function("f")`:               "expected",
		`module("[").function("f")`:          "syntax error",
		`a,`:                                 "expected",
		`a?$x`:                               "expected",
		`kernel.function("")`:                "empty",
		`kernel.function("f").returns`:       "no .returns",
		`kernel.function("f@fs/open.c")`:     "source file",
		"a $x->\x1b":                         "expected a value",
		`a x->y`:                             "start with $",
		`a $x $x`:                            "two values",
		"a $x" + strings.Repeat("->y", 17):   "at most 16",
		many:                                 "at most 128",
		strings.Repeat("a,", events.MaxLine): "longer than",
	} {
		if _, err := tapset.Parse(line); err == nil || !strings.Contains(err.Error(), says) || strings.ContainsAny(err.Error(), "\n\x1b") {
			t.Errorf("%.60q: got %v, want a line about %q", line, err, says)
		}
	}
}

// What is accepted has a spelling that means the same, and what is not gets one line.
func FuzzParse(f *testing.F) {
	for line := range spellings {
		f.Add(line)
	}
	f.Fuzz(func(t *testing.T, line string) {
		specs, err := tapset.Parse(line)
		if err != nil {
			if strings.ContainsFunc(err.Error(), func(r rune) bool { return r < ' ' }) {
				t.Fatalf("the error is not plain text: %q", err)
			}
			return
		}
		plain := specs[0].String()
		if again, err := tapset.Parse(plain); len(plain) <= events.MaxLine && (err != nil || again[0].String() != plain) {
			t.Fatalf("%q became %q, and then %v, %v", line, plain, again, err)
		}
	})
}
