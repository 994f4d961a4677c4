package subscriber

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/subscriber/subscriber/internal/strict"
	"github.com/subscriber/subscriber/internal/text"
)

func (c *Config) check(f *strict.Faults) {
	for i, h := range c.Handlers {
		h.check(f, fmt.Sprintf("handlers[%d]", i))
	}
	notNegative(f, "workers", c.Workers)
	for _, name := range slices.Sorted(maps.Keys(c.Queues)) {
		notNegative(f, "queues."+name+".concurrency", c.Queues[name].Concurrency)
	}
	recipes := map[string]bool{}
	for i, r := range c.Recipes {
		at := fmt.Sprintf("recipes[%d]", i)
		unique(f, at, r.Name, recipes)
		if r.Response && r.Match == nil {
			f.Add(at+".response", "needs match, since only a run that a message starts is answered")
		}
		f.Require(at+".steps", len(r.Steps) > 0)
		c.checkSteps(f, at+".steps", r.Steps)
		if r.Unrecoverable != nil {
			c.checkStep(f, at+".unrecoverable", *r.Unrecoverable)
		}
	}
	c.checkSteps(f, "triggers", c.Triggers)
}

func notNegative(f *strict.Faults, at string, n int) {
	if n < 0 {
		f.Add(at, "cannot be negative")
	}
}

func unique(f *strict.Faults, at, name string, seen map[string]bool) {
	if f.Require(at+".name", name != ""); seen[name] {
		f.Add(at+".name", "%q is a duplicate", name)
	}
	seen[name] = true
}

func (h HandlerConfig) check(f *strict.Faults, at string) {
	f.Require(at+".name", h.Name != "")
	if h.Match == nil {
		f.Add(at+".match", "is required; {} takes every message")
	}
	if !h.Blocking {
		notNegative(f, at+".max_concurrency", h.MaxConcurrency)
	}
	if h.ResponseIgnore != nil {
		if !h.Response {
			f.Add(at+".response_ignore", "needs response: true")
		}
		f.Require(at+".response_ignore.exit_code", h.ResponseIgnore.ExitCode != nil)
	}
	h.command().check(f, at)
}

func (c *Config) checkSteps(f *strict.Faults, list string, steps []StepConfig) {
	names := map[string]bool{}
	for i, s := range steps {
		at := fmt.Sprintf("%s[%d]", list, i)
		unique(f, at, strings.TrimPrefix(s.Name, "."), names)
		c.checkStep(f, at, s)
	}
}

func (c *Config) checkStep(f *strict.Faults, at string, s StepConfig) {
	if _, declared := c.Queues[s.Queue]; !declared && s.Queue != "" && s.Queue != "default" {
		f.Add(at+".queue", "%q is not declared in queues%s", s.Queue, text.Suggest(s.Queue, slices.Sorted(maps.Keys(c.Queues))))
	}
	s.check(f, at)
}

func (c CommandConfig) check(f *strict.Faults, at string) {
	f.Require(at+".command", len(c.Command) > 0 && c.Command[0] != "")
	if strings.Contains(strings.Join(c.Command, ""), "\x00") {
		f.Add(at+".command", "cannot contain NUL")
	}
	for _, name := range slices.Sorted(maps.Keys(c.Env)) {
		if name == "" || strings.Contains(name, "=") || strings.Contains(name+c.Env[name], "\x00") {
			f.Add(at+".env."+name, `cannot be a variable: the name is empty or has "=", or there is a NUL`)
		}
	}
	for i, pattern := range c.InheritEnv {
		_, err := path.Match(pattern, "")
		f.Check(fmt.Sprintf("%s.inherit_env[%d]", at, i), err)
	}
	if r := c.Retry; r != nil {
		notNegative(f, at+".retry.max_attempts", r.MaxAttempts)
		if r.MaxBackoff > 0 && r.MaxBackoff < r.Backoff {
			f.Add(at+".retry.max_backoff", "is shorter than backoff")
		}
	}

	taken := map[int]string{}
	if code := c.ExitCodes.NoResponse; code != nil {
		taken[*code] = "response_ignore.exit_code"
	}
	for _, named := range []struct {
		key  string
		code *int
	}{{"exit_codes.reject", c.ExitCodes.Reject}, {"exit_codes.retry", c.ExitCodes.Retry}, {"exit_codes.unrecoverable", c.ExitCodes.Unrecoverable}} {
		switch {
		case named.code == nil:
		case *named.code < 1 || *named.code > 255:
			f.Add(at+"."+named.key, "must be from 1 to 255")
		case taken[*named.code] != "":
			f.Add(at+"."+named.key, "is the same as %s", taken[*named.code])
		default:
			taken[*named.code] = named.key
		}
	}
}
