//go:build linux && amd64

package tapset_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/ktext/ktext/internal/testenv"
	"github.com/ktext/ktext/kprobes"
	"github.com/ktext/ktext/kprobes/events"
	"github.com/ktext/ktext/kprobes/tapset"
	"github.com/ktext/ktext/target/process"
)

// launch holds a program at its start. finish runs it to its end, which must be good.
func launch(t *testing.T, args ...string) (session *kprobes.Session, finish func()) {
	program := must(process.Launch(exec.CommandContext(t.Context(), args[0], args[1:]...)))
	session = must(kprobes.New(program))
	t.Cleanup(func() { check(t, session.Close()); check(t, session.Err()); check(t, program.Close()) })
	return session, func() {
		check(t, program.Resume())
		if status, err := program.Wait(); err != nil || status != 0 {
			t.Errorf("the program ended with %v, %v", status, err)
		}
	}
}

func buildShop(t *testing.T, flags ...string) string {
	return testenv.AMD64.Build(t, "shop", append(flags, "testdata/shop.c")...)
}

func TestValues(t *testing.T) {
	shop, sale := buildShop(t, "-O2", "-g"), testenv.AMD64.Build(t, "libsale.so.1", "-O2", "-g", "-shared", "-fPIC", "testdata/sale.c")
	link := filepath.Join(t.TempDir(), "link")
	check(t, os.Symlink(shop, link))
	for spec, want := range map[string][]string{
		`process("shop").function("sell") $item->code n=$item->next->name $item->stock s=$item->sizes[1]:x8 $note t=$note:string $rate`: {
			`process("shop").function("sell") item->code="c2" n="hat" item->stock=-4 s=0x8 note="gift" t="gift" rate=(unavailable)`,
			`process("shop").function("sell") item->code="h1" n=(unavailable) item->stock=3 s=0x6 note=0x0 t=(unavailable) rate=(unavailable)`,
		},
		`process.function("sell").return before=$item->stock $return r=returnval():u8 execname()`: {
			`process.function("sell").return before=-4 return=3 r=3 execname="shop"`,
			`process.function("sell").return before=3 return=-1 r=255 execname="shop"`,
		},
		`process.function("stack").return`: {
			`process.function("stack").return depth=0 return=0`,
			`process.function("stack").return depth=1 return=10`,
			`process.function("stack").return depth=2 return=20`,
		},
		`process("` + link + `").function("weigh")`: {
			`process("` + link + `").function("weigh") grams=100`,
			`process("` + link + `").function("weigh") grams=200`,
		},
		`process.function("tax") $price`: {`process.function("tax") price=4`, `process.function("tax") price=32`},
		`process.function("[pw]*").call`: {`process.function("pack").call grams=100`},
		`process.function("[ps][ah]*").return`: {
			`process.function("pack").return grams=100`, `process.function("ship").return grams=200`,
		},
		`process("libsale").function("disc*").return`: {
			`process("libsale").function("discount").return price=50 return=45`,
			`process("libsale").function("discount").return price=51 return=46`,
		},
	} {
		session, finish := launch(t, shop, sale)
		r := record(t, session, nil, spec)
		finish()
		check(t, r.Close())
		equal(t, r.lines, want)
	}
}

func TestNothingIsGuessedWithoutDebugInformation(t *testing.T) {
	session, finish := launch(t, buildShop(t, "-O2"))
	refused(t, session, nil, map[string]string{`process.function("weigh")`: "only DWARF"})
	r := record(t, session, nil, `process.function("pack")`, `process.function("tax") $price`)
	finish()
	check(t, r.Close())
	equal(t, r.lines, []string{`process.function("pack")`, `process.function("tax") price=(unavailable)`, `process.function("tax") price=(unavailable)`})
	if totals := r.Totals(); len(totals[0].Unavailable) != 0 || len(totals[1].Unavailable) != 1 {
		t.Errorf("totals: %+v", totals)
	}
}

