package self_test

import (
	"fmt"
	"log"

	"github.com/ktext/ktext/patch"
	"github.com/ktext/ktext/target/self"
)

func Example() {
	seg, err := patch.NewSegment(4096)
	if err != nil {
		log.Fatal(err)
	}
	defer seg.Close()
	t, err := self.New(seg)
	if err != nil {
		log.Fatal(err)
	}
	defer t.Close()

	double, err := t.Load("double", []byte{0x48, 0x8d, 0x04, 0x3f, 0xc3}) // lea (%rdi,%rdi),%rax; ret
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(t.Call(double, 21))
	// Output: 42 <nil>
}
