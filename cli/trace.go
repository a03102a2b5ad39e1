package cli

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/ktext/ktext/ftrace"
	"github.com/ktext/ktext/ftrace/tracefile"
	"github.com/ktext/ktext/internal/names"
	"github.com/ktext/ktext/target"
)

var modes = []string{tracefile.Graph: "graph", tracefile.Entry: "entry", tracefile.Count: "count", tracefile.Stack: "stack"}

func (a *app) traceCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "trace [flags] -o FILE TARGET",
		Short: "Record the calls of a program or kernel",
		Long: `Trace records calls into a file that "ktext report" reads. The program need not be
recompiled. With no -f it traces the functions of the main program. The modes are

  graph  the entry and exit of every call, with their times
  entry  only the entries
  count  only how often each function is called
  stack  the deepest stack, frame by frame

` + targetHelp,
		Example: `  ktext trace -o t.ktext -- ./prog input.txt
  ktext trace -o t.ktext -f '*:mod:libsqlite3' --min-duration 1ms -- sqlite3 db 'select 1'
  ktext trace -o t.ktext --under parse --depth 3 -- ./prog
  ktext trace -o t.ktext --mode count -f 'malloc*' -p 1234 --duration 10s
  ktext trace -o t.ktext -f 'vfs_*' --gdb localhost:1234 --image vmlinux`,
	}
	var o ftrace.Options
	flags := cmd.Flags()
	path := flags.StringP("output", "o", "", "write the trace to `FILE`")
	mode := choiceFlag(cmd, "mode", "what to record", modes...)
	patterns := filterFlags(cmd)
	flags.IntVar(&o.Depth, "depth", 0, "leave out calls nested more than `N` deep")
	flags.DurationVar(&o.MinDuration, "min-duration", 0, "leave out calls shorter than this, such as 50us")
	flags.StringArrayVar(&o.Under, "under", nil, "record only calls of `GLOB` and the calls within them")
	flags.BoolVar(&o.AllowTraps, "allow-traps", false, "use a trap wherever no jump fits; that slows system calls, and the process may die if ktext is killed")
	why := flags.Bool("why", false, "list the functions that are not wholly traced, with the reasons")
	where := addTargetFlags(cmd)
	cmd.RunE = func(*cobra.Command, []string) error {
		switch *path {
		case "":
			return usageError("say where to write the trace with -o FILE" + where.lateFlags())
		case "-":
			return usageError("standard output is the program's; give -o a file or a named pipe")
		}
		o.Mode, o.Filter = tracefile.Mode(slices.Index(modes, *mode)), *patterns
		return a.trace(where, *path, o, *why)
	}
	return cmd
}

func (a *app) trace(where *targetFlags, path string, o ftrace.Options, why bool) error {
	return a.withTarget(where, func(t target.Target) (work, error) {
		out, err := tracefile.Create(path)
		if err != nil {
			return work{}, err
		}
		tracer, err := ftrace.Trace(t, out, o)
		if err != nil {
			return work{}, errors.Join(err, out.Close())
		}
		return work{tracer.Done(), func() error {
			err := cmp.Or(tracer.Close(), out.Close())
			a.printCoverage(tracer.Coverage(), why)
			return err
		}}, nil
	})
}

func (a *app) printCoverage(c ftrace.Coverage, why bool) {
	if why {
		for _, gap := range c.Untraced {
			a.notef("not traced: %s [%s]: %v", names.Demangle(gap.Function), gap.Module, gap.Why)
		}
		for _, gap := range c.Estimated {
			a.notef("an exit has no hook: %s [%s]: %v", names.Demangle(gap.Function), gap.Module, gap.Why)
		}
	}
	line := fmt.Sprintf("functions: %d traced, %d could not be", c.Traced, len(c.Untraced))
	if len(c.Estimated) > 0 {
		line += fmt.Sprintf(", %d with an exit that has no hook", len(c.Estimated))
	}
	switch {
	case c.Traced+len(c.Untraced) == 0:
		line += "; no module that the filter names was loaded"
	case !why && len(c.Untraced)+len(c.Estimated) > 0:
		line += "; --why lists them"
	}
	a.notef("%s", line)
	if c.Lost > 0 {
		a.notef("%d events were lost", c.Lost)
	}
}
