// Package cli is the ktext command: flags and printing, and nothing that an
// importer of the other packages cannot do. A port builds its own command with
//
//	func main() { os.Exit(cli.Main(myarch.Backend)) }
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/internal/names"
)

// The exit statuses of ktext's own failures.
const (
	statusFailed = 1
	statusUsage  = 2
)

// Main runs the command that os.Args describes and returns its exit status.
// With no backends it uses those of arch/all.
func Main(backends ...arch.Backend) int {
	return Run(context.Background(), os.Args[1:], os.Stdout, os.Stderr, backends...)
}

// Run is [Main] with the arguments and the output given. When ctx ends, a
// command that has a target lets go of it, as on SIGINT.
func Run(ctx context.Context, args []string, stdout, stderr io.Writer, backends ...arch.Backend) int {
	a := &app{backends: backends, stdout: stdout, stderr: stderr}
	root := a.rootCommand()
	root.SetArgs(append([]string{}, args...)) // to cobra, nil means os.Args
	cmd, err := root.ExecuteContextC(ctx)
	var status exitStatus
	var usage usageError
	switch {
	case err == nil:
		return 0
	case errors.As(err, &status):
		return int(status)
	case errors.As(err, &usage) || !a.parsed:
		a.notef("%v; see '%s --help'", err, cmd.CommandPath())
		return statusUsage
	}
	a.notef("%s", explain(err))
	return statusFailed
}

// app is what the subcommands share.
type app struct {
	backends       []arch.Backend
	stdout, stderr io.Writer
	// parsed is set once cobra has accepted the flags and arguments.
	parsed bool
}

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:                   "ktext",
		DisableFlagsInUseLine: true,
		Short:                 "Patch, trace and probe machine code the way Linux does",
		Example: `  ktext trace -o ls.ktext -- ls -l
  ktext report ls.ktext
  ktext sites vmlinux -f 'vfs_*'`,
		Args:             noSuchCommand,
		RunE:             func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
		Version:          version(),
		SilenceErrors:    true,
		SilenceUsage:     true,
		PersistentPreRun: func(*cobra.Command, []string) { a.parsed = true },
	}
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)
	root.AddCommand(
		a.traceCommand(),
		a.probeCommand(),
		a.sitesCommand(),
		a.patchCommand(),
		a.reportCommand(),
	)
	return root
}

// noSuchCommand suggests commands on one line, where cobra would take several.
func noSuchCommand(root *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	var commands []string
	for _, cmd := range root.Commands() {
		commands = append(commands, cmd.Name())
	}
	return fmt.Errorf("unknown command %q%s", args[0], strings.TrimSuffix(names.Suggest(args[0], slices.Values(commands)), "?"))
}

func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}

// notef prints one line of our own on standard error.
func (a *app) notef(format string, args ...any) {
	fmt.Fprintln(a.stderr, "ktext:", names.Printable(fmt.Sprintf(format, args...)))
}

// exitStatus is an error that ends the command with that status, in silence.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

// usageError is a mistake on the command line.
type usageError string

func (e usageError) Error() string { return string(e) }
