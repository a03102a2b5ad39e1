package ppc64_test

import (
	"fmt"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/arch/ppc64"
)

// A call that left its module is followed by a restore of the TOC. Turning it
// off skips the restore, and leaves it for threads that are still in the call.
func Example() {
	b := ppc64.ELFv1
	text := arch.Code{Addr: 0x1000, Bytes: []byte{0x48, 0x00, 0x01, 0x01, 0xe8, 0x41, 0x00, 0x28}}
	site, _, _ := b.Recognize(text, arch.Query{Entry: 0x1000})
	for _, state := range []arch.State{{Kind: arch.Calling, Target: 0x8000}, {Kind: arch.Off}} {
		if err := b.Encode(text.Bytes, site, state); err != nil {
			fmt.Println(err)
		}
		first, _ := b.Disassemble(text.Bytes, 0x1000)
		second, _ := b.Disassemble(text.Bytes[4:], 0x1004)
		fmt.Printf("%s: %s; %s\n", state.Kind, first, second)
	}
	// Output:
	// calling: bl 0x8000; ld r2,40(r1)
	// off: b 0x1008; ld r2,40(r1)
}
