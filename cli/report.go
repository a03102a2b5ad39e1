package cli

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/ktext/ktext/ftrace/report"
	"github.com/ktext/ktext/ftrace/tracefile"
)

var orders = []string{report.ByTotal: "total", report.BySelf: "self", report.ByCalls: "calls", report.ByName: "name"}

func (a *app) reportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "report FILE",
		Short: "Read a trace",
		Long: `Report reads a trace that "ktext trace" recorded, and writes it to standard output as

  summary  a table of each function's total time, self time and calls
  text     every call, as an indented graph
  json     the summary, one object a line
  chrome   trace events for ui.perfetto.dev
  pprof    a profile for "go tool pprof"

A ~ marks an estimated duration. A FILE of - is standard input.`,
		Example: `  ktext report t.ktext --sort self
  ktext report t.ktext --format text | less
  ktext report t.ktext --format pprof > t.pprof && go tool pprof -http : t.pprof`,
		Args: oneFile,
	}
	format := choiceFlag(cmd, "format", "what to write", "summary", "text", "json", "chrome", "pprof")
	order := choiceFlag(cmd, "sort", "the order of a summary", orders...)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		return a.report(args[0], *format, report.Order(slices.Index(orders, *order)))
	}
	return cmd
}

func (a *app) report(path, format string, order report.Order) error {
	if format == "pprof" && isTerminal(a.stdout) {
		return usageError("a profile is binary; send it to a file with > FILE")
	}
	file := os.Stdin
	if path != "-" {
		var err error
		if file, err = os.Open(path); err != nil {
			return err
		}
		defer file.Close()
	}
	in := a.withProgress(file, format == "text" || format == "chrome")
	defer in.clear()
	r, err := tracefile.NewReader(in)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	switch format {
	case "summary":
		err = report.Summary(in, r, order)
	case "text":
		err = report.Text(in, r)
	case "json":
		err = report.JSON(in, r, order)
	case "chrome":
		err = report.Chrome(in, r)
	case "pprof":
		err = report.Pprof(in, r)
	}
	in.clear()
	if r.Lost > 0 {
		a.notef("%d events were lost while this trace was recorded", r.Lost)
	}
	if errors.Is(err, tracefile.ErrIncomplete) {
		a.notef("%s: %v; this report covers what came before", path, err)
		return nil
	}
	return err
}
