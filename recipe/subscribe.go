package recipe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/text"
	"github.com/subscriber/subscriber/store"
)

const (
	correlationHeader = "correlation-id"
	maxReplyHeaders   = 32 << 10
)

// Subscribe has each matching message start a run, with its body as the input.
// The message is deleted once the run is in the store. With
// [subscriber.Respond] it is answered when the run ends, by any engine
// on the store that has the same response queue as this one.
//
// The run's ID is the message's idempotency-key header, or else its queue's
// name and its ID, so a redelivery starts nothing.
func (e *Engine) Subscribe(s *subscriber.Subscriber, recipe string, match subscriber.Matcher, opts ...subscriber.HandlerOption) {
	opts = append([]subscriber.HandlerOption{subscriber.MaxConcurrency(64)}, opts...)
	s.Handle(recipe, match, starter{e, recipe, s.Queue()}, opts...)
}

type starter struct {
	*Engine
	recipe string
	queue  subscriber.QueueInfo
}

func (s starter) Check(context.Context) error {
	if _, volatile := s.store.(*store.Memory); volatile && !s.queue.Volatile {
		return errors.New("a memory store would lose the runs that a durable queue starts")
	}
	_, err := s.newRun(s.recipe, nil, start{})
	return err
}

func (s starter) Handle(ctx context.Context, req *subscriber.Request) (none subscriber.Message, _ error) {
	origin := req.Queue + ":" + req.ID
	if !printable(origin, maxID) {
		origin = text.Digest(origin)
	}
	options := start{
		id: cmp.Or(req.Header("idempotency-key"), origin), origin: origin,
		correlation: cmp.Or(req.Header(correlationHeader), req.Header("x-"+correlationHeader)),
	}
	if id := req.Headers["rabbitmq.correlation_id"]; options.correlation == "" && printable(id, maxID) {
		options.correlation = id
	}
	if responses := s.rt.Responses; !req.NoReply {
		if responses.Name() == "" {
			return none, errors.New("the engine has no response queue; give it WithResponseQueue too")
		}
		options.reply = &reply{responses.Name(), req.Headers}
		if encoded, _ := marshal(req.Headers); len(encoded) > maxReplyHeaders {
			return none, subscriber.Reject(fmt.Errorf("the headers are %w to keep for the response: the limit is %d bytes", subscriber.ErrTooLarge, maxReplyHeaders))
		}
	}

	run, err := s.start(ctx, s.recipe, req.Body, options)
	switch r := run.existing; {
	case errors.Is(err, ErrInvalid), errors.Is(err, ErrConflict):
		return none, subscriber.Reject(err)
	case err != nil:
		return none, subscriber.RetryAfter(2*time.Second, err)
	case r == nil || r.Origin == origin || req.NoReply:
		return none, subscriber.ErrNoResponse
	case r.state().Ended(): // another caller with the same key, whom the run does not know of
		return subscriber.Message{Body: r.message()}, r.failure()
	default:
		return none, subscriber.RetryAfter(time.Second, fmt.Errorf("run %q has not ended yet", r.id()))
	}
}
