package subscriber

import (
	"context"
	"errors"
	"fmt"
	"iter"

	"github.com/subscriber/subscriber/internal/deadletter"
	"github.com/subscriber/subscriber/internal/runner"
	"github.com/subscriber/subscriber/internal/seq"
	"github.com/subscriber/subscriber/store"
)

// ErrNotFound is returned when no dead letter or run has the ID.
var ErrNotFound = deadletter.ErrNotFound

// A Reason says why something became a dead letter.
type Reason = deadletter.Reason

// The reasons.
const (
	ReasonUnmatched     = deadletter.Unmatched
	ReasonUndecodable   = deadletter.Undecodable
	ReasonRejected      = deadletter.Rejected
	ReasonExhausted     = deadletter.Exhausted
	ReasonExpired       = deadletter.Expired       // its queue would have dropped it before its next attempt
	ReasonUndeliverable = deadletter.Undeliverable // a response that its queue would not take
)

// A DeadLetter is the copy of a message that could not be handled: the
// [Message], with its ID, Time, Reason, Cause, Handler, Queue, MessageID and Attempts.
type DeadLetter = deadletter.Letter

// DeadLetters reads and resolves the dead messages in a store. Dead runs are in package recipe.
type DeadLetters struct {
	Store store.Store
	// Resend sends a message to the queue that it came from, which is Requests
	// or one of Others, and an undeliverable response to Responses.
	Requests, Responses Queue
	Others              []Queue
	// Options are the subscriber's. A resend obeys their [WithCallRate], and logs as they say.
	Options []Option
}

// All yields the dead letters, newest first: only those of a handler unless
// that is "", and only those after one of an earlier page unless that is nil.
func (d DeadLetters) All(ctx context.Context, handler string, before *DeadLetter) iter.Seq2[DeadLetter, error] {
	listing := deadletter.Listing{Handler: handler, Whole: func(deadletter.Summary) bool { return true }}
	if before != nil {
		listing.BeforeTime = before.Time
		listing.BeforeID = before.ID
	}
	return seq.Map(deadletter.List(ctx, d.Store, listing), deadletter.Summary.Original)
}

// Count returns how many dead letters there are.
func (d DeadLetters) Count(ctx context.Context) (int, error) {
	return deadletter.Count(ctx, d.Store, "", 0)
}

// Get returns one dead letter, or [ErrNotFound].
func (d DeadLetters) Get(ctx context.Context, id string) (DeadLetter, error) {
	summary, err := deadletter.Get(ctx, d.Store, id)
	return summary.Original(), err
}

// Resend sends a dead letter to its queue as a new message, and only then
// removes it. Of calls that overlap, in any processes, one sends it and the
// others return [ErrNotFound]. It tries for as long as the queue asks for fewer
// calls, and for 30 s while the queue fails.
func (d DeadLetters) Resend(ctx context.Context, id string) error {
	return d.resolve(ctx, id, func(s deadletter.Summary, report func(error)) error {
		queues := deadletter.NewQueues(runner.New(runner.Apply(d.Options).Settings).Client, d.Requests, d.Others, d.Responses)
		to := queues.For(s.Letter, false)
		if to == nil {
			return deadletter.Foreign(s.Letter)
		}
		return deadletter.Resend(ctx, d.Store, to, []deadletter.Ref{s.Ref()}, report)
	})
}

// Purge removes a dead letter for good. If it is being resent, Purge waits for the outcome.
func (d DeadLetters) Purge(ctx context.Context, id string) error {
	return d.resolve(ctx, id, func(s deadletter.Summary, report func(error)) error {
		return deadletter.Purge(ctx, d.Store, []deadletter.Ref{s.Ref()}, report)
	})
}

func (d DeadLetters) resolve(ctx context.Context, id string, act func(s deadletter.Summary, report func(error)) error) error {
	summary, err := deadletter.Get(ctx, d.Store, id)
	if err != nil {
		return err
	}
	var result error
	err = act(summary, func(err error) { result = err })
	if errors.Is(result, ErrNotFound) {
		result = fmt.Errorf("dead letter %q: %w", id, result)
	}
	return errors.Join(result, err)
}
