package arch_test

import (
	"fmt"
	"log"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/arch/x86"
)

// An instruction that a probe displaces does the same at its new address.
func Example() {
	var b arch.Prober = x86.Backend{}
	code := []byte{0x48, 0x8d, 0x05, 0xf9, 0x0f, 0, 0} // lea 0xff9(%rip),%rax
	in, ok := b.Decode(code, 0x1000)
	if !ok {
		log.Fatal("not an instruction")
	}
	moved, err := b.AppendMoved(nil, 0x1800, code, in)
	if err != nil {
		log.Fatal(err)
	}
	again, _ := b.Decode(moved, 0x1800)
	fmt.Printf("% x refers to %#x\n", code, in.Ref)
	fmt.Printf("% x refers to %#x\n", moved, again.Ref)
	// Output:
	// 48 8d 05 f9 0f 00 00 refers to 0x2000
	// 48 8d 05 f9 07 00 00 refers to 0x2000
}
