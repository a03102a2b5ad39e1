package x86_test

import (
	"fmt"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/arch/x86"
)

// This finds the site of a function that has no table entry, and makes it a call.
func Example() {
	var b x86.Backend
	// endbr64; nopl 0(%rax,%rax); ret
	text := arch.Code{Addr: 0x1000, Bytes: []byte{0xf3, 0x0f, 0x1e, 0xfa, 0x0f, 0x1f, 0x44, 0x00, 0x00, 0xc3}}
	site, state, _ := b.Recognize(text, arch.Query{Func: arch.Range{Start: text.Addr, End: text.End()}})
	fmt.Printf("%s at %#x is %v\n", site.Form.Name, site.Addr, state.Kind)

	window := text.At(site.Addr, site.Form.Size)
	if err := b.Encode(window, site, arch.State{Kind: arch.Calling, Target: 0x2000}); err != nil {
		fmt.Println(err)
	}
	insn, _ := b.Disassemble(window, site.Addr)
	fmt.Printf("% x  %s\n", window, insn)
	// Output:
	// fentry at 0x1004 is off
	// e8 f7 0f 00 00  callq 0x2000
}
