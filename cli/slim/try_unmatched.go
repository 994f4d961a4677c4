package slim

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/config"
)

// whyUnmatched explains why the handler or recipe that came closest did not take the message.
func (t *trial) whyUnmatched() string {
	takers := t.in.config.Work().Takers()
	for _, taker := range takers {
		if note := t.caseMismatch(taker); note != "" {
			return note
		}
	}
	for _, taker := range takers {
		when := taker.Route.When
		taker.Route.When = nil
		if !(subscriber.HandlerConfig{Route: taker.Route}).Matcher().Matches(t.message) {
			continue
		}
		if when == nil {
			return fmt.Sprintf("%q would, but it takes only messages from queue %q", taker.Name, taker.Route.From)
		}
		if _, err := when.Holds(t.subject()); err != nil {
			return fmt.Sprintf("its headers suit %q, but %v", taker.Name, err)
		}
		return fmt.Sprintf("its headers suit %q, but when: %q does not hold", taker.Name, when)
	}
	if len(t.message.Headers) == 0 {
		return "give its headers with -H name=value"
	}
	if warnings := t.in.config.Work().Warnings(); warnings != nil {
		return strings.Join(warnings, "\n")
	}
	return "compare its headers with each handler's match"
}

func (t *trial) caseMismatch(taker config.Taker) string {
	for _, wantName := range slices.Sorted(maps.Keys(taker.Route.Match)) {
		wantValue := taker.Route.Match[wantName]
		for _, name := range slices.Sorted(maps.Keys(t.message.Headers)) {
			value := t.message.Headers[name]
			if name != wantName && strings.EqualFold(name, wantName) {
				return fmt.Sprintf("letter case matters: %q matches on the header %q, and the message has %q", taker.Name, wantName, name)
			}
			if name == wantName && value != wantValue && strings.EqualFold(value, wantValue) {
				return fmt.Sprintf("letter case matters: %q matches on %s=%s, and the message has %[2]s=%[4]s", taker.Name, name, wantValue, value)
			}
		}
	}
	return ""
}
