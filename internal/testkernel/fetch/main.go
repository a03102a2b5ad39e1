// Fetch downloads the Debian kernels that ktext's tests boot. Each argument is
// a name such as amd64-6.12. With none it takes those that the tests want.
package main

import (
	"context"
	"flag"
	"log"
	"slices"

	"github.com/ktext/ktext/internal/testkernel"
)

func main() {
	log.SetFlags(0)
	debug := flag.Bool("debug", false, "also fetch the vmlinux with DWARF (about 1 GB to download for each)")
	flag.Parse()
	var kernels []testkernel.Kernel
	for _, name := range flag.Args() {
		i := slices.IndexFunc(testkernel.All, func(k testkernel.Kernel) bool { return k.String() == name })
		if i < 0 {
			log.Fatalf("no kernel %q: choose from %v", name, testkernel.All)
		}
		kernels = append(kernels, testkernel.All[i])
	}
	if kernels == nil {
		kernels = testkernel.Wanted()
	}
	for _, k := range kernels {
		if err := k.Fetch(context.Background(), *debug); err != nil {
			log.Fatal(err)
		}
		log.Println(k)
	}
}
