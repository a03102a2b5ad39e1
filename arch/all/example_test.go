package all_test

import (
	"fmt"

	"github.com/ktext/ktext/arch/all"
)

func Example() {
	for _, b := range all.Backends() {
		fmt.Println(b.Info().Name, b.Info().ByteOrder)
	}
	// Output:
	// amd64 LittleEndian
	// arm64 LittleEndian
	// ppc64le LittleEndian
	// ppc64 BigEndian
	// riscv64 LittleEndian
}
