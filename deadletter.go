package subscriber

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"maps"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/subscriber/subscriber/internal/storeio"
	"github.com/subscriber/subscriber/internal/text"
	"github.com/subscriber/subscriber/internal/wake"
	"github.com/subscriber/subscriber/store"
)

// ErrNotFound is returned when no dead letter or run has the ID.
var ErrNotFound = errors.New("not found")

// A Reason says why something became a dead letter.
type Reason string

// The reasons.
const (
	ReasonUnmatched     Reason = "unmatched"
	ReasonUndecodable   Reason = "undecodable"
	ReasonRejected      Reason = "rejected"
	ReasonExhausted     Reason = "exhausted"
	ReasonUndeliverable Reason = "undeliverable" // a response that its queue would not take
)

// A DeadLetter is the copy of a message that could not be handled.
type DeadLetter struct {
	ID        string
	Time      time.Time
	Reason    Reason
	Cause     string
	Handler   string // "" if none matched
	Queue     string
	MessageID string
	Attempts  int
	Message
	Raw []byte // the message as its queue stored it, if that is known and not very large
}

// storedLetter is a dead letter's data in a store.
type storedLetter struct {
	Reason    Reason            `json:"reason"`
	Cause     string            `json:"cause"`
	Queue     string            `json:"queue"`
	MessageID string            `json:"message_id"`
	Headers   map[string]string `json:"headers,omitempty"`
	Body      []byte            `json:"body,omitempty"`
	Raw       []byte            `json:"raw,omitempty"`
}

const (
	kindLetter   = "letter"
	letterPrefix = "letter:"
	stateDead    = "dead"
	// storeTries outlasts a hiccup. After that the message stays on its queue.
	storeTries = 7
	// Above this, the raw form of a message that was decoded is not worth a second copy.
	maxRaw = 1 << 20
)

var errNowhere = errors.New("there is no store or dead-letter queue to keep it in")

// bury makes a dead letter safe. If it fails, the message must stay on its
// queue. Otherwise publish, unless it is nil, is all that is left to do.
func (rt *Runtime) bury(ctx context.Context, letter DeadLetter) (publish func() error, err error) {
	if len(letter.Raw) > maxRaw && letter.Reason != ReasonUndecodable {
		letter.Raw = nil
	}
	// A redelivery gets the same ID, and so is not kept twice.
	letter.ID = text.Digest(letter.Queue, letter.MessageID, string(letter.Reason), string(letter.Body), string(letter.Raw))
	switch {
	case rt.settings.discard:
	case rt.writer != nil:
		err = rt.storeLetter(ctx, letter)
	default:
		err = errNowhere
	}
	if rt.deadLetters != nil {
		if err == nil {
			publish = func() error { return rt.publishDead(ctx, letter, true) }
		} else if errors.Is(err, errNowhere) || errors.Is(err, ErrTooLarge) { // a store that is only down gets its copy at the next delivery
			err = rt.publishDead(ctx, letter, false)
		}
	}
	if err == nil {
		rt.NoteDead(ctx, letter)
	}
	return publish, err
}

func (rt *Runtime) storeLetter(ctx context.Context, l DeadLetter) error {
	data, err := json.Marshal(storedLetter{l.Reason, l.Cause, l.Queue, l.MessageID, l.Headers, l.Body, l.Raw})
	if err != nil {
		return err
	}
	record := store.Record{ID: letterPrefix + l.ID, Kind: kindLetter, State: stateDead, Name: l.Handler, Attempts: l.Attempts, Data: data}
	for try := 1; ; try++ {
		err := rt.write(ctx, store.Write{Record: record})
		if errors.Is(err, store.ErrConflict) {
			return nil
		}
		if final(err) || try == storeTries || !wake.Sleep(ctx, callRetry.Delay(try, nil)) {
			return err
		}
	}
}

