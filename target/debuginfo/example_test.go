package debuginfo_test

import (
	"fmt"
	"log"

	"github.com/ktext/ktext/target/debuginfo"
	"github.com/ktext/ktext/target/image"
)

// This lists each copy of some functions, with the names of its parameters.
func ExampleInfo_Functions() {
	f, err := image.Open("prog")
	if err != nil {
		log.Panic(err)
	}
	defer f.Close()
	info, err := debuginfo.Open(f, nil)
	if err != nil {
		log.Panic(err)
	}
	instances, err := info.Functions("parse_*")
	if err != nil {
		log.Panic(err)
	}
	for _, i := range instances {
		params, _ := i.Params() // a function without debug information has none
		fmt.Printf("%#x %s%v inlined=%t\n", i.Addr, i.Name, params, i.Inlined)
	}
}
