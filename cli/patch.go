package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/ktext/ktext/target"
	"github.com/ktext/ktext/target/image"
)

// patchOptions is the flags of ktext patch.
type patchOptions struct {
	output, call string
	nop, raw     bool
	patterns     *[]string
}

func (a *app) patchCommand() *cobra.Command {
	var o patchOptions
	cmd := &cobra.Command{
		Use:   "patch FILE -o OUT (--nop | --call SYM [--raw])",
		Short: "Write a copy of a file with its call sites off, or calling a function",
		Example: `  ktext patch ./prog -o prog.quiet --nop
  ktext patch ./prog -o prog.hooked --call on_entry -f 'parse_*'`,
		Args: oneFile,
		RunE: func(_ *cobra.Command, args []string) error { return a.patchFile(args[0], o) },
	}
	flags := cmd.Flags()
	flags.StringVarP(&o.output, "output", "o", "", "write the copy to `OUT`, compressed if it ends in .gz, .xz or .zst")
	flags.BoolVar(&o.nop, "nop", false, "turn the sites off")
	flags.StringVar(&o.call, "call", "", "make the sites call `SYM`(site, return_address), which the file defines or imports")
	flags.BoolVar(&o.raw, "raw", false, "call SYM directly, without saving registers")
	o.patterns = filterFlags(cmd)
	return cmd
}

func (a *app) patchFile(path string, o patchOptions) error {
	switch {
	case o.output == "":
		return usageError("say where to write the copy with -o OUT")
	case o.nop == (o.call != ""):
		return usageError("give either --nop or --call SYM")
	case o.raw && o.nop:
		return usageError("--raw goes with --call")
	}
	file, err := image.Open(path, a.backends...)
	if err != nil {
		return err
	}
	defer file.Close()
	sites, err := chooseSites(file, *o.patterns)
	switch {
	case err != nil:
		return err
	case len(sites) == 0 && len(*o.patterns) > 0:
		return fmt.Errorf("the filter leaves none of the sites of %s; see 'ktext sites'", path)
	case len(sites) == 0:
		return fmt.Errorf("%s has no call sites; %s", path, noSitesAdvice)
	}

	var left []target.Site
	switch {
	case o.nop:
		err = file.Nop(sites)
	case o.raw:
		left, err = file.CallRaw(sites, o.call)
	default:
		left, err = file.Call(sites, o.call)
	}
	if err != nil {
		return err
	}
	notes, err := file.Save(o.output)
	if err != nil {
		return err
	}
	for _, note := range notes {
		a.notef("%s", note)
	}
	if len(left) > 0 {
		a.notef("left %d of the sites as they were, since %s runs their functions", len(left), o.call)
	}
	a.notef("patched %d of %d sites into %s", len(sites)-len(left), len(sites), o.output)
	return nil
}
