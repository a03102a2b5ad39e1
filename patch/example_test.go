package patch_test

import (
	"errors"
	"fmt"
	"log"
	"syscall"

	"github.com/ktext/ktext/arch/x86"
	"github.com/ktext/ktext/patch"
)

func Example() {
	text := patch.Bytes{Addr: 0x1000, Bytes: []byte{0x90, 0x90, 0x90, 0x90, 0x90, 0xc3}}
	p := patch.New(text, x86.Backend{})
	site, _, err := p.CallAdjust(0x1000)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(p.InitNop(nil, site), fmt.Sprintf("% x", text.Bytes))
	fmt.Println(p.MakeCall(site, 0x2000), fmt.Sprintf("% x", text.Bytes))

	err = p.MakeCall(site, 0x3000) // the site is not off
	fmt.Println(errors.Is(err, patch.ErrMismatch), errors.Is(err, syscall.EINVAL))
	// Output:
	// <nil> 0f 1f 44 00 00 c3
	// <nil> e8 fb 0f 00 00 c3
	// true true
}

func ExampleBatch_DryRun() {
	p := patch.New(patch.Bytes{Addr: 0x1000, Bytes: []byte{0x90, 0x90, 0x90, 0x90, 0x90, 0xc3}}, x86.Backend{})
	site, _, err := p.CallAdjust(0x1000)
	if err != nil {
		log.Fatal(err)
	}
	b := p.Batch()
	b.InitNop(nil, site)
	b.MakeCall(site, 0x2000)
	plan, err := b.DryRun()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Print(plan)
	// Output:
	// 0x1000
	//   - 90 90 90 90 90  nop; nop; nop; nop; nop
	//   + e8 fb 0f 00 00  callq 0x2000
}
