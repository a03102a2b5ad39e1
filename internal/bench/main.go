//go:build linux && amd64

package main

import (
	"flag"
	"fmt"
	"io"
	"os"
	"slices"
)

// A family is rows that share their programs and peers.
type family struct {
	name string
	rows func(*bench) []row
}

var families = []family{
	{"record", recordRows}, {"sqlite", sqliteRows}, {"count", countRows}, {"handler", handlerRows}, {"trap", trapRows},
	{"segment", segmentRows}, {"process", processRows}, {"start", startRows}, {"report", reportRows},
	{"sites", sitesRows}, {"harness", harnessRows}, {"kernel", kernelRows},
	{"scale", scaleRows}, {"clang", clangRows}, {"probe", probeRows}, {"formats", formatRows},
}

func main() {
	var names []string
	for _, f := range families {
		names = append(names, f.name)
	}
	runs := flag.Int("runs", 7, "how many times to measure each figure")
	quick := flag.Bool("quick", false, "use tiny inputs, to see that everything runs")
	flag.Usage = func() {
		fmt.Fprintln(os.Stderr, "usage: go run ./internal/bench [flags] [FAMILY...]\nfamilies:", names)
		flag.PrintDefaults()
	}
	flag.Parse()
	if *runs < 1 || slices.ContainsFunc(flag.Args(), func(arg string) bool { return !slices.Contains(names, arg) }) {
		flag.Usage()
		os.Exit(2)
	}
	if flag.NArg() > 0 {
		names = flag.Args()
	}
	if err := printTable(os.Stdout, &bench{runs: *runs, quick: *quick}, names); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

// printTable measures the named families, and prints each when it is done.
func printTable(out io.Writer, b *bench, names []string) error {
	return b.try(func() {
		b.dir = b.TempDir()
		b.unpack()
		fmt.Fprint(out, tableHead)
		for _, f := range families {
			if !slices.Contains(names, f.name) {
				continue
			}
			var rows []row
			if err := b.try(func() { rows = f.rows(b) }); err != nil {
				rows = []row{{work: f.name, ours: &figure{err: err}}}
			}
			for _, r := range rows {
				fmt.Fprintln(out, r)
			}
		}
	})
}
