//go:build linux && amd64

package tapset_test

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ktext/ktext/internal/testenv"
	"github.com/ktext/ktext/kprobes/tapset"
)

func TestInlinedCopiesCountExactlyOrSayWhyNot(t *testing.T) {
	count := func(t *testing.T, build ...string) map[string]tapset.Total {
		program := filepath.Join(t.TempDir(), "copies")
		testenv.Output(t, exec.CommandContext(t.Context(), testenv.Tool(t, build[0], build[0]), append(build[1:], "-g", "-o", program, "testdata/copies.c")...))
		session, finish := launch(t, program)
		set := must(tapset.Register(session, must(tapset.Parse(`process.function("in_*")`)), tapset.Options{}))
		finish()
		totals := map[string]tapset.Total{}
		for _, total := range set.Totals() {
			totals[total.Probe] = total
		}
		return totals
	}
	calls := count(t, "gcc", "-O0", "-Dalways_inline=noinline", "-w")
	for _, build := range []string{"gcc -O1", "gcc -O2", "gcc -O3", "gcc -Os", "gcc -O2 -gdwarf-4", "clang -O2"} {
		t.Run(build, func(t *testing.T) {
			exact, totals := 0, count(t, strings.Fields(build)...)
			for name, want := range calls {
				got := totals[name]
				if len(got.Skipped) == 0 {
					exact++
				}
				// Clang describes the copies in an unrolled loop as a single one.
				if strings.HasPrefix(build, "clang") && strings.Contains(name, "unrolled") {
					continue
				}
				if got.Hits > want.Hits || got.Hits < want.Hits && len(got.Skipped) == 0 {
					t.Errorf("%s has %d hits for %d calls, and left out %v", name, got.Hits, want.Hits, got.Skipped)
				}
			}
			if exact == 0 || strings.HasPrefix(build, "gcc") && exact < 5 || len(calls) != 6 {
				t.Errorf("only %d of %d functions are counted", exact, len(calls))
			}
		})
	}
}
