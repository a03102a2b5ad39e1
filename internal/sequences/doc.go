// Package sequences has only tests: it fuzzes kprobes and ftrace together, on
// overlapping addresses of a segment, against a model.
package sequences
