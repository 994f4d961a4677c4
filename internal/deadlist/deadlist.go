// Package deadlist shows dead messages and dead runs as one list, for the
// command line and the dashboard.
package deadlist

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/envelope"
	"github.com/subscriber/subscriber/internal/seq"
	"github.com/subscriber/subscriber/recipe"
)

// The kinds of entry.
const (
	Message = "message"
	Run     = "run"
)

// An Entry is a dead message or a dead run.
type Entry struct {
	ID        string            `json:"id"`
	Kind      string            `json:"kind"`
	Time      time.Time         `json:"time"`
	Reason    subscriber.Reason `json:"reason"`
	Cause     string            `json:"cause"`
	Handler   string            `json:"handler,omitempty"` // or the recipe
	Step      string            `json:"step,omitempty"`
	Queue     string            `json:"queue,omitempty"`
	MessageID string            `json:"message_id,omitempty"`
	Attempts  int               `json:"attempts"`
	envelope.Envelope
	Raw string `json:"raw,omitempty"`

	// Created orders the list. For a run it is before Time.
	Created time.Time `json:"-"`
}

func ofLetter(l subscriber.DeadLetter) Entry {
	if l.Reason == subscriber.ReasonUndecodable {
		l.Body = l.Raw
	}
	return Entry{
		ID: l.ID, Kind: Message, Time: l.Time, Created: l.Time, Reason: l.Reason, Cause: l.Cause, Handler: l.Handler, Queue: l.Queue,
		MessageID: l.MessageID, Attempts: l.Attempts, Envelope: envelope.Wrap(l.Headers, l.Body), Raw: string(l.Raw),
	}
}

func ofRun(s recipe.Status) Entry {
	return Entry{
		ID: s.ID, Kind: Run, Time: s.Updated, Created: s.Created, Reason: s.Reason, Cause: s.Cause, Handler: s.Recipe, Step: s.Step,
		Attempts: s.Attempts, Envelope: envelope.Wrap(map[string]string{"correlation-id": s.CorrelationID}, s.Message),
	}
}

// Reasons are the values that Filter.Reason can have.
var Reasons = []subscriber.Reason{
	subscriber.ReasonUnmatched, subscriber.ReasonUndecodable, subscriber.ReasonRejected, subscriber.ReasonExhausted, subscriber.ReasonUndeliverable,
}

// A Filter selects entries. Its zero fields select all.
type Filter struct {
	Handler string
	Reason  subscriber.Reason
	Cause   string // a part of it
	Before  *Entry // its ID and Created are enough
}

// Matches applies the parts of the filter that the store cannot.
func (f Filter) Matches(e Entry) bool {
	return (f.Reason == "" || e.Reason == f.Reason) && strings.Contains(e.Cause, f.Cause)
}

// A List reads one store. Either half may be missing.
type List struct {
	Letters subscriber.DeadLetters
	Runs    *recipe.Engine
}

// All yields the entries that match, newest first. An error ends it.
func (l List) All(ctx context.Context, f Filter) iter.Seq2[Entry, error] {
	var letterBefore *subscriber.DeadLetter
	var runBefore *recipe.Status
	if b := f.Before; b != nil {
		letterBefore, runBefore = &subscriber.DeadLetter{ID: b.ID, Time: b.Created}, &recipe.Status{ID: b.ID, Created: b.Created}
	}
	var sources []iter.Seq2[Entry, error]
	if l.Letters.Store != nil {
		sources = append(sources, seq.Map(l.Letters.All(ctx, f.Handler, letterBefore), ofLetter))
	}
	if l.Runs != nil {
		sources = append(sources, seq.Map(l.Runs.List(ctx, recipe.Filter{State: recipe.Dead, Recipe: f.Handler, Before: runBefore}), ofRun))
	}
	return func(yield func(Entry, error) bool) {
		for e, err := range seq.Merge(func(a, b Entry) int { return b.Created.Compare(a.Created) }, sources...) {
			if (err != nil || f.Matches(e)) && !yield(e, err) {
				return
			}
		}
	}
}

// Get returns one entry, or [subscriber.ErrNotFound].
func (l List) Get(ctx context.Context, id string) (Entry, error) {
	if l.Letters.Store != nil {
		if letter, err := l.Letters.Get(ctx, id); !errors.Is(err, subscriber.ErrNotFound) {
			return ofLetter(letter), err
		}
	}
	if l.Runs != nil {
		if run, err := l.Runs.Inspect(ctx, id); err == nil && run.State != recipe.Dead {
			return Entry{}, fmt.Errorf("%w: run %q is %s, not dead", recipe.ErrConflict, id, run.State)
		} else if !errors.Is(err, subscriber.ErrNotFound) {
			return ofRun(run), err
		}
	}
	return Entry{}, fmt.Errorf("dead letter %q: %w", id, subscriber.ErrNotFound)
}

// An Action resolves an entry.
type Action bool

// The actions.
const (
	Resend Action = true
	Purge  Action = false
)

// Do resolves the entry with this ID.
func (l List) Do(ctx context.Context, action Action, id string) error {
	e, err := l.Get(ctx, id)
	if err != nil {
		return err
	}
	return l.do(ctx, action, e.Kind, id)
}

func (l List) do(ctx context.Context, action Action, kind, id string) error {
	switch {
	case kind == Run && action == Resend:
		return l.Runs.Resend(ctx, id)
	case kind == Run:
		return l.Runs.Purge(ctx, id)
	case action == Resend:
		return l.Letters.Resend(ctx, id)
	}
	return l.Letters.Purge(ctx, id)
}

// DoAll resolves the entries that match, oldest first, and returns how many it
// did. It stops at the first failure.
func (l List) DoAll(ctx context.Context, action Action, f Filter) (int, error) {
	var found [][2]string
	for e, err := range l.All(ctx, f) {
		if err != nil {
			return 0, err
		}
		found = append(found, [2]string{e.Kind, e.ID})
	}
	var done atomic.Int64
	g, failed := errgroup.WithContext(ctx)
	g.SetLimit(64)
	for _, e := range slices.Backward(found) {
		finished := make(chan struct{})
		g.Go(func() error {
			defer close(finished)
			if failed.Err() != nil {
				return failed.Err()
			}
			err := l.do(ctx, action, e[0], e[1])
			if err == nil {
				done.Add(1)
			} else if errors.Is(err, subscriber.ErrNotFound) || errors.Is(err, recipe.ErrConflict) {
				return nil // someone else has seen to it, or it went with its parent
			}
			return err
		})
		if e[0] == Message && action == Resend {
			<-finished // messages keep their order
		}
	}
	err := g.Wait()
	return int(done.Load()), err
}
