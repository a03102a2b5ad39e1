// Command bench measures ktext beside its peers, and prints the table of
// docs/performance.md. It needs Linux on x86-64, and root for the uprobes.
//
//	go run ./internal/bench [-runs N] [-quick] [FAMILY...]
package main
