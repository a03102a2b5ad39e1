package tapset_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/ktext/ktext/kprobes"
	"github.com/ktext/ktext/kprobes/events"
	"github.com/ktext/ktext/kprobes/tapset"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal(t testing.TB, got, want []string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("got:\n%s\nwant:\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

// recording is a set, and a line for each of its events.
type recording struct {
	*tapset.Set
	lines []string
}

func record(t testing.TB, session *kprobes.Session, aliases []tapset.Alias, lines ...string) *recording {
	t.Helper()
	r := new(recording)
	specs, err := tapset.Parse(lines...)
	check(t, err)
	r.Set, err = tapset.Register(session, specs, tapset.Options{Aliases: aliases, Emit: func(e *events.Event) {
		line := e.Probe
		for _, a := range e.Args {
			line += " " + a.Name + "=" + a.String()
		}
		r.lines = append(r.lines, line)
	}})
	check(t, err)
	return r
}

// refused checks that each spec gets a line with the given words.
func refused(t testing.TB, session *kprobes.Session, aliases []tapset.Alias, specs map[string]string) {
	t.Helper()
	for line, says := range specs {
		_, err := tapset.Register(session, must(tapset.Parse(line)), tapset.Options{Aliases: aliases})
		if err == nil || !strings.Contains(err.Error(), says) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%s: got %v, want a line about %q", line, err, says)
		}
	}
}
