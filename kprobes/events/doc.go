// Package events turns lines of Linux's kprobe_events into probes, and their
// hits into named, typed values.
//
//	p[:[GROUP/]NAME] [MODULE:]SYMBOL[+OFFSET] [[NAME=]FETCH[:TYPE]]... [if FILTER]
//	r[MAXACTIVE][:[GROUP/]NAME] [MODULE:]SYMBOL [[NAME=]FETCH[:TYPE]]... [if FILTER]
//	-:[GROUP/]NAME
//
// docs/probing.md has the grammar in full. A probe whose arguments are all
// registers and constants is filtered and recorded inside the target. One that
// reads memory takes a Go handler, which reads it from outside.
package events
