//go:build linux && amd64

package cli_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/ktext/ktext/internal/testenv"
)

// whoAndWhen is what differs from one run to the next.
var whoAndWhen = regexp.MustCompile(`(?m)^\d+\.\d{9} \d+/\d+ |"time_ns":\d+,"pid":\d+,"tid":\d+,|\+0x[0-9a-f]+`)

func TestProbe(t *testing.T) {
	program := testenv.AMD64.Build(t, "fetch", "-O2", "-g", "testdata/fetch.c")
	list := filepath.Join(t.TempDir(), "probes.txt")
	if err := os.WriteFile(list, []byte("\ufeff# from Windows\r\n\r\np:v visit\r\nr:p price\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		name         string
		args         []string
		prints, hits string
	}{
		{
			"types",
			[]string{"-e", `p:v visit d=+0($arg1):s16 b=+2($arg1):b3@2/8 l=+3($arg1):u8[3] n=+0(+8($arg1)):string m=+0(+8(+16(%di))):string ` +
				`bad=+0(+16(+16($arg1))) g=$arg7:u8 G=@generation:u32 from=$stack0:symbol $comm \7:u8`},
			"-30", `v: d=-7 b=3 l={1,2,3} n="first" m="la\x1bst" bad=(unavailable) g=7 G=41 from="main" arg10="fetch" arg11=7`,
		},
		{
			"filter in the target",
			[]string{"-e", "p:p price n=$arg1:s32 if n >= -1 && n < 1", "--format", "json"},
			"-30", `{"probe":"p","args":{"n":-1}}` + "\n" + `{"probe":"p","args":{"n":0}}`,
		},
		{"return", []string{"-e", "r:p price n=$arg1:s8 v=$retval:s64 if v == 40"}, "-30", "p: n=4 v=40"},
		{
			"count",
			[]string{"--count", "--format", "json", "-e", "p:a price n=%di:s64 if n < 0", "-e", `p:b visit s=+0(+8($arg1)):string if s != "first"`},
			"-30", `{"probe":"a","hits":5,"missed":0,"mode":"action"}` + "\n" + `{"probe":"b","hits":0,"missed":0,"mode":"handler"}`,
		},
		{
			"traps from a file",
			[]string{"--count", "--mode", "trap", "--format", "json", "--event-file", list},
			"-30", `{"probe":"v","hits":1,"missed":0,"mode":"trap"}` + "\n" + `{"probe":"p","hits":10,"missed":0,"mode":"trap"}`,
		},
		{
			"probe point",
			[]string{"--format", "json", "-e", `process("fetch").function("vis*").return $g name=$item->next->name $return`},
			"-30", `{"probe":"process(\"fetch\").function(\"visit\").return","args":{"g":7,"name":"la\u001bst","return":20}}`,
		},
		{
			"both syntaxes counted",
			[]string{"--count", "--format", "json", "-e", `process.function("price")`, "-e", "r:v visit"},
			"-30", `{"probe":"v","hits":1,"missed":0,"mode":"handler"}` + "\n" + `{"probe":"process.function(\"price\")","hits":10,"missed":0,"mode":"action"}`,
		},
		{"redirect", []string{"--redirect", "price=taxed,real_price"}, "-20", ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "hits")
			got := outcomeOf(t, command(t, append(append([]string{"probe", "-o", path}, c.args...), "--", program)...))
			if want := (outcome{c.prints + "\n", "", 3}); got != want {
				t.Errorf("got %+v, want %+v", got, want)
			}
			hits, err := os.ReadFile(path)
			if got := strings.TrimSpace(whoAndWhen.ReplaceAllString(string(hits), "")); err != nil || got != c.hits {
				t.Errorf("%v\ngot  %s\nwant %s", err, got, c.hits)
			}
		})
	}
}

func TestRedirectThatWouldBreakACallerIsRefused(t *testing.T) {
	for flag, says := range map[string]string{"-fipa-ra": "one counts on it to leave %", "-fno-ipa-ra": ""} {
		program := testenv.AMD64.Build(t, "callers", "-O2", flag, "../internal/reliance/testdata/callers.c")
		got := outcomeOf(t, command(t, "probe", "--redirect", "kept_in_a_loop=noisy", "--", program))
		if !strings.Contains(got.stderr, says) || (says == "") != (got.status == 0 && got.stdout == "0\n1\n") {
			t.Errorf("%s: got %+v", flag, got)
		}
	}
}

func TestProbeRefusalsRunNothingAndKeepTheOutput(t *testing.T) {
	program := testenv.AMD64.Build(t, "fetch", "-O2", "testdata/fetch.c")
	for says, args := range map[string][]string{
		"did you mean price":        {"-e", "p prise"},
		"middle of the instruction": {"-e", "p price+1"},
		"not a kernel":              {"-e", "p price", "-e", "process.*"},
		"names data":                {"-e", "p generation"},
		"no register":               {"-e", "p price %x9"},
		"no function pointer":       {"--redirect", "price=taxed,nothing"},
		"FROM=TO":                   {"--redirect", "price"},
	} {
		path := filepath.Join(t.TempDir(), "hits")
		if err := os.WriteFile(path, []byte("precious"), 0o600); err != nil {
			t.Fatal(err)
		}
		got := outcomeOf(t, command(t, append(append([]string{"probe", "-o", path}, args...), "--", program)...))
		if kept, _ := os.ReadFile(path); got.status == 0 || got.stdout != "" || !strings.Contains(got.stderr, says) || string(kept) != "precious" {
			t.Errorf("%q: got %+v and the file %q; want a refusal about %q", args, got, kept, says)
		}
	}
}
