package agent

import (
	"testing"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/arch/all"
	"github.com/ktext/ktext/arch/x86"
)

// hitCost returns how many instructions a probe adds for a thread that has been
// there before. Such a thread takes none of the routine's branches.
func hitCost(t *testing.T, e arch.Emitter, kind Kind) int {
	const at = 0x7f12_3456_0000
	a := &shared{Config: Config{Emitter: e}}
	a.private.Start, a.headerRegion.Start = 0x7e98_7654_0000, 0x7e98_7650_0000
	r, err := a.Compile(at, Job{Kind: kind}, arch.Env{})
	if err != nil {
		t.Fatal(err)
	}
	stub, err := e.AppendInvoke(nil, at-0x100, r.Entry, 1, arch.Env{})
	if err != nil {
		t.Fatal(err)
	}
	n := 2 // the jumps to the stub and back
	for _, code := range [][]byte{e.AppendLeave(stub, 0, arch.Env{}), r.Code[r.Entry-at:]} {
		for len(code) > 0 {
			in, ok := e.Decode(code, at)
			if !ok {
				t.Fatalf("cannot decode %x", code)
			}
			if n, code = n+1, code[in.Len:]; !in.FallsThrough() {
				break
			}
		}
	}
	return n
}

func TestHitsCostUnderTwiceThoseOfX86(t *testing.T) {
	for name, kind := range map[string]Kind{"counted hit": Count, "recorded event": Mark} {
		limit := 2 * hitCost(t, x86.Backend{}, kind)
		for _, b := range all.Backends() {
			if e, ok := b.(arch.Emitter); ok {
				n := hitCost(t, e, kind)
				t.Logf("%s: %d instructions a %s", b.Info().Name, n, name)
				if n > limit {
					t.Errorf("that is more than %d", limit)
				}
			}
		}
	}
}
