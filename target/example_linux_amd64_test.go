package target_test

import (
	"fmt"
	"log"

	"github.com/ktext/ktext/patch"
	"github.com/ktext/ktext/target"
	"github.com/ktext/ktext/target/self"
)

// list works on any target: a process, a kernel or a segment.
func list(t target.Target) error {
	return t.Stop(func(spaces []target.Space) error {
		modules, err := spaces[0].Modules()
		for _, m := range modules {
			for _, f := range m.Object.Funcs() {
				fmt.Println(f.Name, "is in the module", m.Object.Name())
			}
		}
		return err
	})
}

// This lists the functions of a target.
func Example() {
	segment, err := patch.NewSegment(4096)
	if err != nil {
		log.Panic(err)
	}
	defer segment.Close()
	t, err := self.New(segment)
	if err != nil {
		log.Panic(err)
	}
	defer t.Close()
	if _, err := t.Load("nothing", []byte{0xc3}); err != nil { // ret
		log.Panic(err)
	}
	if err := list(t); err != nil {
		log.Panic(err)
	}
	// Output: nothing is in the module nothing
}
