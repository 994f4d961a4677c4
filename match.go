package subscriber

import (
	"fmt"
	"strings"

	"github.com/subscriber/subscriber/internal/topic"
)

// A Matcher selects the messages of a handler.
type Matcher interface {
	Matches(m Message) bool
}

// Match selects the messages that have all of these headers with exactly these
// values. An empty Match selects every message.
type Match map[string]string

// Matches implements [Matcher].
func (m Match) Matches(msg Message) bool { return compile(m).Matches(msg) }

// MatchPattern is like [Match], with AMQP's topic patterns as values: among
// words that dots separate, * stands for one word, and # for none or more.
type MatchPattern map[string]string

// Matches implements [Matcher].
func (m MatchPattern) Matches(msg Message) bool { return compile(m).Matches(msg) }

// MatchFunc selects messages with a function, which must be quick and safe for concurrent use.
type MatchFunc func(m Message) bool

// Matches implements [Matcher].
func (f MatchFunc) Matches(m Message) bool { return f(m) }

// MatchAll selects the messages that all of the matchers do. It asks them in order, and skips those that are nil.
func MatchAll(matchers ...Matcher) Matcher {
	all := new(conditions)
	for _, m := range matchers {
		c := compile(m)
		all.headers = append(all.headers, c.headers...)
		all.others = append(all.others, c.others...)
	}
	return all
}

// conditions are a matcher in the form that is quickest to test for every handler and message.
type conditions struct {
	headers []headerCondition
	others  []Matcher
}

type headerCondition struct {
	name, value string
	pattern     *topic.Pattern // in place of value
}

func compile(m Matcher) *conditions {
	c := new(conditions)
	switch m := m.(type) {
	case nil:
	case *conditions:
		return m
	case Match:
		for name, value := range m {
			c.headers = append(c.headers, headerCondition{name: name, value: value})
		}
	case MatchPattern:
		for name, value := range m {
			c.headers = append(c.headers, headerCondition{name: name, pattern: topic.Compile(value)})
		}
	case MatchFunc:
		if m != nil {
			c.others = []Matcher{m}
		}
	default:
		c.others = []Matcher{m}
	}
	return c
}

func (c *conditions) Matches(m Message) bool {
	for i := range c.headers {
		if value, ok := m.Headers[c.headers[i].name]; !ok || !c.headers[i].accepts(value) {
			return false
		}
	}
	for _, other := range c.others {
		if !other.Matches(m) {
			return false
		}
	}
	return true
}

func (c *headerCondition) accepts(value string) bool {
	if c.pattern != nil {
		return c.pattern.Matches(value)
	}
	return value == c.value
}

// caseHint names a header that the message has only in another letter case, or returns "".
func (c *conditions) caseHint(m Message) string {
	for _, want := range c.headers {
		if _, ok := m.Headers[want.name]; ok {
			continue
		}
		for name, value := range m.Headers {
			if strings.EqualFold(name, want.name) && want.accepts(value) {
				return fmt.Sprintf("wants the header %q, and the message has %q: letter case counts", want.name, name)
			}
		}
	}
	return ""
}
