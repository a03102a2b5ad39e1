//go:build !linux || !amd64

package main

import "log"

func main() { log.Fatal("the benchmark needs Linux on x86-64") }
