package process_test

import (
	"testing"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/target"
)

func TestCallStartsWithAnEmptyX87Stack(t *testing.T) {
	r := start(t, subject(t, "subject"), "x87").expect("ready").attach()
	r.stop(func(s target.Space) {
		if got := get(s.Call(arch.Callee{Addr: symbol(s, "eight")})); got != 8 {
			t.Errorf("eight() = %#x", got)
		}
	})
	r.in.Close()
	r.finish()
}
