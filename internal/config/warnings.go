package config

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/subscriber/subscriber/internal/expr"
	"github.com/subscriber/subscriber/internal/strict"
)

// A Taker is a handler or a recipe that takes messages. One of the two is set.
type Taker struct {
	At      strict.Path
	Name    string
	Route   Route
	Handler *Handler
	Recipe  *Recipe
}

// Takers returns what takes messages in the order of matching: the handlers,
// with the recipes before the first handler that would take everything.
func (w Work) Takers() []Taker {
	var handlers, recipes []Taker
	for i, h := range w.Handlers {
		handlers = append(handlers, Taker{At: h.At, Name: h.Name, Route: h.Route, Handler: &w.Handlers[i]})
	}
	for i, r := range w.Recipes {
		if r.takesMessages() {
			recipes = append(recipes, Taker{At: r.At, Name: r.Name, Route: r.Route, Recipe: &w.Recipes[i]})
		}
	}
	catchAll := slices.IndexFunc(handlers, func(t Taker) bool { return len(t.Route.Match) == 0 && t.Route.When == nil })
	if catchAll < 0 {
		catchAll = len(handlers)
	}
	return slices.Insert(handlers, catchAll, recipes...)
}

// Warnings returns a line for each thing that is valid but hardly meant.
func (w Work) Warnings() (lines []string) {
	takers := w.Takers()
	for i, t := range takers {
		if j := slices.IndexFunc(takers[:i], func(earlier Taker) bool { return earlier.Route.covers(t.Route) }); j >= 0 {
			lines = append(lines, fmt.Sprintf("%s: %q never gets a message: it is hidden behind %q (%s), which is matched first and takes them all; move it up, or narrow that match",
				t.At, t.Name, takers[j].Name, takers[j].At))
		}
		for _, header := range slices.Sorted(maps.Keys(t.Route.Match)) {
			at, value := t.At.Key("match."+header), t.Route.Match[header]
			switch {
			case !t.Route.MatchPattern && hasWildcard(value):
				lines = append(lines, fmt.Sprintf("%s: %q is matched letter for letter; for a pattern add match_pattern: true", at, value))
			case t.Route.MatchPattern && hasStarInWord(value):
				lines = append(lines, fmt.Sprintf("%s: in %q, * is matched letter for letter; it stands for a word only when it is alone between dots", at, value))
			}
		}
		lines = append(lines, t.strayFields()...)
	}
	for _, r := range w.Recipes {
		lines = append(lines, r.strayKeyFields()...)
	}
	for _, h := range w.Handlers {
		if h.Signal != nil && len(w.Recipes) > 0 && !w.awaits(h.Signal.Name) {
			lines = append(lines, fmt.Sprintf("%s: no recipe of this config has an await step named %q", h.At.Key("signal.name"), h.Signal.Name))
		}
	}
	return lines
}

// strayKeyFields warns of a recipe's key that is written as a handler's would be. It would keep no order.
func (r Recipe) strayKeyFields() (lines []string) {
	if r.Key == nil || r.Input != nil {
		return nil
	}
	for _, field := range r.Key.Fields() {
		if field == "headers" || field == "body" {
			lines = append(lines, fmt.Sprintf("%s: a recipe's key reads the run's input, so .%s is null unless that has such a member; write .customer, not .body.customer", r.At.Key("key"), field))
		}
	}
	return lines
}

// strayFields warns of an expression such as '.host' on a queue's message. It
// is always null, so a key would keep no order and a condition would never hold.
func (t Taker) strayFields() (lines []string) {
	check := func(key string, e *expr.Expr) {
		if e == nil {
			return
		}
		for _, field := range e.Fields() {
			if field != "headers" && field != "body" {
				lines = append(lines, fmt.Sprintf("%s: .%s is always null, since a message has only .headers and .body; write .body.%[2]s or .headers.%[2]s", t.At.Key(key), field))
			}
		}
	}
	check("when", t.Route.When)
	if t.Recipe != nil {
		check("input", t.Recipe.Input)
		return lines
	}
	check("key", t.Handler.Key)
	if t.Handler.Signal != nil {
		check("signal.run", t.Handler.Signal.Run)
	}
	return lines
}

func (w Work) awaits(signal string) bool {
	return slices.ContainsFunc(w.Recipes, func(r Recipe) bool {
		return slices.ContainsFunc(r.Steps, func(s Step) bool { return s.Await != nil && s.Name == signal })
	})
}

func hasWildcard(value string) bool {
	words := strings.Split(value, ".")
	return slices.Contains(words, "*") || slices.Contains(words, "#")
}

func hasStarInWord(value string) bool {
	return slices.ContainsFunc(strings.Split(value, "."), func(word string) bool { return word != "*" && strings.Contains(word, "*") })
}

// covers reports whether r surely takes every message that other would.
func (r Route) covers(other Route) bool {
	if r.When != nil || r.From != "" && r.From != other.From {
		return false
	}
	for header, value := range r.Match {
		theirs, has := other.Match[header]
		same := value == theirs && (r.MatchPattern || !other.MatchPattern || !hasWildcard(value))
		anything := r.MatchPattern && value == "#"
		if !has || !same && !anything {
			return false
		}
	}
	return true
}
