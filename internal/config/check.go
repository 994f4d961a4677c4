package config

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"unicode"

	"github.com/subscriber/subscriber/internal/expr"
	"github.com/subscriber/subscriber/internal/strict"
	"github.com/subscriber/subscriber/internal/text"
)

// A checker collects the faults of a config's work.
type checker struct {
	faults *strict.Faults
	queues map[string]Limit
}

// Check adds the faults that need no back end and no engine to be found.
func (w Work) Check(f *strict.Faults) {
	c := checker{faults: f, queues: w.Queues}
	for _, h := range w.Handlers {
		c.handler(h)
	}
	c.notNegative("workers", w.Workers)
	for _, name := range slices.Sorted(maps.Keys(w.Queues)) {
		c.notNegative("queues."+name+".concurrency", w.Queues[name].Concurrency)
	}
	recipes := Names{}
	for _, r := range w.Recipes {
		recipes.Add(f, r.At, r.Name)
		if strings.HasPrefix(r.Name, TriggerPrefix) {
			f.Add(r.At.Key("name"), "cannot begin with %q, which marks a trigger", TriggerPrefix)
		}
		c.recipe(r)
	}
	triggers := Names{}
	for _, t := range w.Triggers {
		triggers.Add(f, t.At, strings.TrimPrefix(t.Name, "."))
		c.task(t)
	}
	schedules := Names{}
	for _, s := range w.Schedules {
		schedules.Add(f, s.At, s.Name)
		f.Require(s.At.Key("cron"), s.Cron != "")
		f.Require(s.At.Key("recipe"), s.Recipe != "")
		if s.Input != nil && s.Input[0] != '{' {
			f.Add(s.At.Key("input"), "must be an object")
		}
	}
}

// Names checks that the items of a list have names that fit in an ID or a URL, and different ones.
type Names map[string]bool

const maxName = 100

// Add notes the name of the item at a path.
func (seen Names) Add(f *strict.Faults, at strict.Path, name string) {
	f.Require(at.Key("name"), name != "")
	if len(name) > maxName || strings.Contains(name, "/") || strings.ContainsFunc(name, unicode.IsControl) {
		f.Add(at.Key("name"), `must be at most %d bytes, without "/" or control characters`, maxName)
	}
	if seen[name] {
		f.Add(at.Key("name"), "%q is a duplicate", name)
	}
	seen[name] = true
}

// GivenKeys returns the keys of a struct that have a value, in the order of its fields.
func GivenKeys(object any) (keys []string) {
	v := reflect.ValueOf(object)
	for _, field := range reflect.VisibleFields(v.Type()) {
		if key := field.Tag.Get("json"); key != "" && !v.FieldByIndex(field.Index).IsZero() {
			keys = append(keys, key)
		}
	}
	return keys
}

func (c checker) notNegative(at string, n int) {
	if n < 0 {
		c.faults.Add(at, "cannot be negative")
	}
}

func (c checker) oneOf(at, value string, allowed ...string) {
	if value != "" && !slices.Contains(allowed, value) {
		c.faults.Add(at, "must be '%s', or left out", strings.Join(allowed, "' or '"))
	}
}

// kind returns which one of the kinds an object is, or "" after a fault.
func (c checker) kind(at strict.Path, object any, kinds ...string) string {
	keys := GivenKeys(object)
	given := slices.DeleteFunc(slices.Clone(kinds), func(kind string) bool {
		return !slices.Contains(keys, kind) && !c.faults.Has(at.Key(kind))
	})
	switch len(given) {
	case 0:
		c.faults.Add(at.Key(kinds[0]), "is required, or else %s", strings.Join(kinds[1:], " or "))
		return ""
	case 1:
		return given[0]
	}
	c.faults.Add(at.Key(given[1]), "cannot go with %s: give only one of %s", given[0], strings.Join(kinds, ", "))
	return ""
}

// refuse adds a fault for each of the keys that the object has.
func (c checker) refuse(at strict.Path, object any, beside string, keys ...string) {
	for _, key := range GivenKeys(object) {
		if slices.Contains(keys, key) {
			c.faults.Add(at.Key(key), "does not apply beside %s", beside)
		}
	}
}

