//go:build linux && (amd64 || arm64 || ppc64le)

package suite

import (
	"errors"
	"strings"
	"testing"

	"github.com/ktext/ktext/internal/testenv"
	"github.com/ktext/ktext/kprobes"
)

// need is what a program asks of its target beyond one thread in one process.
type need uint8

const (
	jumps  need = iota + 1 // under qemu-user, whose traps are too weak for it
	kernel                 // more than qemu-user offers
)

// groups lists runs of the programs in testdata, whose CASEs are the hard cases.
var groups = []struct {
	name  string
	files []string // the program, then its libraries
	cases string
	need  need
}{
	{"plain", []string{"hard", "libplug.so"}, "plain deep libraries never_returns", 0},
	{"signals", []string{"hard"}, "signals traps", 0},
	{"static", []string{"static"}, "plain", 0},
	{"exceptions", []string{"throws"}, "exceptions", 0},
	{"threads", []string{"hard"}, "threads", jumps},
	{"masks", []string{"hard"}, "masks", jumps},
	{"cancel", []string{"throws"}, "cancel", kernel},
	{"children", []string{"hard"}, "clones forks replaces_itself", kernel},
	{"go", []string{"gopher"}, "", kernel},
}

func TestHardCases(t *testing.T) {
	each(t, func(t *testing.T, m machine) {
		for _, g := range groups {
			if g.need == kernel && !m.Native() {
				continue // see TestWhatAStubCannotDo
			}
			t.Run(g.name, func(t *testing.T) {
				subjects, tiers := m.subjects(t, g.files...), tiers
				if g.name != "plain" {
					tiers = affordableTiers()
				}
				for _, tier := range tiers {
					if g.need == jumps && tier.mode == kprobes.Trap && !m.Native() {
						continue
					}
					t.Run(tier.name, func(t *testing.T) {
						r := m.launch(t, g.files[0], strings.Fields(g.cases)...)
						w := tier.watch(r, subjects)
						r.finish()
						w.check()
					})
				}
			})
		}
	})
}

func TestThousandsOfThreadsAndFrames(t *testing.T) {
	if inGuest() {
		t.Skip("a guest is too slow, and has its share in TestHardCases")
	}
	for _, tier := range []tier{actionTier, graphTier} {
		r := here.launch(t, "hard", "thousands", "short_threads", "recursion")
		w := tier.watch(r, here.subjects(t, "hard"))
		r.finish()
		w.check()
	}
}

func TestAStubsThreadsMayComeAndGoForEver(t *testing.T) {
	if inGuest() {
		t.Skip("a guest has no emulator")
	}
	m := machine{testenv.PPC64}
	for _, tier := range []tier{actionTier, graphTier} {
		r := m.launch(t, "hard", "threads_on_fresh_stacks")
		w := tier.watch(r, m.subjects(t, "hard"))
		r.finish()
		w.check()
	}
}

// The program is let go, runs on correctly, and the target says why.
func TestWhatAStubCannotDo(t *testing.T) {
	if inGuest() {
		t.Skip("a guest has no emulator")
	}
	m := machine{testenv.PPC64}
	refused := func(t *testing.T, err error) {
		if t.Log(err); !errors.Is(err, errors.ErrUnsupported) {
			t.Error("that is no refusal")
		}
	}
	for name, tiers := range map[string][]tier{
		"forked":              {trapTier, actionTier, returnTier},
		"becomes_the_shell":   {trapTier, actionTier},
		"threads_without_tls": {trapTier},
		"sleeping_calls":      {trapTier, postTier},
	} {
		for _, tier := range tiers {
			t.Run(name+"/"+tier.name, func(t *testing.T) {
				r := m.launch(t, "hard", name)
				tier.watch(r, []subject{{"hard", "p_leaf"}, {"hard", "p_sleeps"}})
				r.finish()
				<-r.Done()
				refused(t, r.Err())
			})
		}
	}
	t.Run("go", func(t *testing.T) {
		_, err := m.open(t, build(t, m.Toolchain, "gopher"))
		refused(t, err)
	})
}
