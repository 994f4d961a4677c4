package config

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
)

// commandKeys mean nothing without a command.
var commandKeys = []string{"env", "inherit_env", "dir", "exit_codes", "persistent"}

// Actions returns every command and URL of the work.
func (w Work) Actions() (all []Action) {
	for _, h := range w.Handlers {
		all = append(all, h.Action)
	}
	for _, t := range w.Triggers {
		all = append(all, t.Action)
	}
	for _, r := range w.Recipes {
		for _, s := range r.Steps {
			all = append(all, s.Action)
			if s.Undo != nil {
				all = append(all, s.Undo.Action)
			}
		}
		if r.Unrecoverable != nil {
			all = append(all, r.Unrecoverable.Action)
		}
	}
	return slices.DeleteFunc(all, func(a Action) bool { return len(a.Command) == 0 && a.URL == "" })
}

func (c checker) url(a Action) { c.refuse(a.At, a, "url", commandKeys...) }

// command checks a command, with the exit code of response_ignore if there is one.
func (c checker) command(a Action, ignored *int) {
	f := c.faults
	f.Require(a.At.Key("command"), len(a.Command) > 0 && a.Command[0] != "")
	if strings.Contains(strings.Join(a.Command, ""), "\x00") {
		f.Add(a.At.Key("command"), "cannot contain NUL")
	}
	c.refuse(a.At, a, "command; a command's variables are in env", "headers")
	for _, name := range slices.Sorted(maps.Keys(a.Env)) {
		if name == "" || strings.Contains(name, "=") || strings.Contains(name+a.Env[name], "\x00") {
			f.Add(a.At.Key("env."+name), `cannot be a variable: the name is empty or has "=", or there is a NUL`)
		}
	}
	for i, pattern := range a.InheritEnv {
		_, err := path.Match(pattern, "")
		f.Check(fmt.Sprintf("%s.inherit_env[%d]", a.At, i), err)
	}

	taken := map[int]string{}
	if ignored != nil {
		taken[*ignored] = "response_ignore.exit_code"
	}
	for _, named := range []struct {
		key  string
		code *int
	}{{"exit_codes.reject", a.ExitCodes.Reject}, {"exit_codes.retry", a.ExitCodes.Retry}, {"exit_codes.unrecoverable", a.ExitCodes.Unrecoverable}} {
		switch {
		case named.code == nil:
		case *named.code < 1 || *named.code > 255:
			f.Add(a.At.Key(named.key), "must be from 1 to 255")
		case taken[*named.code] != "":
			f.Add(a.At.Key(named.key), "is the same as %s", taken[*named.code])
		default:
			taken[*named.code] = named.key
		}
	}
}

// attempts checks the keys that commands and URLs share.
func (c checker) attempts(a Action) {
	c.oneOf(a.At.Key("output"), a.Output, OutputLog)
	if r := a.Retry; r != nil {
		c.notNegative(a.At.Key("retry.max_attempts"), r.MaxAttempts)
		if r.MaxBackoff > 0 && r.MaxBackoff < r.Backoff {
			c.faults.Add(a.At.Key("retry.max_backoff"), "is shorter than backoff")
		}
	}
}
