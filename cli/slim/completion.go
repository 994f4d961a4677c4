package slim

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/subscriber/subscriber/internal/deadlist"
	"github.com/subscriber/subscriber/recipe"
)

// completeCommand is what the shells' scripts call, with the words typed so far.
// It prints the choices for the last word. With none, the shell offers files.
const completeCommand = "__complete"

// completionScripts are formatted with the program's name and a name for the shell's function.
var completionScripts = map[string]string{
	"bash": `%[2]s() {
	local IFS=$'\n'
	COMPREPLY=($("$1" __complete "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null))
}
complete -o default -F %[2]s %[1]s
`,
	"zsh": `#compdef %[1]s
%[2]s() {
	local -a choices
	choices=(${(f)"$(${words[1]} __complete "${(@)words[2,CURRENT]}" 2>/dev/null)"})
	if (( $#choices )); then compadd -a choices; else _files; fi
}
if [[ ${zsh_eval_context[-1]} == loadautofunc ]]; then %[2]s "$@"; else compdef %[2]s %[1]s; fi
`,
	"fish": `function %[2]s
	set -l words (commandline -opc)
	set -l last (commandline -ct)
	set -l program $words[1]
	set -e words[1]
	set -l choices ($program __complete $words "$last" 2>/dev/null)
	if set -q choices[1]; printf '%%s\n' $choices; else; __fish_complete_path "$last"; end
end
complete -c %[1]s -f -a '(%[2]s)'
`,
}

var shells = []string{"bash", "zsh", "fish"}

// flagValues has the flags that take one of a few words.
var flagValues = map[string][]string{
	"log-format": {"text", "json"},
	"log-level":  {"debug", "info", "warn", "error"},
	"state":      asStrings(recipe.States()),
	"reason":     asStrings(deadlist.Reasons),
}

func asStrings[S ~string](values []S) (words []string) {
	for _, v := range values {
		words = append(words, string(v))
	}
	return words
}

func (in *invocation) completion(context.Context) error {
	script, known := completionScripts[in.args[0]]
	if !known {
		return usagef("the shell must be %s", oneOf(shells))
	}
	function := "__" + regexp.MustCompile(`\W`).ReplaceAllString(in.app.Name, "_")
	_, err := fmt.Fprintf(in.app.Stdout, script, in.app.Name, function)
	return err
}

func (in *invocation) complete(set *pflag.FlagSet, words []string) error {
	if len(words) == 0 {
		return nil
	}
	typed, last := words[:len(words)-1], words[len(words)-1]
	for _, choice := range choices(set, typed, strings.HasPrefix(last, "-")) {
		if !strings.HasPrefix(choice, last) {
			continue
		}
		if err := in.say(choice); err != nil {
			return err
		}
	}
	return nil
}

func choices(set *pflag.FlagSet, typed []string, wantsFlag bool) []string {
	if missing, ok := errors.AsType[*pflag.ValueRequiredError](set.Parse(typed)); ok {
		return flagValues[missing.GetFlag().Name]
	}
	words := set.Args()
	if len(words) > 0 && words[0] == "help" {
		words = words[1:]
	}
	c, operands, err := findCommand(words)
	switch {
	case wantsFlag:
		names := slices.Clone(commonFlags)
		if err == nil {
			names = append(names, c.flags...)
		}
		for i := range names {
			names[i] = "--" + names[i]
		}
		return names
	case len(words) == 0:
		return firstWords()
	case err != nil && len(words) == 1:
		return subcommands(words[0])
	case err == nil && c.name == "completion" && len(operands) == 0:
		return shells
	}
	return nil
}
