package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/subscriber/subscriber/internal/text"
)

const envPrefix = "SIMPLEMQ_SUBSCRIBER_"

// version is set by the linker for packages.
var version string

type flags struct {
	configPath, logFormat, logLevel string
	help, version                   bool

	showSecrets, wait, lines, json, all bool
	headers                             []string
	recipe, id, correlationID, state    string
	handler, reason, cause              string
	limit                               int
	timeout, delay                      time.Duration
	listen, apiKey, db                  string
	visibilityTimeout, expiry           time.Duration
}

var commonFlags = []string{"config", "log-format", "log-level", "help", "version"}

// newFlagSet has the flags of all commands, so that they may stand anywhere.
func (f *flags) newFlagSet() *pflag.FlagSet {
	s := pflag.NewFlagSet("", pflag.ContinueOnError)
	s.SetOutput(io.Discard)
	s.StringVarP(&f.configPath, "config", "c", "", "the config `file`, in Jsonnet or JSON ($"+envPrefix+"CONFIG)")
	s.StringVar(&f.logFormat, "log-format", "", "text (default) or json ($"+envPrefix+"LOG_FORMAT)")
	s.StringVar(&f.logLevel, "log-level", "", "debug, info (default), warn or error ($"+envPrefix+"LOG_LEVEL)")
	s.BoolVarP(&f.help, "help", "h", false, "print help")
	s.BoolVarP(&f.version, "version", "v", false, "print the version")

	s.BoolVar(&f.showSecrets, "show-secrets", false, "do not mask secrets")
	s.StringArrayVarP(&f.headers, "header", "H", nil, "a header, as `name=value`; may be repeated")
	s.StringVar(&f.recipe, "recipe", "", "the `name` of a recipe")
	s.BoolVar(&f.wait, "wait", false, "wait for the result and print it; exit 1 if it is a failure")
	s.DurationVar(&f.timeout, "timeout", 0, "how long to wait (default: 30s for send, no limit for start)")
	s.BoolVar(&f.lines, "lines", false, "send each line that is not empty as a message")
	s.BoolVar(&f.json, "json", false, "print JSON")
	s.IntVar(&f.limit, "limit", 0, "list only the newest `n`")
	s.StringVar(&f.handler, "handler", "", "only those of the handler or recipe with this `name`")
	s.StringVar(&f.reason, "reason", "", "only unmatched, undecodable, rejected, exhausted or undeliverable ones")
	s.StringVar(&f.cause, "cause", "", "only those whose cause contains this `text`")
	s.BoolVar(&f.all, "all", false, "every dead letter")
	s.StringVar(&f.id, "id", "", "the run's ID; a second start with it is the same run")
	s.StringVar(&f.correlationID, "correlation-id", "", "the ID that the run logs and passes on")
	s.DurationVar(&f.delay, "delay", 0, "put the first step off")
	s.StringVar(&f.state, "state", "", "only running, waiting, done, dead or cancelled ones")
	s.StringVar(&f.listen, "listen", "127.0.0.1:18080", "the `address` to listen on")
	s.StringVar(&f.apiKey, "api-key", "", "the `key` that clients must send; required ($"+envPrefix+"API_KEY)")
	s.StringVar(&f.db, "db", "", "the SQLite `file` (default: serve.db in the state directory)")
	s.DurationVar(&f.visibilityTimeout, "visibility-timeout", 30*time.Second, "how long a received message stays hidden, 5s to 15m")
	s.DurationVar(&f.expiry, "expiry", 96*time.Hour, "how long a message is kept, 1m to 336h")
	return s
}

