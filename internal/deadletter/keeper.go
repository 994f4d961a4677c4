package deadletter

import (
	"context"
	"errors"
	"maps"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/subscriber/subscriber/internal/header"
	"github.com/subscriber/subscriber/internal/health"
	"github.com/subscriber/subscriber/internal/queueclient"
	"github.com/subscriber/subscriber/internal/retry"
	"github.com/subscriber/subscriber/internal/telemetry"
	"github.com/subscriber/subscriber/internal/text"
	"github.com/subscriber/subscriber/internal/wake"
	"github.com/subscriber/subscriber/queue"
	"github.com/subscriber/subscriber/store"
)

const (
	// storeTries outlasts a hiccup. After that the message stays on its queue.
	storeTries = 7
	// Above this, the raw form of a message that was decoded is not worth a second copy.
	maxRaw = 1 << 20
)

// ErrNowhere is returned by Keep when it has neither a store nor a queue.
var ErrNowhere = errors.New("there is no store or dead-letter queue to keep it in")

// A Keeper makes dead letters safe.
type Keeper struct {
	// Queue is the dead-letter queue, or nil.
	Queue *queueclient.Client

	store     *health.Store
	discard   bool
	telemetry *telemetry.Telemetry
	count     metric.Int64Counter
}

// NewKeeper returns a keeper. The store and the queue may be nil. With discard, nothing is stored.
func NewKeeper(s *health.Store, q *queueclient.Client, discard bool, t *telemetry.Telemetry) *Keeper {
	return &Keeper{Queue: q, store: s, discard: discard, telemetry: t, count: t.Counter("dead_letters", "Messages and runs that became dead letters")}
}

// Keep gives a letter its ID and makes it safe. If that fails, the message must
// stay on its queue. Otherwise publish, unless it is nil, is all that is left
// to do: it sends the letter to the dead-letter queue, trying until ctx ends.
func (k *Keeper) Keep(ctx context.Context, l Letter) (publish func() error, err error) {
	if len(l.Raw) > maxRaw && l.Reason != Undecodable {
		l.Raw = nil
	}
	// A redelivery gets the same ID, and so is not kept twice.
	l.ID = text.Digest(l.Queue, l.Place, l.MessageID, string(l.Reason), string(l.Body), string(l.Raw))
	switch {
	case k.discard:
	case k.store != nil:
		err = k.save(ctx, &l)
	default:
		err = ErrNowhere
	}
	switch {
	case k.Queue == nil:
	case err == nil:
		publish = func() error { return k.Publish(ctx, l) }
	case errors.Is(err, ErrNowhere), errors.Is(err, store.ErrTooLarge):
		// The queue gets the only copy. A store that is only down gets its own at the next delivery.
		err = k.send(ctx, l)
	}
	if err == nil {
		k.Note(ctx, l)
	}
	return publish, err
}

func (k *Keeper) save(ctx context.Context, l *Letter) error {
	for try := 1; ; try++ {
		err := k.create(ctx, l)
		if health.Answered(err) || try == storeTries || !wake.Sleep(ctx, retry.Calls.Delay(try)) {
			return err
		}
	}
}

// create stores a letter unless the store has it. A resent message can die again
// before its resender has removed the first letter, and then gets another ID.
func (k *Keeper) create(ctx context.Context, l *Letter) error {
	for {
		err := k.store.Write(ctx, encode(*l))
		if !errors.Is(err, store.ErrConflict) {
			return err
		}
		existing, err := k.store.Lookup(ctx, idPrefix+l.ID)
		switch {
		case err != nil:
			return err
		case existing.Holder != "":
			l.ID = text.Digest(l.ID, existing.Holder)
		case existing.Version != 0:
			return nil
		}
	}
}

// Note logs and counts a new dead letter. Keep does so itself.
func (k *Keeper) Note(ctx context.Context, l Letter) {
	k.telemetry.Log.WarnContext(ctx, "dead letter", "id", l.ID, "reason", l.Reason, "handler", l.Handler, "messageId", l.MessageID, "cause", l.Cause)
	k.count.Add(ctx, 1, metric.WithAttributes(attribute.String("reason", string(l.Reason)), attribute.String("handler", l.Handler)))
}

// Publish sends a letter that is safe in a store to the dead-letter queue, if
// there is one, trying until ctx ends. There it has its own headers and body,
// and x-dead-id, -reason, -cause, -handler and -queue. One that is too large for
// the queue has only those five headers.
func (k *Keeper) Publish(ctx context.Context, l Letter) error {
	if k.Queue == nil {
		return nil
	}
	err := k.send(ctx, l)
	if errors.Is(err, queue.ErrTooLarge) {
		err = k.Queue.Publish(ctx, queue.Message{Headers: notice(l)})
	}
	if err != nil && queueclient.Final(err) {
		k.telemetry.Log.ErrorContext(ctx, "cannot publish a dead letter; it is only in the store", "id", l.ID, "error", err)
		return nil
	}
	return err
}

// send puts the whole message on the dead-letter queue.
func (k *Keeper) send(ctx context.Context, l Letter) error {
	if l.Reason == Undecodable {
		l.Body = l.Raw
	}
	headers := header.Clone(l.Headers)
	maps.Copy(headers, notice(l))
	err := k.Queue.Publish(ctx, queue.Message{Headers: headers, Body: l.Body})
	if errors.Is(err, queue.ErrTooLarge) { // it may still fit as it came
		err = k.Queue.SendAgain(ctx, l.Message, l.Raw)
	}
	return err
}

func notice(l Letter) map[string]string {
	return map[string]string{
		"x-dead-id": l.ID, "x-dead-reason": string(l.Reason), "x-dead-cause": text.Shorten(l.Cause, 1000),
		"x-dead-handler": l.Handler, "x-dead-queue": l.Queue,
	}
}
