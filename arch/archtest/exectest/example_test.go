package exectest_test

import (
	"fmt"

	"github.com/ktext/ktext/arch/archtest"
	"github.com/ktext/ktext/arch/archtest/exectest"
	"github.com/ktext/ktext/arch/arm64"
)

// In a test, call exectest.Test(t, port, "qemu-aarch64") instead.
func ExampleCheck() {
	const nop, ret = "\x1f\x20\x03\xd5", "\xc0\x03\x5f\xd6"
	port := archtest.Port{
		Backend:  arm64.Backend{},
		Samples:  []archtest.Sample{{Name: "two nops", Code: []byte(nop + nop + ret), Site: 4}},
		Flags:    map[string]uint64{"cpsr": 0xf000_0000},
		Volatile: []string{"x9", "x16", "x17"},
	}
	fmt.Println(exectest.Check(port, "qemu-aarch64"))
}
