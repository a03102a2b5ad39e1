package agent

import (
	"math/rand/v2"
	"testing"
)

func TestEventsKeepTheirTimeWhereItsLowBitsWrap(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 1000 {
		want := Event{random.Uint64()<<clockBits + random.Uint64N(100) - 50, random.Uint64N(1 << 48), random.Uint32N(MaxTag + 1)}
		first, second := want.SP>>32<<clockBits|want.Ticks%(1<<clockBits), want.SP<<32|wide|uint64(want.Tag)
		d := decoder{want.Ticks + random.Uint64N(200) - 100, 1<<48 - 1}
		if got := d.event(first, second); got != want {
			t.Fatalf("%#x is read as %#x", want, got)
		}
	}
}
