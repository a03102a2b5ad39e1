package archtest_test

import (
	"fmt"

	"github.com/ktext/ktext/arch/archtest"
	"github.com/ktext/ktext/arch/x86"
)

// In a test, call archtest.Test(t, port) instead.
func ExampleCheck() {
	port := archtest.Port{
		Backend: x86.Backend{},
		Samples: []archtest.Sample{{Name: "five nops", Code: []byte{0x90, 0x90, 0x90, 0x90, 0x90, 0xc3}}},
		Insns:   [][]byte{{0x74, 0x40}}, // je
		// During a live change, the backend may put test $n,%eax at a site.
		Idle: func(insn []byte) bool { return insn[0] == 0xa9 },
	}
	fmt.Println(archtest.Check(port))
	// Output: <nil>
}