// NoteDead logs and counts a new dead letter.
func (rt *Runtime) NoteDead(ctx context.Context, l DeadLetter) {
	rt.Log.WarnContext(ctx, "dead letter", "id", l.ID, "reason", l.Reason, "handler", l.Handler, "messageId", l.MessageID, "cause", l.Cause)
	rt.metrics.deadLetters.Add(ctx, 1, metric.WithAttributes(attribute.String("reason", string(l.Reason)), attribute.String("handler", l.Handler)))
}

// PublishDead sends a dead letter that is safe in a store to the dead-letter
// queue, if there is one, trying until ctx ends. There it has its own headers
// and body, and x-dead-id, -reason, -cause, -handler and -queue. One that is
// too large for the queue has only those five headers.
func (rt *Runtime) PublishDead(ctx context.Context, l DeadLetter) error {
	return rt.publishDead(ctx, l, true)
}

func (rt *Runtime) publishDead(ctx context.Context, l DeadLetter, kept bool) error {
	if rt.deadLetters == nil {
		return nil
	}
	if l.Reason == ReasonUndecodable {
		l.Body = l.Raw
	}
	notice := map[string]string{
		"x-dead-id": l.ID, "x-dead-reason": string(l.Reason), "x-dead-cause": text.Shorten(l.Cause, 1000),
		"x-dead-handler": l.Handler, "x-dead-queue": l.Queue,
	}
	headers := cloneHeaders(l.Headers)
	maps.Copy(headers, notice)
	err := rt.deadLetters.publish(ctx, Message{headers, l.Body})
	if errors.Is(err, ErrTooLarge) { // it may still fit as it came
		err = rt.deadLetters.persist(ctx, "send", func(ctx context.Context) error { return sendAgain(ctx, rt.deadLetters.queue, l.Message, l.Raw) })
	}
	if kept && errors.Is(err, ErrTooLarge) {
		err = rt.deadLetters.publish(ctx, Message{Headers: notice})
	}
	if kept && err != nil && final(err) {
		rt.Log.ErrorContext(ctx, "cannot publish a dead letter; it is only in the store", "id", l.ID, "error", err)
		return nil
	}
	return err
}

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
		f := store.Filter{Kind: kindLetter, State: stateDead, Name: handler, Limit: 100}
		if before != nil {
			f.Before = &store.Record{ID: letterPrefix + before.ID, Created: before.Time}
		}
		for r, err := range storeio.Walk(ctx, d.Store, f) {
			var l DeadLetter
			if err == nil {
				l, err = letterOf(r)
			}
			if !yield(l, err) {
				return
			}
		}
	}
}

// Count returns how many dead letters there are.
func (d DeadLetters) Count(ctx context.Context) (int, error) {
	return d.Store.Count(ctx, store.Filter{Kind: kindLetter, State: stateDead})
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
	sendCtx, cancel := context.WithTimeout(ctx, callTimeout)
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
	_, err := d.Store.Write(ctx, []store.Write{{Op: store.Delete, Record: r}}) // a conflict means it is gone
	return err
}

func (d DeadLetters) lookup(ctx context.Context, id string) (store.Record, DeadLetter, error) {
	r, err := storeio.Lookup(ctx, d.Store, letterPrefix+id)
	if err == nil && r.Version == 0 {
		err = fmt.Errorf("dead letter %q: %w", id, ErrNotFound)
	}
	if err != nil {
		return r, DeadLetter{}, err
	}
	l, err := letterOf(r)
	return r, l, err
}

func letterOf(r store.Record) (DeadLetter, error) {
	var s storedLetter
	if err := json.Unmarshal(r.Data, &s); err != nil {
		return DeadLetter{}, fmt.Errorf("read %s: %w", r.ID, err)
	}
	return DeadLetter{r.ID[len(letterPrefix):], r.Created, s.Reason, s.Cause, r.Name, s.Queue, s.MessageID, r.Attempts, Message{s.Headers, s.Body}, s.Raw}, nil
}
