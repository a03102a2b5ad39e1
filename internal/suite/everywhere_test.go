//go:build linux && (amd64 || arm64 || ppc64le)

package suite

import (
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/internal/flow"
	"github.com/ktext/ktext/internal/testenv"
	"github.com/ktext/ktext/kprobes"
	"github.com/ktext/ktext/target"
)

// style is a kind of probe for any instruction.
type style string

var styles = []style{"action", "handler", "trap", "post"}

func (s style) probe(module string, addr uint64, seen *atomic.Uint64) *kprobes.Probe {
	p := &kprobes.Probe{Module: module, Addr: addr}
	switch s {
	case "handler":
		p.Pre = counter(seen)
	case "trap":
		p.Traps = kprobes.TrapsAlways
	case "post":
		p.Post = func(kprobes.Hit) { seen.Add(1) }
	}
	return p
}

func (s style) probes(module string, insns []arch.Insn) (points []kprobes.Point) {
	for _, in := range insns {
		points = append(points, s.probe(module, in.Addr, new(atomic.Uint64)))
	}
	return points
}

// instructions lists those of the chosen functions that may have a probe.
func (r *run) instructions(m target.Module, chosen func(name string) bool) (list []arch.Insn) {
	text := flow.New(m.Object, r.Backend().(arch.Prober)).Scan()
	for fn, f := range text.Funcs {
		if chosen(f.Name) {
			list = append(list, slices.DeleteFunc(text.Insns(nil, fn), func(in arch.Insn) bool {
				return in.Is(arch.Filler|arch.Pinned) || in.Flow == arch.Halt || text.Exclusive(in.Addr)
			})...)
		}
	}
	return list
}

// registerMost registers points but for those that are refused, if they are few.
func (r *run) registerMost(s *kprobes.Session, points []kprobes.Point, most int) []kprobes.Point {
	r.t.Helper()
	for ; ; most-- {
		err := s.Register(points...)
		bad, ok := errors.AsType[*kprobes.Error](err)
		if !ok || most == 0 {
			r.must(err)
			return points
		}
		r.t.Log(err)
		points = slices.Delete(points, bad.Index, bad.Index+1)
	}
}

// With a probe on each of their instructions, the hard cases still pass, and
// every style counts what the first does.
func TestEveryInstructionOfTheHardCases(t *testing.T) {
	each(t, func(t *testing.T, m machine) {
		for program, cases := range map[string]string{"hard": "plain", "throws": "exceptions"} {
			var want []kprobes.Count
			for _, style := range styles {
				t.Run(program+"/"+string(style), func(t *testing.T) {
					r := m.launch(t, program, cases)
					main := r.module(program)
					insns := r.instructions(main, isProbed)
					points := style.probes(program, insns)
					s := r.session(points...)
					r.finish()
					r.checkClean(s)
					counts, calls := kprobes.Counts(points...), r.expected()
					if want == nil {
						want = counts
					}
					for i, in := range insns {
						f := main.Object.Funcs()[target.FuncAt(main.Object.Funcs(), in.Addr)]
						if counts[i].Hits != want[i].Hits {
							t.Errorf("%s+%#x has %d hits, and had %d", f.Name, in.Addr-f.Start, counts[i].Hits, want[i].Hits)
						}
						if n, ok := calls[f.Name]; ok && in.Addr == f.Start+uint64(f.Local) && f.Name != "p_twin" {
							equal(t, f.Name, counts[i].Hits, n.calls+n.again)
						}
					}
				})
			}
		}
	})
}