func TestAliases(t *testing.T) {
	aliases := []tapset.Alias{
		{Name: "shop.handle", Points: []string{
			`process.function("pack") grams=$grams`, `process.function("ship") grams=$grams`, `process.function("burn")?`,
		}, Body: func(h *tapset.Hit) bool {
			h.Set("how", events.Value{Kind: events.Text, Text: h.Function})
			return true
		}},
		{Name: "shop.handle.heavy", Points: []string{`shop.handle _raw=$grams`}, Body: func(h *tapset.Hit) bool {
			h.Set("grams", events.Value{Kind: events.Unsigned, Number: h.Get("_raw").Number + 1})
			return h.Get("_raw").Number > 150
		}},
		{Name: "shop.sale", Arch: []string{"amd64"}, Points: []string{
			`process.function("vend")! n=$count`, `process.function("sell")! n=$rate`, `process.function("sell")! n=$count`, `process.function("main")`,
		}},
		{Name: "shop.sale", Arch: []string{"arm64"}, Points: []string{`process.function("main")`}},
		{Name: "_shop.hidden", Points: []string{`process.function("main")`}},
		{Name: "since", Points: []string{`process.function("pack"), process.function("ship") now=$grams`}, Body: func(h *tapset.Hit) bool {
			before, ok := h.Recall("grams")
			h.Remember("grams", h.Get("now"))
			h.Set("before", before)
			return ok
		}},
	}
	shop := buildShop(t, "-O2", "-g")
	session, finish := launch(t, shop)
	r := record(t, session, aliases, `since before g=$grams`, `*shop.*`, `nothing?`)
	finish()
	check(t, r.Close())
	equal(t, r.lines, []string{
		`shop.sale n=2`, `shop.sale n=1`, `shop.handle grams=100 how="pack"`, `shop.handle grams=200 how="ship"`,
		`shop.handle.heavy grams=201 how="ship"`, `since before=100 g=200`,
	})

	session, finish = launch(t, shop)
	specs := must(tapset.Parse(`shop.*`, `process.function("weigh")`, `process.function("[ws][et][ia]*").return`, `process("libnone").function("f")`))
	set := must(tapset.Register(session, specs, tapset.Options{Aliases: aliases}))
	placed := set.Totals()
	finish()
	var got []string
	for i, total := range set.Totals() {
		got = append(got, fmt.Sprint(total.Probe, " ", total.Hits, " ", placed[i].Mode, " ", len(total.Skipped)))
	}
	equal(t, got, []string{
		`shop.handle 2 handler 0`, `shop.handle.heavy 1 handler 0`, `shop.sale 2 action 0`, `process.function("weigh") 2 action 0`,
		`process.function("stack").return 3 handler 0`, `process.function("weigh").return 0 off 2`, `process("libnone").function("f") 0 off 0`,
	})
}

func TestRefusalsLeaveNoProbe(t *testing.T) {
	aliases := []tapset.Alias{
		{Name: "loop", Points: []string{"loop2"}}, {Name: "loop2", Points: []string{"loop?"}},
		{Name: "wide0", Points: []string{`process.function("pack")`}}, {Name: "deep0", Points: []string{"wide0"}},
		{Name: "hopeless", Points: []string{`process.function("vend")!, process.function("weigh").return!`}},
		{Name: "foreign", Arch: []string{"arm64"}, Points: []string{"wide0"}},
	}
	for i := range tapset.MaxDepth {
		aliases = append(aliases,
			tapset.Alias{Name: fmt.Sprint("wide", i+1), Points: slices.Repeat([]string{fmt.Sprint("wide", i)}, 2)},
			tapset.Alias{Name: fmt.Sprint("deep", i+1), Points: []string{fmt.Sprint("deep", i)}})
	}
	session, finish := launch(t, buildShop(t, "-O2", "-g"))
	refused(t, session, aliases, map[string]string{
		`loop`: "built on itself", `wide30`: "more than 16384 points", `deep32`: "more than 32 aliases",
		`hopeless`: "no candidate", `foreign`: "no such alias", `process.exit`: "not a kernel",
		`process.function("sel")`:                         "did you mean sell",
		`process.function("sell") $cuont`:                 "its parameters are (item, count, note, rate)",
		`process.function("sell") count`:                  "written $count",
		`process.function("sell") $item->price`:           "field price",
		`process.function("sell") $count:string`:          "not a string",
		`process.function("sell") $return`:                "ends in .return",
		`wide0, process.function("weigh").return`:         "has no return",
		`process.function("pack").return size=$return:u8`: "returns nothing",
	})
	if left := must(session.List()); len(left) > 0 {
		t.Errorf("probes are left: %v", left)
	}
	finish()
}

func TestIndirectFunctionIsNotItsResolver(t *testing.T) {
	session, finish := launch(t, testenv.Tool(t, "ls", "coreutils"), "/")
	plain := &kprobes.Probe{Module: "libc", Symbol: "strlen"}
	check(t, session.Register(plain))
	set := must(tapset.Register(session, must(tapset.Parse(`process("libc").function("strlen").call`)), tapset.Options{}))
	finish()
	if got := set.Totals()[0].Hits; got != plain.Hits() || got < 10 {
		t.Errorf("%d hits, and by the symbol %d", got, plain.Hits())
	}
}
