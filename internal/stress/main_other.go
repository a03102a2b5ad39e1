//go:build !linux

package main

import "log"

func main() { log.Fatal("stress needs Linux") }
