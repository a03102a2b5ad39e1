package filter_test

import (
	"fmt"
	"log"

	"github.com/ktext/ktext/ftrace/filter"
	"github.com/ktext/ktext/target"
)

func Example() {
	f, err := filter.New("vfs_*", "!vfs_write")
	if err != nil {
		log.Fatal(err)
	}
	for _, name := range []string{"vfs_read", "vfs_write", "schedule"} {
		fmt.Println(name, f.Match("vmlinux", &target.Func{Name: name}, 0))
	}
	// Output:
	// vfs_read true
	// vfs_write false
	// schedule false
}
