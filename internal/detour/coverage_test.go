//go:build linux && amd64

package detour_test

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ktext/ktext/internal/detour"
	"github.com/ktext/ktext/internal/testenv"
	"github.com/ktext/ktext/target"
)

// hookFunctions counts the entries and exits of every function, by jumps only.
// It returns the share of functions that got their entry, and all their hooks.
func (s *session) hookFunctions(o target.Object) (entries, whole float64) {
	var all []*detour.Hook
	var funcs [][]*detour.Hook
	count := &detour.Count{}
	s.must(s.Do(func() error {
		for fn, f := range o.Funcs() {
			if f.Traits&target.Fragment != 0 {
				continue
			}
			shape, err := s.Shape(o, fn)
			if err != nil {
				funcs = append(funcs, nil)
				continue
			}
			hooks := []*detour.Hook{{Object: o, Addr: shape.Entry, Action: count, Flags: detour.Optional, Traps: detour.Never}}
			for _, exit := range shape.Exits {
				hooks = append(hooks, &detour.Hook{Object: o, Addr: exit.Addr, Action: count, Flags: detour.Optional | detour.Last | detour.IfTaken, Traps: detour.Never})
			}
			funcs, all = append(funcs, hooks), append(all, hooks...)
		}
		return s.Change(all, nil)
	}))
	for _, hooks := range funcs {
		jumps := 0
		for i, h := range hooks {
			if tier, why := h.Placement(); tier == detour.Jump && i == jumps {
				jumps++
			} else if tier != detour.Jump {
				s.tb.Log(i == 0, why)
			}
		}
		if jumps > 0 {
			entries++
		}
		if jumps > 0 && jumps == len(hooks) {
			whole++
		}
	}
	return 100 * entries / float64(len(funcs)), 100 * whole / float64(len(funcs))
}

func TestJumpsFitInRealPrograms(t *testing.T) {
	const sql = "with recursive n(i) as (select 1 union all select i+1 from n limit 3000) select sum(i), group_concat(i%7) from n group by i%5"
	gofmt := filepath.Join(strings.TrimSpace(testenv.Output(t, exec.Command("go", "env", "GOROOT"))), "bin", "gofmt")
	for _, c := range []struct {
		module, pkg string
		command     []string
	}{
		{"libc.so", "sqlite3", []string{"/usr/bin/sqlite3", ":memory:", sql}},
		{"libsqlite3.so", "sqlite3", []string{"/usr/bin/sqlite3", ":memory:", sql}},
		{"python3", "python3", []string{"/usr/bin/python3", "-c", "import json, re; print(json.dumps(re.findall('a+', 'banaana')))"}},
		{"gofmt", "Go", []string{gofmt, "engine.go"}},
	} {
		t.Run(c.module, func(t *testing.T) {
			testenv.File(t, c.command[0], c.pkg)
			want := strings.TrimSpace(testenv.Output(t, exec.Command(c.command[0], c.command[1:]...)))
			s := launch(t, c.command[0], c.command[1:]...)
			var entries, whole float64
			for _, m := range s.modules {
				if strings.HasPrefix(m.Object.Name(), c.module) {
					entries, whole = s.hookFunctions(m.Object)
				}
			}
			t.Logf("jumps at %.2f%% of entries, and at the entry and every exit of %.2f%% of functions", entries, whole)
			if entries < 98 || whole < 97 {
				t.Error("too few jumps")
			}
			if got := s.finish(); got != want {
				t.Errorf("the output differs:\n%s", got)
			}
		})
	}
}
