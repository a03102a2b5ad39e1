package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"
	"golang.org/x/term"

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

// progress reads a file and writes its report, and shows a bar on standard error
// once the reading has taken a while.
type progress struct {
	file           *os.File
	stdout, stderr io.Writer
	bar            *progressbar.ProgressBar
	read, size     int64 // size is zero if there is to be no bar
	began          time.Time
	streams        bool
}

// withProgress shows no bar for a report that streams to a terminal or pager.
func (a *app) withProgress(file *os.File, streams bool) *progress {
	p := &progress{file: file, stdout: a.stdout, stderr: a.stderr, began: time.Now(), streams: streams}
	if info, err := file.Stat(); err == nil && isTerminal(a.stderr) && (!streams || isRegular(a.stdout)) {
		p.size = info.Size()
	}
	return p
}

func (p *progress) Read(b []byte) (int, error) {
	n, err := p.file.Read(b)
	p.read += int64(n)
	if p.bar == nil && p.size > 0 && time.Since(p.began) > time.Second/2 {
		p.bar = progressbar.NewOptions64(p.size, progressbar.OptionSetWriter(p.stderr), progressbar.OptionSetDescription("reading"),
			progressbar.OptionThrottle(time.Second/10), progressbar.OptionClearOnFinish())
	}
	if p.bar != nil {
		_ = p.bar.Set64(p.read) // the report matters, the bar does not
	}
	return n, err
}

func (p *progress) Write(b []byte) (int, error) {
	if !p.streams {
		p.clear()
	}
	return p.stdout.Write(b)
}

func (p *progress) clear() {
	if p.bar != nil {
		_ = p.bar.Clear()
	}
	p.bar, p.size = nil, 0
}

func isTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

func isRegular(w io.Writer) bool {
	file, ok := w.(*os.File)
	if !ok {
		return false
	}
	info, err := file.Stat()
	return err == nil && info.Mode().IsRegular()
}
