package main

import "os"

func scalable()

// The function is there to be probed, and need not run.
func init() {
	if len(os.Args) == 0 {
		scalable()
	}
}
