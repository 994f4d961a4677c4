package deadlist

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/search"
)

// Reasons are the values that Filter.Reason can have.
var Reasons = []subscriber.Reason{
	subscriber.ReasonUnmatched, subscriber.ReasonUndecodable, subscriber.ReasonRejected,
	subscriber.ReasonExhausted, subscriber.ReasonExpired, subscriber.ReasonUndeliverable,
}

// A Filter selects entries. Its zero fields select all. Its texts match in any
// letter case, and without the space around them.
type Filter struct {
	Handler string // or the recipe; if an entry has it in this very case, no other case matches
	Reason  subscriber.Reason
	Cause   string // a part of it
	Search  string // a part of an ID, the cause, a header or the body
	Queue   string // of a message
	Before  *Position
	// Foreign makes a selection take the entries of queues and recipes that are
	// not the list's own too. Such a message is resent to the queue of its name.
	Foreign bool
}

// Check refuses a filter that cannot be meant.
func (f Filter) Check() error {
	if f.Reason != "" && !slices.Contains(Reasons, f.Reason) {
		return fmt.Errorf("the reason must be one of %v", Reasons)
	}
	for _, text := range []string{f.Handler, f.Cause, f.Search, f.Queue} {
		if err := search.Check(text); err != nil {
			return err
		}
		if text != "" && strings.TrimSpace(text) == "" { // it would select everything
			return errors.New("a filter has nothing but space")
		}
	}
	return nil
}

// A matcher applies the parts of a filter that the store cannot.
type matcher struct {
	handler, queue string
	reason         subscriber.Reason
	cause, search  search.Query
}

func (f Filter) matcher() matcher {
	return matcher{
		handler: strings.TrimSpace(f.Handler), queue: strings.TrimSpace(f.Queue), reason: f.Reason,
		cause: search.New(f.Cause), search: search.New(f.Search),
	}
}

// admits applies all but the search.
func (m matcher) admits(handler, queue string, reason subscriber.Reason, cause string) bool {
	return (m.handler == "" || strings.EqualFold(handler, m.handler)) &&
		(m.queue == "" || strings.EqualFold(queue, m.queue)) &&
		(m.reason == "" || reason == m.reason) &&
		m.cause.InAny(cause)
}

func (m matcher) admitsLetter(l subscriber.DeadLetter) bool {
	return m.admits(l.Handler, l.Queue, l.Reason, l.Cause)
}

func (m matcher) findsIn(l subscriber.DeadLetter) bool {
	if m.search.In(l.Body) || m.search.InAny(l.ID, l.MessageID, l.Cause) {
		return true
	}
	for name, value := range l.Headers {
		if m.search.InAny(name, value) {
			return true
		}
	}
	return false
}
