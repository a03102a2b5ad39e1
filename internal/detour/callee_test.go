package detour

import (
	"testing"

	"github.com/ktext/ktext/arch"
)

func TestNumbersAreUsedAgainButNotConfused(t *testing.T) {
	var c callees
	var last uint32
	for i := range 1000 {
		h := &Hook{}
		h.live.Store(true)
		number, err := c.number(h, 0, arch.Env{})
		if err != nil || c.find(number).hook != h || i > 0 && c.find(last) != nil || c.used != 1 {
			t.Fatalf("round %d: number %#x after %#x, %d used, %v", i, number, last, c.used, err)
		}
		h.live.Store(false)
		c.sweep()
		last = number
	}
}