// No CPU here checks endbr64, and libgcc looks for ld r2 only in some frames, so
// this looks at the bytes.
func TestLandingPadsAndTOCRestoresStayInPlace(t *testing.T) {
	each(t, func(t *testing.T, m machine) {
		r := m.launch(t, "hard", "plain")
		main, s := r.module("hard"), r.session()
		text := flow.New(main.Object, r.Backend().(arch.Prober)).Scan()
		var stay []arch.Insn
		for fn, f := range text.Funcs {
			if !isProbed(f.Name) {
				continue
			}
			for _, in := range text.Insns(nil, fn) {
				if in.Is(arch.Landing | arch.Pinned) {
					stay = append(stay, in)
					t.Log(f.Name, s.Register(&kprobes.Probe{Module: "hard", Addr: in.Addr}))
				}
			}
		}
		actionTier.watch(r, m.subjects(t, "hard"))
		r.must(r.Stop(func(spaces []target.Space) error {
			for _, in := range stay {
				found := make([]byte, in.Len)
				sure(spaces[0].Read(main.Bias+in.Addr, found))
				equal(t, "the instruction", string(found), string(text.Bytes(in.Addr)[:in.Len]))
			}
			return nil
		}))
		equal(t, "that there are some", len(stay) > 0, true)
		r.finish()
	})
}

func TestEveryInstructionOfRealLibraries(t *testing.T) {
	t.Run("libc", func(t *testing.T) {
		each(t, func(t *testing.T, m machine) { m.saturate(t, "libc.so.6", build(t, m.Toolchain, "hard"), "uses_libc") })
	})
	t.Run("libsqlite3", func(t *testing.T) {
		here.saturate(t, "libsqlite3.so", testenv.Tool(t, "sqlite3", "sqlite3"), ":memory:", `
			create table t(n integer primary key, s text);
			create index i on t(s);
			with recursive c(n) as (values(1) union all select n+1 from c limit 40) insert into t select n, printf('%x', n*n*7919) from c;
			update t set s = upper(s) where n%3 = 0;
			select n%4, avg(n), group_concat(s), json_group_array(n) from t where s like '%a%' group by 1 order by 2`)
	})
}

// saturate runs a program with a probe on every function of a library, and then
// with one on every instruction of the functions that it called, and of others.
func (m machine) saturate(t *testing.T, library, program string, args ...string) {
	plain := m.start(t, m.Command(t, program, args...))
	plain.finish()
	probed := func(points func(r *run, in target.Module) []kprobes.Point, most int) ([]kprobes.Point, []kprobes.Count) {
		r, err := m.open(t, program, args...)
		r.must(err)
		s := r.session()
		placed := r.registerMost(s, points(r, r.module(library)), most)
		r.finish()
		r.checkClean(s)
		equal(t, "the output", r.said.String(), plain.said.String())
		return placed, kprobes.Counts(placed...)
	}

	names := map[uint64]string{}
	entries, counts := probed(func(_ *run, in target.Module) (points []kprobes.Point) {
		for _, f := range in.Object.Funcs() {
			if entry := f.Start + uint64(f.Local); f.Traits&target.Fragment == 0 {
				points, names[entry] = append(points, &kprobes.Probe{Module: in.Object.Name(), Addr: entry}), strings.Clone(f.Name)
			}
		}
		return points
	}, 20)
	chosen, jumps := map[string]bool{}, 0
	for i, c := range counts {
		if c.Mode == kprobes.JumpToAction {
			jumps++
		}
		if c.Hits > 0 || i%(len(counts)/200) == 0 {
			chosen[names[entries[i].(*kprobes.Probe).Addr]] = true
		}
	}
	if t.Logf("%d of %d functions have a jump at their entry", jumps, len(names)); 100*jumps < 99*len(names) {
		t.Error("that is too few")
	}

	_, counts = probed(func(r *run, in target.Module) (points []kprobes.Point) {
		for _, insn := range r.instructions(in, func(name string) bool { return chosen[name] }) {
			points = append(points, &kprobes.Probe{Module: in.Object.Name(), Addr: insn.Addr})
		}
		return points
	}, 10)
	var hits uint64
	for _, c := range counts {
		hits += c.Hits
	}
	if t.Logf("%d probes in %d functions had %d hits", len(counts), len(chosen), hits); len(chosen) < 300 || hits < 50000 {
		t.Error("that is too few")
	}
}