func (c checker) handler(h Handler) {
	f, at := c.faults, h.At
	f.Require(at.Key("name"), h.Name != "")
	if !h.takesMessages() {
		f.Add(at.Key("match"), "is required; {} takes every message")
	}
	if !h.Blocking {
		c.notNegative(at.Key("max_concurrency"), h.MaxConcurrency)
	}
	c.oneOf(at.Key("backlog"), h.Backlog, BacklogInStore)
	if h.Blocking {
		c.refuse(at, h, "blocking: true, which holds up the queue on purpose", "key", "backlog")
	}
	var ignored *int
	if h.ResponseIgnore != nil {
		ignored = h.ResponseIgnore.ExitCode
		if !h.Response {
			f.Add(at.Key("response_ignore"), "needs response: true")
		}
		f.Require(at.Key("response_ignore.exit_code"), ignored != nil)
	}
	switch c.kind(at, h, "command", "url", "signal") {
	case "command":
		c.command(h.Action, ignored)
	case "url":
		c.url(h.Action)
		c.refuse(at, h, "url", "response_ignore")
	case "signal":
		f.Require(at.Key("signal.run"), h.Signal.Run != nil)
		f.Require(at.Key("signal.name"), h.Signal.Name != "")
		c.refuse(at, h, "signal", slices.Concat(commandKeys, []string{"headers", "output", "response_ignore"})...)
	}
	c.attempts(h.Action)
}

func (c checker) recipe(r Recipe) {
	f := c.faults
	if !r.takesMessages() {
		for _, key := range GivenKeys(r) {
			if key == "response" || key == "input" || key == "match_pattern" {
				f.Add(r.At.Key(key), "needs match, since it applies only to a run that a message starts")
			}
		}
	}
	if r.Priority != nil && !f.Has(r.At.Key("priority")) && r.Priority.Constant() {
		_, _, err := r.Priority.Int(expr.Document([]byte("{}")), 0, MaxPriority)
		f.Check(r.At.Key("priority"), err)
	}
	f.Require(r.At.Key("steps"), len(r.Steps) > 0)
	steps := Names{}
	for _, s := range r.Steps {
		steps.Add(f, s.At, strings.TrimPrefix(s.Name, "."))
		c.step(s)
	}
	for i, name := range r.Removed {
		at := fmt.Sprintf("%s.removed[%d]", r.At, i)
		f.Require(at, name != "")
		if steps[strings.TrimPrefix(name, ".")] {
			f.Add(at, "%q is still a step; take it out of steps or out of removed", name)
		}
	}
	if r.Unrecoverable != nil {
		c.task(*r.Unrecoverable)
	}
}

func (c checker) step(s Step) {
	switch kind := c.kind(s.At, s, "command", "url", "await", "sleep", "sleep_until"); kind {
	case "command", "url":
		c.task(s.Task)
	case "await":
		if s.Timeout != 0 {
			c.faults.Add(s.At.Key("timeout"), "belongs inside await: write await: { timeout: … }")
		}
		if s.Await.Optional && s.Await.Timeout == 0 {
			c.faults.Add(s.At.Key("await.timeout"), "is required with optional: true")
		}
		fallthrough
	case "sleep", "sleep_until":
		c.refuse(s.At, s, kind, slices.Concat(commandKeys, []string{"headers", "output", "timeout", "retry", "queue", "on_child_failure"})...)
	}
	c.oneOf(s.At.Key("on_child_failure"), s.OnChildFailure, FailWithChild, ContinuePastChild)
	if s.Undo != nil {
		c.task(*s.Undo)
	}
}

func (c checker) task(t Task) {
	if _, declared := c.queues[t.Queue]; !declared && t.Queue != "" && t.Queue != "default" {
		c.faults.Add(t.At.Key("queue"), "%q is not declared in queues%s", t.Queue, text.Suggest(t.Queue, slices.Sorted(maps.Keys(c.queues))))
	}
	switch c.kind(t.At, t, "command", "url") {
	case "command":
		c.command(t.Action, nil)
	case "url":
		c.url(t.Action)
	}
	c.attempts(t.Action)
}
