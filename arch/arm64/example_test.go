package arm64_test

import (
	"fmt"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/arch/arm64"
)

// This turns the two nops of -fpatchable-function-entry=2 into a call.
func Example() {
	var b arm64.Backend
	text := arch.Code{Addr: 0x1000, Bytes: []byte{0x1f, 0x20, 0x03, 0xd5, 0x1f, 0x20, 0x03, 0xd5}}
	site, state, _ := b.Recognize(text, arch.Query{Entry: 0x1000})
	fmt.Println(site.Form.Name, state.Kind)

	if err := b.Encode(text.Bytes, site, arch.State{Kind: arch.Calling, Target: 0x8000}); err != nil {
		fmt.Println(err)
	}
	for addr := text.Addr; addr < text.End(); addr += 4 {
		asm, _ := b.Disassemble(text.From(addr), addr)
		fmt.Println(asm)
	}
	// Output:
	// patchable compiled
	// mov x9, x30
	// bl 0x8000
}
