//go:build linux

// Command stress looks for faults that only show over many rounds. Each round
// starts a busy program that checks its own results, probes and traces it at
// random, and ends by letting go, by killing the program, or by killing the
// tracer. Then nothing may be wrong, stopped, changed or leaked on either side.
//
//	go run ./internal/stress -rounds 10000 -seed 1
//
// Round i has the seed S+i, which fixes its choices but not their timing. The
// programs are built with gcc and go.
package main

import (
	"flag"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"time"
)

func main() {
	serveAsTracer()
	rounds := flag.Int("rounds", 100, "how many rounds to run")
	seed := flag.Uint64("seed", 1, "the seed of the first round")
	step := flag.Uint64("step", 1, "what each round adds to the seed; 0 repeats one round")
	faults := flag.Int("faults", 1, "stop after this many rounds have failed")
	flag.Parse()
	if err := run(os.Stdout, *rounds, *seed, *step, *faults); err != nil {
		fmt.Fprintln(os.Stderr, "stress:", err)
		os.Exit(1)
	}
}

func run(out io.Writer, rounds int, seed, step uint64, faults int) error {
	dir, err := os.MkdirTemp("", "stress")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	programs, err := build(dir)
	if err != nil {
		return err
	}
	began, failed, total := time.Now(), 0, map[string]int{}
	for i := 0; i < rounds && failed < faults; i++ {
		r := newRound(seed+uint64(i)*step, programs)
		if err := r.play(); err != nil {
			failed++
			fmt.Fprintf(out, "seed %d: %v\n%s\n", r.seed, err, r.log)
		}
		r.log.addTo(total)
		if (i+1)%500 == 0 {
			fmt.Fprintf(out, "%d rounds, %d failed, %v\n", i+1, failed, time.Since(began).Round(time.Second))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(total)) {
		fmt.Fprintf(out, "%9d %s\n", total[name], name)
	}
	if failed > 0 {
		return fmt.Errorf("%d rounds failed", failed)
	}
	return nil
}
