// Command ktext lists, patches, traces and probes the functions of programs and
// kernels. Run "ktext --help" for its commands.
package main

import (
	"os"

	"github.com/ktext/ktext/cli"
)

func main() { os.Exit(cli.Main()) }
