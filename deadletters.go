package subscriber

import (
	"context"
	"errors"
	"fmt"
	"iter"

	"github.com/subscriber/subscriber/internal/deadletter"
	"github.com/subscriber/subscriber/internal/queueclient"
	"github.com/subscriber/subscriber/internal/storeio"
	"github.com/subscriber/subscriber/store"
)

// ErrNotFound is returned when no dead letter or run has the ID.
var ErrNotFound = errors.New("not found")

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

// sendAgain sends a message byte for byte where the queue allows it.
func sendAgain(ctx context.Context, q Queue, m Message, raw []byte) error {
	if sender, ok := q.(RawSender); ok && raw != nil {
		return sender.SendRaw(ctx, raw)
	}
	return q.Send(ctx, m)
}

// DeadLetters reads and resolves the dead messages in a store. Dead runs are in package recipe.
type DeadLetters struct {
	Store store.Store
	// Resend sends a message to Requests, and an undeliverable response to Responses.
	Requests, Responses Queue
}

// All yields the dead letters, newest first: only those of a handler unless
// that is "", and only those after one of an earlier page unless that is nil.
func (d DeadLetters) All(ctx context.Context, handler string, before *DeadLetter) iter.Seq2[DeadLetter, error] {
	return func(yield func(DeadLetter, error) bool) {
		f := store.Filter{Kind: deadletter.Kind, State: deadletter.State, Name: handler, Limit: 100}
		if before != nil {
			f.Before = &store.Record{ID: deadletter.IDPrefix + before.ID, Changed: before.Time}
		}
		for r, err := range storeio.Walk(ctx, d.Store, f) {
			var l DeadLetter
			if err == nil {
				l, err = deadletter.Decode(r)
			}
			if !yield(l, err) {
				return
			}
		}
	}
}

// Count returns how many dead letters there are.
func (d DeadLetters) Count(ctx context.Context) (int, error) {
	return d.Store.Count(ctx, store.Filter{Kind: deadletter.Kind, State: deadletter.State})
}

// Get returns one dead letter, or [ErrNotFound].
func (d DeadLetters) Get(ctx context.Context, id string) (DeadLetter, error) {
	_, l, err := d.lookup(ctx, id)
	return l, err
}

// Resend sends a dead letter to its queue as a new message, and only then removes it.
func (d DeadLetters) Resend(ctx context.Context, id string) error {
	r, l, err := d.lookup(ctx, id)
	if err != nil {
		return err
	}
	q := d.Requests
	if l.Reason == ReasonUndeliverable {
		q = d.Responses
	}
	if q == nil || q.Info().Name != l.Queue {
		return fmt.Errorf("dead letter %s belongs to queue %q, which is not configured here", id, l.Queue)
	}
	if _, raw := q.(RawSender); !raw && l.Reason == ReasonUndecodable {
		return fmt.Errorf("dead letter %s was never decoded, and its queue cannot take raw bytes", id)
	}
	sendCtx, cancel := context.WithTimeout(ctx, queueclient.Timeout)
	defer cancel()
	if err := sendAgain(sendCtx, q, l.Message, l.Raw); err != nil {
		return fmt.Errorf("resend %s: %w", id, err)
	}
	return d.remove(ctx, r)
}

// Purge removes a dead letter for good.
func (d DeadLetters) Purge(ctx context.Context, id string) error {
	r, _, err := d.lookup(ctx, id)
	if err != nil {
		return err
	}
	return d.remove(ctx, r)
}

func (d DeadLetters) remove(ctx context.Context, r store.Record) error {
	err := d.Store.Write(ctx, store.Write{Op: store.Delete, Record: r})[0]
	if errors.Is(err, store.ErrConflict) {
		return nil // it is gone
	}
	return err
}

func (d DeadLetters) lookup(ctx context.Context, id string) (store.Record, DeadLetter, error) {
	r, err := storeio.Lookup(ctx, d.Store, deadletter.IDPrefix+id)
	if err == nil && r.Version == 0 {
		err = fmt.Errorf("dead letter %q: %w", id, ErrNotFound)
	}
	if err != nil {
		return r, DeadLetter{}, err
	}
	l, err := deadletter.Decode(r)
	return r, l, err
}
