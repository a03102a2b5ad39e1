package riscv64_test

import (
	"fmt"
	"log"

	"github.com/ktext/ktext/arch/riscv64"
	"github.com/ktext/ktext/patch"
)

// Four compressed nops become a call.
func Example() {
	text := patch.Bytes{Addr: 0x10000, Bytes: []byte{1, 0, 1, 0, 1, 0, 1, 0}}
	p := patch.New(text, riscv64.Backend{})
	site, _, err := p.CallAdjust(text.Addr)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(p.InitNop(nil, site), p.MakeCall(site, 0x12ff0))
	fmt.Println(patch.Disassemble(riscv64.Backend{}, text.Addr, text.Bytes))
	// Output:
	// <nil> <nil>
	// auipc x5,0x3; jalr x5,-16(x5)
}
