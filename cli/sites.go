package cli

import (
	"bufio"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ktext/ktext/arch"
	"github.com/ktext/ktext/ftrace/filter"
	"github.com/ktext/ktext/internal/names"
	"github.com/ktext/ktext/target"
	"github.com/ktext/ktext/target/image"
)

const noSitesAdvice = "compile it with -pg or -fpatchable-function-entry; 'ktext trace' needs no sites"

func (a *app) sitesCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "sites FILE",
		Short: "List the call sites of a program, library, kernel or module",
		Example: `  ktext sites vmlinux -f 'vfs_*'
  ktext sites dummy.ko.xz --format json`,
		Args: oneFile,
	}
	patterns := filterFlags(cmd)
	format := choiceFlag(cmd, "format", "how to print", "text", "json")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		file, err := image.Open(args[0], a.backends...)
		if err != nil {
			return err
		}
		defer file.Close()
		sites, err := chooseSites(file, *patterns)
		if err != nil {
			return err
		}
		if len(sites) == 0 && len(*patterns) == 0 {
			a.notef("%s has no call sites; %s", args[0], noSitesAdvice)
		}
		appendSite := siteRow.appendText
		if *format == "json" {
			appendSite = siteRow.appendJSON
		}
		out := bufio.NewWriterSize(a.stdout, 64<<10)
		for _, s := range sites {
			if _, err := out.Write(appendSite(rowOf(file, s), out.AvailableBuffer())); err != nil {
				return err
			}
		}
		return out.Flush()
	}
	return cmd
}

// chooseSites returns the sites of a file that match the patterns.
func chooseSites(file *image.File, patterns []string) ([]target.Site, error) {
	f, err := filter.New(patterns...)
	if err != nil {
		return nil, err
	}
	sites, err := file.Sites()
	if err != nil || len(patterns) == 0 {
		return sites, err
	}
	if len(sites) == 0 {
		return nil, fmt.Errorf("%s has no call sites; %s", file.Path(), noSitesAdvice)
	}
	var chosen []target.Site
	for i, s := range sites {
		if f.Match(file.Name(), file.Owner(s), i+1) {
			chosen = append(chosen, s)
		}
	}
	return chosen, f.Check(file)
}

// siteRow is a site as it is printed. In a module, its address is an offset in
// its section.
type siteRow struct {
	addr                                   uint64
	function, state, form, section, callee string
}

func rowOf(file *image.File, s target.Site) siteRow {
	r := siteRow{addr: s.Addr, function: file.Owner(s).Name, state: s.State.Kind.String(), form: s.Form.Name}
	if file.Kind() == image.Module {
		section := file.SectionAt(s.Addr)
		r.addr, r.section = s.Addr-section.Addr, section.Name
	}
	if s.State.Kind == arch.Calling {
		r.callee = "0x" + strconv.FormatUint(s.State.Target, 16)
		if fn := file.FuncAt(s.State.Target); fn != nil {
			r.callee = fn.Name
		}
	}
	return r
}

func (r siteRow) appendText(b []byte) []byte {
	column := func(text string, width int) {
		b = append(append(b, text...), strings.Repeat(" ", max(width-len(text), 0)+1)...)
	}
	for shift := 60; shift >= 0; shift -= 4 {
		b = append(b, "0123456789abcdef"[r.addr>>shift&0xf])
	}
	b = append(b, ' ')
	if r.section != "" {
		column(names.Printable(r.section), 14)
	}
	column(r.state, 8)
	b = append(b, names.Printable(names.Demangle(r.function))...)
	if r.callee != "" {
		b = append(append(b, " -> "...), names.Printable(names.Demangle(r.callee))...)
	}
	return append(b, '\n')
}

func (r siteRow) appendJSON(b []byte) []byte {
	b = append(strconv.AppendUint(append(b, `{"address":"0x`...), r.addr, 16), '"')
	for _, field := range [...][2]string{
		{"function", r.function}, {"state", r.state}, {"form", r.form}, {"section", r.section}, {"target", r.callee},
	} {
		if field[1] == "" {
			continue
		}
		b = append(append(append(b, `,"`...), field[0]...), `":`...)
		b = names.AppendJSON(b, names.Printable(field[1]))
	}
	return append(b, "}\n"...)
}
