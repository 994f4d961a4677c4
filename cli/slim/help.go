package slim

import (
	"cmp"
	"fmt"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/spf13/pflag"
)

// version is set by the linker for packages.
var version string

// buildVersion is what the packaging script set, or else what Go recorded of the main module.
func buildVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok && version == "" && info.Main.Version != "" {
		return strings.Trim(info.Main.Version, "()")
	}
	return cmp.Or(version, "devel")
}

func flagUsages(all *pflag.FlagSet, names []string) string {
	set := pflag.NewFlagSet("", pflag.ContinueOnError)
	set.SortFlags = false
	for _, name := range slices.Concat(names, commonFlags) {
		set.AddFlag(all.Lookup(name))
	}
	return set.FlagUsages()
}

func (in *invocation) printCommands(set *pflag.FlagSet, group string) error {
	var list, examples string
	for _, c := range commands {
		if strings.HasPrefix(c.name, group) {
			list += fmt.Sprintf("  %-15s %s\n", c.name, c.summary)
			examples += fmt.Sprintf("  %s %s\n", in.app.Name, c.examples[0])
		}
	}
	_, err := fmt.Fprintf(in.app.Stdout, "Usage: %s [COMMAND] [FLAGS]\n\nCommands:\n%s\nFlags:\n%s\nExamples:\n%s\nSee '%[1]s COMMAND --help' for more.\n",
		in.app.Name, list, flagUsages(set, nil), examples)
	return err
}

func (in *invocation) printHelp(set *pflag.FlagSet, c *command) error {
	line := "\n  " + in.app.Name + " "
	_, err := fmt.Fprintf(in.app.Stdout, "Usage: %s\n\n%s.\n\nFlags:\n%s\nExamples:%s\n",
		strings.TrimSpace(in.app.Name+" "+c.name+" [FLAGS] "+c.operands), c.summary, flagUsages(set, c.flags), line+strings.Join(c.examples, line))
	return err
}
