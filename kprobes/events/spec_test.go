package events_test

import (
	"encoding/json"
	"strings"
	"testing"
	"unicode"

	"github.com/ktext/ktext/internal/testenv"
	"github.com/ktext/ktext/kprobes/events"
)

var goodSpecs = map[string]string{
	"p vfs_read": "p_vfs_read_0",
	"p:grp/name vfs_read+0x10 %ax $stack2:u32":            "name",
	"r16 libc.so.6:malloc $retval n=$arg1:s64":            "r_malloc_0",
	"p main.run%return $retval":                           "r_main_run_0",
	"p 0x401000 @0x500000:x16 @jiffies+8 \\-1":            "p_0x401000",
	"p:a f +8(-u16($arg1)):string[4] b=+0(%di):b3@2/8":    "a",
	"\tp:b  f  $comm \\\"a:b\" $stack0:symbol ":           "b",
	`p:c f n=$arg1:s8 s=$comm if n >= -3 && s != "x  y" `: "c",
}

func TestParseNamesEvents(t *testing.T) {
	for line, want := range goodSpecs {
		specs, err := events.Parse(line)
		if err != nil || specs[0].Name != want || !events.IsSpec(line) {
			t.Errorf("%q: got %v, %v; want the name %s", line, specs, err, want)
		}
	}
	specs, err := events.Parse("p:a f", "p:b g", "-:kprobes/a", "p:a h")
	if err != nil || len(specs) != 2 || specs[0].Name != "b" {
		t.Errorf("after a deletion: %v, %v", specs, err)
	}
	if events.IsSpec("process.exec") {
		t.Error("a probe point was taken for a spec")
	}
}

func TestParseSaysWhatIsWrong(t *testing.T) {
	deep := strings.Repeat("+0(", events.MaxDepth+1) + "%ax" + strings.Repeat(")", events.MaxDepth+1)
	for line, says := range map[string]string{
		"":                                  "empty",
		"q f":                               "must start with",
		"p":                                 "needs a symbol",
		"r0 f":                              "maxactive",
		"r f+4":                             "start of a function",
		"p f+x":                             "SYMBOL+OFFSET",
		"p 12ab":                            "not an address",
		"-:x":                               "nothing has that name",
		"p f $retval":                       "only a return probe",
		"p f+4 $arg1":                       "use a register",
		"p f $arg0":                         "numbered from 1",
		"p f a=%ax a=%bx":                   "taken",
		"p f 1a=%ax":                        "its name",
		"p f %ax:u7":                        "its type",
		"p f %ax:u8[2]":                     "in memory",
		"p f +0(%ax):u8[65]":                "from 1 to 64",
		"p f %ax:b8@4/8":                    "bit field",
		"p f $comm:u8":                      "must be string",
		"p f +0($comm)":                     "not a pointer",
		"p f " + deep:                       "more than 16",
		"p f %ax if":                        "filter must be",
		"p f %ax if n > 1":                  "no argument",
		"p f n=%ax:u8 if n > 256":           "does not fit",
		"p f n=%ax:u64 if n > -1":           "does not fit",
		"p f n=%ax if n>1 || n<9":           "filter must be",
		"p f s=$comm if s < a":              "cannot be compared",
		strings.Repeat("p", 1<<15):          "longer than",
		"p f" + strings.Repeat(" %ax", 129): "at most 128",
	} {
		if _, err := events.Parse(line); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("%.40q: got %.200v, want an error about %q", line, err, says)
		}
	}
}

func FuzzParse(f *testing.F) {
	for line := range goodSpecs {
		f.Add(line)
	}
	f.Fuzz(func(t *testing.T, line string) {
		testenv.CapMemory(t, 64<<20)
		specs, err := events.Parse(line)
		if err == nil && (len(specs) != 1 || specs[0].Name == "") || err != nil && strings.Contains(err.Error(), "\n") {
			t.Errorf("got %v, %q", specs, err)
		}
	})
}

// Text from a target stays text, and one line, in both formats.
func FuzzEventText(f *testing.F) {
	f.Add("plain")
	f.Add("\x1b[2J\n\"\\\u009b\u202e\xff\x7f")
	f.Fuzz(func(t *testing.T, text string) {
		e := events.Event{Probe: text, Args: []events.Arg{{Name: "s", Value: events.Value{Kind: events.Text, Text: text}}}}
		var decoded struct{ Args struct{ S string } }
		asJSON := e.AppendJSON(nil)
		if err := json.Unmarshal(asJSON, &decoded); err != nil || decoded.Args.S != string([]rune(text)) {
			t.Errorf("%s decodes as %q, %v", asJSON, decoded.Args.S, err)
		}
		if both := string(e.AppendLine(asJSON)); strings.ContainsFunc(both, unicode.IsControl) {
			t.Errorf("%q has a control character", both)
		}
	})
}
