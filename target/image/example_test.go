package image_test

import (
	"fmt"
	"log"

	"github.com/ktext/ktext/internal/testelf"
	"github.com/ktext/ktext/target/image"
)

// This turns on a site of a small program that is made here. For a file, use
// image.Open, and f.Save to write the copy.
func Example() {
	f, err := image.FromBytes(testelf.Program().Bytes(), "program")
	if err != nil {
		log.Fatal(err)
	}
	defer f.Close()

	sites, err := f.Sites()
	if err != nil {
		log.Fatal(err)
	}
	for _, s := range sites {
		fmt.Printf("%#x %s %v\n", s.Addr, f.Owner(s).Name, s.State.Kind)
	}

	if _, err := f.CallRaw(sites[:1], "third"); err != nil {
		log.Fatal(err)
	}
	code := make([]byte, 5)
	if err := f.Read(sites[0].Addr, code); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("% x\n", code)
	// Output:
	// 0x401000 first compiled
	// 0x401010 second compiled
	// e8 1b 00 00 00
}

// This does what "ktext patch prog -o prog.hooked --call on_entry" does.
func ExampleFile_Call() {
	f, err := image.Open("prog")
	if err != nil {
		log.Panic(err)
	}
	defer f.Close()
	sites, err := f.Sites()
	if err != nil {
		log.Panic(err)
	}
	if _, err := f.Call(sites, "on_entry"); err != nil {
		log.Panic(err)
	}
	if _, err := f.Save("prog.hooked"); err != nil {
		log.Panic(err)
	}
}