// parse returns the command to run, or nil if help or the version was all that was asked.
func (in *invocation) parse(args []string) (*command, error) {
	set := in.newFlagSet()
	if err := set.Parse(args); err != nil {
		if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok && unknown.GetSpecifiedShortnames() == "" {
			var names []string
			set.VisitAll(func(f *pflag.Flag) { names = append(names, "--"+f.Name) })
			return nil, usagef("%v%s", err, text.Suggest("--"+unknown.GetSpecifiedName(), names))
		}
		return nil, usageError{err}
	}
	in.configPath, in.apiKey = cmp.Or(in.configPath, os.Getenv(envPrefix+"CONFIG")), cmp.Or(in.apiKey, os.Getenv(envPrefix+"API_KEY"))
	in.logFormat, in.logLevel = cmp.Or(in.logFormat, os.Getenv(envPrefix+"LOG_FORMAT"), "text"), cmp.Or(in.logLevel, os.Getenv(envPrefix+"LOG_LEVEL"), "info")

	words := set.Args()
	if len(words) > 0 && words[0] == "help" {
		in.help, words = true, words[1:]
	}
	if in.version {
		_, err := fmt.Fprintln(in.Stdout, in.Name, buildVersion())
		return nil, err
	}
	if in.help && (len(words) == 0 || len(words) == 1 && len(subcommands(words[0])) > 0) {
		return nil, in.printCommands(set, strings.Join(words, ""))
	}
	c, operands, err := findCommand(words)
	if err != nil {
		return nil, err
	}
	if in.help {
		return nil, in.printHelp(set, c)
	}

	in.args = operands
	set.Visit(func(f *pflag.Flag) {
		if !slices.Contains(c.flags, f.Name) && !slices.Contains(commonFlags, f.Name) {
			err = usagef("%s has no flag --%s", c.name, f.Name)
		}
	})
	switch {
	case len(operands) < c.least:
		err = usagef("%s needs %s", c.name, c.operands)
	case c.most >= 0 && len(operands) > c.most:
		err = usagef("%s does not take %q", c.name, operands[c.most])
	case in.limit < 0 || in.timeout < 0 || in.delay < 0:
		err = usagef("--limit, --timeout and --delay cannot be negative")
	}
	return c, err
}

func subcommands(group string) (names []string) {
	for _, c := range commands {
		if name, ok := strings.CutPrefix(c.name, group+" "); ok {
			names = append(names, name)
		}
	}
	return names
}

func findCommand(words []string) (_ *command, operands []string, _ error) {
	if len(words) == 0 {
		return &commands[0], nil, nil
	}
	var groups []string
	for i, c := range commands {
		name := strings.Fields(c.name)
		if len(words) >= len(name) && slices.Equal(words[:len(name)], name) {
			return &commands[i], words[len(name):], nil
		}
		groups = append(groups, name[0])
	}
	switch known := subcommands(words[0]); {
	case known == nil:
		return nil, nil, usagef("unknown command %q%s", words[0], text.Suggest(words[0], groups))
	case len(words) == 1:
		return nil, nil, usagef("%s needs one of: %s", words[0], strings.Join(known, ", "))
	default:
		return nil, nil, usagef("%s has no command %q%s", words[0], words[1], text.Suggest(words[1], known))
	}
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
			list += fmt.Sprintf("  %-12s %s\n", c.name, c.summary)
			examples += fmt.Sprintf("  %s %s\n", in.Name, c.examples[0])
		}
	}
	_, err := fmt.Fprintf(in.Stdout, "Usage: %s [COMMAND] [FLAGS]\n\nCommands:\n%s\nFlags:\n%s\nExamples:\n%s\nSee '%[1]s COMMAND --help' for more.\n",
		in.Name, list, flagUsages(set, nil), examples)
	return err
}

func (in *invocation) printHelp(set *pflag.FlagSet, c *command) error {
	line := "\n  " + in.Name + " "
	_, err := fmt.Fprintf(in.Stdout, "Usage: %s\n\n%s.\n\nFlags:\n%s\nExamples:%s\n",
		strings.TrimSpace(in.Name+" "+c.name+" [FLAGS] "+c.operands), c.summary, flagUsages(set, c.flags), line+strings.Join(c.examples, line))
	return err
}

// buildVersion is what the packaging script set, or else what Go recorded of the main module.
func buildVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok && version == "" && info.Main.Version != "" {
		return strings.Trim(info.Main.Version, "()")
	}
	return cmp.Or(version, "devel")
}
