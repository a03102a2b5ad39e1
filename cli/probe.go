package cli

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ktext/ktext/kprobes"
	"github.com/ktext/ktext/kprobes/events"
	"github.com/ktext/ktext/kprobes/tapset"
	"github.com/ktext/ktext/target"
)

// probeJob is what ktext probe has been asked for.
type probeJob struct {
	specs     []*events.Spec
	points    []*tapset.Spec
	redirects []kprobes.Point
	traps     kprobes.Traps
	path      string
	count     bool
	json      bool
}

func (a *app) probeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "probe [flags] TARGET",
		Short: "Print or count the hits of probes, or redirect functions",
		Long: `Probe puts probes on any instruction or return, and prints each hit. A SPEC is a
line of Linux's kprobe_events:

  p[:NAME] [MODULE:]SYMBOL[+OFFSET] [NAME=FETCH[:TYPE]]... [if FILTER]
  r[:NAME] [MODULE:]SYMBOL [NAME=FETCH[:TYPE]]... [if FILTER]

or a probe point of SystemTap, with values such as $count, $file->f_flags,
name=$argv[0]:string and $return. Without any, the parameters are shown.

  kernel.function("GLOB")[.return] [[NAME=]VALUE[:TYPE]]...
  module("NAME").function("GLOB")[.return] [[NAME=]VALUE[:TYPE]]...
  process("PATH").function("GLOB")[.return] [[NAME=]VALUE[:TYPE]]...

In a kernel, process.* means process.create, .start, .exec, .exec.complete,
.exit, .release, .signal.send and .signal.handle.

` + targetHelp,
		Example: `  ktext probe -e 'p:open libc:open64 path=$arg1:string' -- ls
  ktext probe -e 'r:got malloc size=$arg1:u64 $retval if size > 4096' -p 1234 --duration 10s
  ktext probe -e 'p malloc' -e 'p free' --count -- ./prog
  ktext probe -e 'process("./prog").function("parse_*").return $path $return' -- ./prog
  ktext probe -e 'process.*' --gdb localhost:1234 --image vmlinuz
  ktext probe --redirect parse=libfix.so:parse_fixed,real_parse -- ./prog`,
	}
	var job probeJob
	flags := cmd.Flags()
	lines := listFlags(cmd, "event", "e", "put a probe where `SPEC` says")
	redirects := flags.StringArray("redirect", nil, "send calls elsewhere: `FROM=TO`, or FROM=TO,VAR to point TO's variable VAR at the original")
	flags.BoolVar(&job.count, "count", false, "print totals at the end, not each hit")
	flags.StringVarP(&job.path, "output", "o", "", "write to `FILE`, not to standard output")
	format := choiceFlag(cmd, "format", "how to print", "text", "json")
	mode := choiceFlag(cmd, "mode", "take the fastest safe way, or always a trap", "auto", "trap")
	allowTraps := flags.Bool("allow-traps", false, "with -p, use a trap where no jump fits; the process may then die if ktext is killed")
	where := addTargetFlags(cmd)
	cmd.RunE = func(*cobra.Command, []string) (err error) {
		if len(*lines)+len(*redirects) == 0 {
			return usageError("give a probe with -e, or a --redirect" + where.lateFlags())
		}
		job.json = *format == "json"
		if *allowTraps {
			job.traps = kprobes.TrapsIfNeeded
		}
		if *mode == "trap" {
			job.traps = kprobes.TrapsAlways
		}
		if err := job.parse(*lines, *redirects); err != nil {
			return err
		}
		return a.withTarget(where, func(t target.Target) (work, error) { return a.probe(t, job) })
	}
	return cmd
}

func (job *probeJob) parse(lines, redirects []string) (err error) {
	for _, r := range redirects {
		from, rest, _ := strings.Cut(r, "=")
		to, original, _ := strings.Cut(rest, ",")
		if from == "" || to == "" {
			return usageError(fmt.Sprintf("--redirect takes FROM=TO, not %q", r))
		}
		job.redirects = append(job.redirects, &kprobes.Redirect{From: from, To: to, Original: original, Traps: job.traps})
	}
	var specs, points []string
	for _, line := range lines {
		if events.IsSpec(line) {
			specs = append(specs, line)
		} else {
			points = append(points, line)
		}
	}
	if job.specs, err = events.Parse(specs...); err == nil {
		job.points, err = tapset.Parse(points...)
	}
	return err
}

func (a *app) probe(t target.Target, job probeJob) (_ work, err error) {
	session, err := kprobes.New(t)
	if err != nil {
		return work{}, err
	}
	out := newHitPrinter(a.stdout, job.json)
	defer func() {
		if err != nil {
			err = errors.Join(err, session.Close(), out.close())
		}
	}()
	if len(job.redirects) > 0 {
		if err := session.Register(job.redirects...); err != nil {
			return work{}, fmt.Errorf("redirect of %w", err)
		}
	}
	options := events.Options{Traps: job.traps}
	if !job.count {
		options.Emit = out.event
	}
	set, err := events.Register(session, job.specs, options)
	if err != nil {
		return work{}, err
	}
	points, err := tapset.Register(session, job.points, tapset.Options{Emit: options.Emit, Traps: job.traps})
	if err != nil {
		return work{}, err
	}
	totals := func() (all []tapset.Total) {
		for _, total := range set.Totals() {
			all = append(all, tapset.Total{Total: total})
		}
		return append(all, points.Totals()...)
	}
	// A file that is there is only replaced once the probes are known to be good.
	if err := out.start(job.path, session.Done()); err != nil {
		return work{}, err
	}
	return work{out.failed, func() error {
		// Modes are only known before closing, and hits only after. In between, a
		// module that loads may add totals.
		placed := totals()
		for _, r := range job.redirects {
			if mode, why := r.(*kprobes.Redirect).Mode(); mode == kprobes.Off {
				a.notef("%s was not redirected: %v", r.(*kprobes.Redirect).From, cmp.Or(why, errNeverLoaded))
			}
		}
		err := cmp.Or(session.Close(), session.Err())
		for _, total := range totals() {
			if i := slices.IndexFunc(placed, func(p tapset.Total) bool { return p.Probe == total.Probe }); i >= 0 {
				total.Mode, total.Why, placed = placed[i].Mode, placed[i].Why, placed[i+1:]
			}
			a.noteTotal(total, job.count)
			if job.count {
				out.total(total.Total)
			}
		}
		if lost := session.Lost(); lost > 0 {
			a.notef("%d hits were lost", lost)
		}
		return cmp.Or(err, out.close())
	}}, nil
}

var errNeverLoaded = errors.New("its module was never loaded, or has another name")

// noteTotal tells what the output alone would not.
func (a *app) noteTotal(t tapset.Total, printed bool) {
	if t.Mode == kprobes.Off {
		a.notef("probe %s was not placed: %v", t.Probe, cmp.Or(t.Why, errNeverLoaded))
		return
	}
	if t.Missed > 0 && !printed {
		a.notef("probe %s missed %d hits", t.Probe, t.Missed)
	}
	if errors.Is(t.Why, kprobes.ErrHeld) {
		a.notef("probe %s missed the hits of a time: %v", t.Probe, t.Why)
	}
	if len(t.Skipped) > 0 {
		a.notef("probe %s left out %d of its places, such as %v", t.Probe, len(t.Skipped), t.Skipped[0])
	}
	if len(t.Unavailable) > 0 && !printed {
		a.notef("probe %s: %v", t.Probe, t.Unavailable[0])
	}
}
