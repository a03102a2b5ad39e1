package cli_test

import (
	"context"
	"fmt"
	"io"
	"os"

	"github.com/ktext/ktext/cli"
)

// This does what "ktext report FILE --sort name" does.
func Example() {
	args := []string{"report", "../ftrace/tracefile/testdata/v1.ktext", "--sort", "name"}
	fmt.Println("status", cli.Run(context.Background(), args, os.Stdout, io.Discard))
	// Output:
	//       total        self        calls  function
	//  549.755  s    0.200 us~           1  main [demo]
	//  549.755  s  549.755  s~         302  work(int) [libwork.so]
	// ~ includes estimates: the end of 2 of the 303 calls was not seen
	// status 0
}
