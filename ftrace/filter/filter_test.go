package filter

import (
	"bytes"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/ktext/ktext/internal/testenv"
	"github.com/ktext/ktext/target"
)

type object struct {
	target.Object
	name  string
	funcs []target.Func
}

func (o *object) Name() string         { return o.name }
func (o *object) Funcs() []target.Func { return o.funcs }

var objects = []target.Object{
	&object{name: "prog", funcs: []target.Func{
		{Name: "read_all"}, {Name: "write_all", Aliases: []string{"put"}}, {Name: "_ZN2ns3VecIiEixEm"},
		{Name: "net/http.(*Server).Serve"}, {Name: "_ZN4core3fmt5write17h0123456789abcdefE"},
	}},
	&object{name: "libz.so.1.2", funcs: []target.Func{{Name: "read_block"}, {Name: "_ZNSaIcEC1Ev"}}},
}

// choose returns the numbers of the functions that patterns choose.
func choose(patterns ...string) (string, error) {
	f, err := New(patterns...)
	if err != nil {
		return "", err
	}
	chosen, index := "", 0
	for _, o := range objects {
		for _, fn := range o.Funcs() {
			if index++; f.Match(o.Name(), &fn, index) {
				chosen += fmt.Sprint(index)
			}
		}
	}
	return chosen, f.Check(objects...)
}

func TestPatterns(t *testing.T) {
	for patterns, want := range map[string]string{
		"read*": "16", "*_all": "12", "put": "2", "[p-r]??": "2", "[!r]*_all": "2", "3": "3",
		"read*,!read_all": "6", "!read*": "23457", "!read*,read_all": "123457", "*,!2": "134567",
		"std::allocator::allocator": "7", "st*": "7",
		"read*:mod:./prog": "1", "read*:mod:libz": "6", "read*:mod:libz.so.1": "6", ":mod:lib*": "67", "read*:mod:!libz": "1",
		"ns::Vec::operator[]": "3", "ns::Vec<int>::operator[](unsigned long)": "3", "_ZN2ns*": "3", "ns::*": "3",
		"*,!ns::*": "124567", "_ZN2ns*,ns::Vec::operator[]": "3", "ns::Vec::operator[],*:mod:./prog": "12345",
		"net*Serve": "4", "net/http.(*Server).Serve": "4", "core::fmt::write": "5",
	} {
		if got, err := choose(strings.Split(patterns, ",")...); got != want || err != nil {
			t.Errorf("%s chose %s (%v), want %s", patterns, got, err, want)
		}
	}
}

func TestBadPatterns(t *testing.T) {
	for pattern, want := range map[string]string{
		"raed_all":                           "did you mean read_all?",
		"read":                               "did you mean read_all or read_block?",
		"zzz\x1b":                            `no function matches "zzz\x1b"`,
		"*:mod:prig":                         "did you mean prog?",
		"x:mod:":                             "names no module",
		"!":                                  "names no function",
		"0":                                  "count from 1",
		"8":                                  "no site number 8",
		strings.Repeat("x", MaxPatternLen+1): "longer than",
	} {
		if _, err := choose(pattern); !errors.Is(err, syscall.EINVAL) || !strings.Contains(err.Error(), want) {
			t.Errorf("%.20q: %v, want %s", pattern, err, want)
		}
	}
}

func TestNoMatchSaysWhereElseToLook(t *testing.T) {
	f, _ := New("main")
	err := f.CheckLoaded(&object{name: "env", funcs: []target.Func{{Name: "sub_1000"}}})
	if err == nil || !strings.Contains(err.Error(), "env is stripped") || !strings.Contains(err.Error(), "add :mod:") {
		t.Error(err)
	}
}

func TestReadList(t *testing.T) {
	const clean = "a*\n!{lambda()#1}\nb\n"
	const saved = "# chosen\r\n\r\n  a*\t# why\r\n!{lambda()#1}\r\nb"
	files := []string{clean, saved, "\ufeff" + saved, strings.ReplaceAll(clean, "\n", "\r")}
	for _, order := range []unicode.Endianness{unicode.LittleEndian, unicode.BigEndian} {
		wide, _ := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(saved)
		files = append(files, wide)
	}
	for _, file := range files {
		if got, err := ReadList(strings.NewReader(file)); err != nil || !slices.Equal(got, strings.Fields(clean)) {
			t.Errorf("%q: %q, %v", file, got, err)
		}
	}
	if got, err := ReadList(strings.NewReader(`s == "a #1" # "why`)); err != nil || !slices.Equal(got, []string{`s == "a #1"`}) {
		t.Errorf("a quoted #: %q, %v", got, err)
	}
	for _, file := range []string{"\x7fELF\x00", strings.Repeat("x", 2*MaxPatternLen), strings.Repeat("x\n", MaxPatterns+1)} {
		if _, err := ReadList(strings.NewReader(file)); err == nil {
			t.Errorf("%.10q… was accepted", file)
		}
	}
}

func FuzzFilter(f *testing.F) {
	f.Add([]byte("read*\n![a-c]?:mod:!lib*\r\n3 # third"))
	f.Add([]byte("\xff\xfea\x00*\x00"))
	f.Fuzz(func(t *testing.T, file []byte) {
		testenv.CapMemory(t, 64<<20)
		patterns, _ := ReadList(bytes.NewReader(file))
		if _, err := choose(patterns...); err != nil && strings.ContainsAny(err.Error(), "\n\x1b") {
			t.Errorf("error is not one plain line: %q", err)
		}
	})
}

// FuzzGlob compares with path.Match, where their syntax is the same.
func FuzzGlob(f *testing.F) {
	f.Add("a*[b-d]?*e", "axxbcbye")
	f.Add(`*\**ab`, "x*aab")
	f.Fuzz(func(t *testing.T, pattern, s string) {
		got := glob(pattern, s)
		differs := strings.ContainsFunc(pattern+s, func(r rune) bool { return r > '~' || strings.ContainsRune("/!^", r) }) ||
			strings.Contains(pattern, "[") && strings.Contains(pattern, `\`)
		if want, err := path.Match(pattern, s); err == nil && !differs && got != want {
			t.Errorf("glob(%q, %q) = %v", pattern, s, got)
		}
	})
}
