package cli

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ktext/ktext/ftrace/filter"
)

// choice is a flag that takes one of a few words.
type choice struct {
	value string
	words []string
}

// choiceFlag adds such a flag, whose default is the first word.
func choiceFlag(cmd *cobra.Command, name, usage string, words ...string) *string {
	c := &choice{words[0], words}
	cmd.Flags().Var(c, name, usage)
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)))
	return &c.value
}

func (c *choice) String() string { return c.value }
func (c *choice) Type() string   { return strings.Join(c.words, "|") }

func (c *choice) Set(word string) error {
	if !slices.Contains(c.words, word) {
		return fmt.Errorf("choose from %s", strings.Join(c.words, ", "))
	}
	c.value = word
	return nil
}

// listFile is a flag that adds the lines of a file to a list, so that they keep
// their order among the entries that another flag adds one by one.
type listFile struct{ add func(string) error }

// listFlags adds a flag --name that can be repeated, and --name-file.
func listFlags(cmd *cobra.Command, name, short, usage string) *[]string {
	list := cmd.Flags().StringArrayP(name, short, nil, usage)
	cmd.Flags().Var(listFile{cmd.Flags().Lookup(name).Value.Set}, name+"-file", "read --"+name+" values from `FILE`, one to a line")
	return list
}

func (listFile) String() string { return "" }
func (listFile) Type() string   { return "FILE" }

func (l listFile) Set(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	entries, err := filter.ReadList(file)
	if err != nil {
		return err
	}
	if len(entries) == 0 {
		return usageError("the list is empty")
	}
	for _, entry := range entries {
		if err := l.add(entry); err != nil {
			return err
		}
	}
	return nil
}

// filterFlags adds -f and --filter-file, whose patterns are for [filter.New].
func filterFlags(cmd *cobra.Command) *[]string {
	return listFlags(cmd, "filter", "f", "choose functions by `GLOB`; !GLOB leaves out, GLOB:mod:NAME looks in one library or module")
}

// oneFile is for a command whose only argument is a file.
func oneFile(_ *cobra.Command, args []string) error {
	if len(args) != 1 {
		return usageError(fmt.Sprintf("give one FILE, not %d", len(args)))
	}
	return nil
}
