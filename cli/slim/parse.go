package slim

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/subscriber/subscriber/internal/text"
)

// mqsubscriberPrefix begins the variables of mqsubscriber, which would silently have no effect.
const mqsubscriberPrefix = "MQSUBSCRIBER_"

// spelledOtherwise says what to write in place of mqsubscriber's command and flags.
var spelledOtherwise = map[string]string{
	"publish":     "write send in place of publish, with the body last: send -H name=value BODY, or - to read stdin",
	"--body":      "write send BODY in place of publish --body BODY",
	"--body-file": "write send - < FILE in place of publish --body-file FILE",
	"--request":   "write send in place of publish --request: it always goes to a request queue",
	"--response":  "write send -c OTHER in place of publish --response, where OTHER is a config that has that queue as its request",
}

// parse returns the command to run, or nil if nothing is left to do.
func (in *invocation) parse(args []string) (*command, error) {
	set := in.flags.newSet()
	if len(args) > 0 && args[0] == completeCommand {
		return nil, in.complete(set, args[1:])
	}
	if err := set.Parse(args); err != nil {
		return nil, explainFlagError(set, err)
	}
	words := set.Args()
	if len(words) > 0 && words[0] == "help" {
		in.flags.help = true
		words = words[1:]
	}
	if in.flags.version {
		return nil, in.say(in.app.Name, buildVersion())
	}
	if in.flags.help && (len(words) == 0 || len(words) == 1 && len(subcommands(words[0])) > 0) {
		return nil, in.printCommands(set, strings.Join(words, ""))
	}
	c, operands, err := findCommand(words)
	if err != nil {
		return nil, err
	}
	if in.flags.help {
		return nil, in.printHelp(set, c)
	}
	in.args = operands
	if err := in.checkUsage(set, c); err != nil {
		return c, err
	}
	return c, in.readEnvironment()
}

func explainFlagError(set *pflag.FlagSet, err error) error {
	unknown, ok := errors.AsType[*pflag.NotExistError](err)
	if !ok || unknown.GetSpecifiedShortnames() != "" {
		return usageError{err}
	}
	flag := "--" + unknown.GetSpecifiedName()
	if cure, known := spelledOtherwise[flag]; known {
		return usagef("%v; %s", err, cure)
	}
	var names []string
	set.VisitAll(func(f *pflag.Flag) { names = append(names, "--"+f.Name) })
	return usagef("%v%s", err, text.Suggest(flag, names))
}

func (in *invocation) checkUsage(set *pflag.FlagSet, c *command) (err error) {
	switch {
	case len(in.args) < c.least:
		return usagef("%s needs %s", c.name, c.operands)
	case c.most >= 0 && len(in.args) > c.most:
		return usagef("%s does not take %q", c.name, in.args[c.most])
	case in.flags.limit < 0:
		return usagef("--limit cannot be negative")
	}
	set.Visit(func(f *pflag.Flag) {
		switch value := f.Value.String(); {
		case !slices.Contains(c.flags, f.Name) && !slices.Contains(commonFlags, f.Name):
			err = usagef("%s has no flag --%s", c.name, f.Name)
		case (f.Name == "state" || f.Name == "reason") && value != "" && !slices.Contains(flagValues[f.Name], value):
			err = usagef("--%s must be %s", f.Name, oneOf(flagValues[f.Name]))
		}
	})
	return err
}

// readEnvironment applies the --envfile, and fills the flags that variables stand for.
func (in *invocation) readEnvironment() error {
	f := &in.flags
	if err := fromEnv(&f.envFile, "ENVFILE", "--envfile"); err != nil {
		return err
	}
	in.env.path = f.envFile
	if err := in.env.apply(); err != nil {
		return err
	}
	err := errors.Join(
		fromEnv(&f.configPath, "CONFIG", "--config"),
		fromEnv(&f.logFormat, "LOG_FORMAT", "--log-format"),
		fromEnv(&f.logLevel, "LOG_LEVEL", "--log-level"),
	)
	f.apiKey = cmp.Or(f.apiKey, os.Getenv(envPrefix+"API_KEY"))
	f.logFormat = cmp.Or(f.logFormat, "text")
	f.logLevel = cmp.Or(f.logLevel, "info")
	return err
}

func fromEnv(value *string, name, flag string) error {
	*value = cmp.Or(*value, os.Getenv(envPrefix+name))
	if *value == "" && os.Getenv(mqsubscriberPrefix+name) != "" {
		return usagef("%s is not read; set %s in its place, or give %s", mqsubscriberPrefix+name, envPrefix+name, flag)
	}
	return nil
}

func subcommands(group string) (names []string) {
	for _, c := range commands {
		if name, ok := strings.CutPrefix(c.name, group+" "); ok {
			names = append(names, name)
		}
	}
	return names
}

// firstWords returns the words that commands begin with.
func firstWords() (words []string) {
	for _, c := range commands {
		words = append(words, strings.Fields(c.name)[0])
	}
	return slices.Compact(words)
}

func findCommand(words []string) (_ *command, operands []string, _ error) {
	if len(words) == 0 {
		return &commands[0], nil, nil
	}
	for i, c := range commands {
		name := strings.Fields(c.name)
		if len(words) >= len(name) && slices.Equal(words[:len(name)], name) {
			return &commands[i], words[len(name):], nil
		}
	}
	known := subcommands(words[0])
	switch {
	case spelledOtherwise[words[0]] != "":
		return nil, nil, usagef("unknown command %q; %s", words[0], spelledOtherwise[words[0]])
	case known == nil:
		return nil, nil, usagef("unknown command %q%s", words[0], text.Suggest(words[0], firstWords()))
	case len(words) == 1:
		return nil, nil, usagef("%s needs one of: %s", words[0], strings.Join(known, ", "))
	}
	return nil, nil, usagef("%s has no command %q%s", words[0], words[1], text.Suggest(words[1], known))
}

// oneOf joins two or more choices as "a, b or c".
func oneOf(choices []string) string {
	last := len(choices) - 1
	return fmt.Sprintf("%s or %s", strings.Join(choices[:last], ", "), choices[last])
}
