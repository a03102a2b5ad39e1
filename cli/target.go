package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/ktext/ktext/target"
	"github.com/ktext/ktext/target/gdbremote"
	"github.com/ktext/ktext/target/image"
	"github.com/ktext/ktext/target/kernel"
	"github.com/ktext/ktext/target/process"
)

// targetHelp ends the long help of a command that takes a TARGET.
const targetHelp = `TARGET is one of

  -- PROG ARGS...           start a program; its exit status becomes ours
  -p PID                    join a running process
  --gdb ADDR --image FILE   join a program or a Linux kernel behind a GDB stub

After --duration, or on SIGINT, SIGTERM or SIGHUP, ktext restores the target's
text, lets it run on, and exits with status 0.`

// targetFlags names the code that a command works on.
type targetFlags struct {
	cmd        *cobra.Command
	pid        int
	gdb, image string
	duration   time.Duration
}

// addTargetFlags gives a command its TARGET.
func addTargetFlags(cmd *cobra.Command) *targetFlags {
	f := &targetFlags{cmd: cmd}
	flags := cmd.Flags()
	flags.IntVarP(&f.pid, "pid", "p", 0, "join the process `PID`")
	flags.StringVar(&f.gdb, "gdb", "", "join the GDB stub at `ADDR`: host:port, or a socket's path")
	flags.StringVar(&f.image, "image", "", "the program or kernel `FILE` that runs behind the stub")
	flags.DurationVar(&f.duration, "duration", 0, "let go of the target after this long, such as 10s")
	flags.SetInterspersed(false) // what follows PROG is its own
	cmd.Args = f.check
	return f
}

func (f *targetFlags) check(cmd *cobra.Command, args []string) error {
	given := 0
	for _, is := range []bool{len(args) > 0, cmd.Flags().Changed("pid"), f.gdb != ""} {
		if is {
			given++
		}
	}
	switch {
	case given != 1:
		return usageError("name one target: -- PROG ARGS..., or -p PID, or --gdb ADDR --image FILE")
	case (f.gdb == "") != (f.image == ""):
		return usageError("--gdb and --image go together")
	case cmd.Flags().Changed("pid") && f.pid <= 0:
		return usageError("-p takes the positive ID of a process")
	case f.duration < 0:
		return usageError("--duration cannot be negative")
	}
	return nil
}

// lateFlags ends the message about a missing flag, which may stand after PROG.
func (f *targetFlags) lateFlags() string {
	args := f.cmd.Flags().Args()
	if f.cmd.ArgsLenAtDash() < 0 && slices.ContainsFunc(args, func(arg string) bool { return strings.HasPrefix(arg, "-") }) {
		return fmt.Sprintf(", before %s, which gets all that follows it", args[0])
	}
	return ""
}

// work is what a command has going on in a target.
type work struct {
	// failed, unless nil, is closed if the work cannot go on.
	failed <-chan struct{}
	// finish takes the work out of the target, which may have ended, and prints
	// its results.
	finish func() error
}

// withTarget opens the target, calls start, and lets the target run until it
// ends or we are told to let go.
func (a *app) withTarget(f *targetFlags, start func(target.Target) (work, error)) error {
	// From here on we have text to restore, so no signal may simply kill us.
	ctx, stop := signal.NotifyContext(f.cmd.Context(), heededSignals()...)
	defer stop()
	brokenPipes := make(chan os.Signal, 1)
	signal.Notify(brokenPipes, syscall.SIGPIPE)
	defer signal.Stop(brokenPipes)

	relax := hurry()
	t, child, err := a.openTarget(f)
	if err != nil {
		relax()
		return err
	}
	w, err := start(t)
	relax()
	if err != nil {
		if child != nil {
			_ = child.Process.Kill() // it has not begun, and should not run untraced
			defer wait(t)
		}
		return cmp.Or(err, t.Close())
	}
	if f.duration > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, f.duration)
		defer cancel()
	}
	ended := false
	if err = t.Resume(); err == nil {
		select {
		case <-t.Done():
			ended, err = true, t.Err()
		case <-w.failed:
		case <-ctx.Done():
		}
	}
	err = cmp.Or(err, w.finish(), t.Close())
	if err != nil && child != nil && ctx.Err() == nil {
		// Our failure is not the program's, and whoever runs us waits for its output.
		a.notef("%s", explain(err))
		stop()
		wait(t)
		return exitStatus(statusFailed)
	}
	if err != nil || !ended {
		return err
	}
	return a.exitAs(t, child != nil)
}

// heededSignals leaves out those that we were started ignoring, as by nohup, so
// that a program that we start ignores them too.
func heededSignals() []os.Signal {
	signals := []os.Signal{syscall.SIGTERM}
	for _, s := range []os.Signal{os.Interrupt, syscall.SIGHUP} {
		if !signal.Ignored(s) {
			signals = append(signals, s)
		}
	}
	return signals
}

// openTarget also returns the command of a program that it started.
func (a *app) openTarget(f *targetFlags) (target.Target, *exec.Cmd, error) {
	switch args := f.cmd.Flags().Args(); {
	case f.gdb != "":
		t, err := a.dial(f.gdb, f.image)
		return t, nil, err
	case len(args) == 0:
		t, err := process.Attach(f.pid, a.backends...)
		return t, nil, err
	default:
		child := exec.Command(args[0], args[1:]...)
		child.Stdin, child.Stdout, child.Stderr = os.Stdin, a.stdout, a.stderr
		t, err := process.Launch(child, a.backends...)
		return t, child, err
	}
}

func (a *app) dial(addr, path string) (target.Target, error) {
	file, err := image.Open(path, a.backends...)
	if err != nil {
		return nil, err
	}
	if file.Kind() == image.Kernel {
		return kernel.DialImage(addr, file)
	}
	file.Close()
	return gdbremote.Dial(addr, path, a.backends...)
}

// wait returns how a target ended, if it can tell.
func wait(t target.Target) (status syscall.WaitStatus, known bool) {
	if w, ok := t.(interface {
		Wait() (syscall.WaitStatus, error)
	}); ok {
		status, err := w.Wait()
		return status, err == nil
	}
	return status, false
}

// exitAs gives us the status that a shell would give a program that we started.
func (a *app) exitAs(t target.Target, started bool) error {
	status, known := wait(t)
	if !known {
		return nil
	}
	code := status.ExitStatus()
	if status.Signaled() {
		a.notef("the target was ended by signal %d (%v)", status.Signal(), status.Signal())
		code = 128 + int(status.Signal())
	}
	if started && code != 0 {
		return exitStatus(code)
	}
	return nil
}
