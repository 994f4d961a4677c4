package recipe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/flow"
	"github.com/subscriber/subscriber/internal/header"
	"github.com/subscriber/subscriber/internal/outcome"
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
// name and its ID, so a redelivery starts nothing. If the recipe has a key, s
// needs a store, where the messages of one key wait to keep their order.
func (e *Engine) Subscribe(s *subscriber.Subscriber, recipe string, match subscriber.Matcher, opts ...subscriber.HandlerOption) {
	e.subscribeWith(s, recipe, match, nil, opts...)
}

// subscribeWith is Subscribe with a function that makes the run's input, as JSON, of the message. Its error rejects.
func (e *Engine) subscribeWith(s *subscriber.Subscriber, recipe string, match subscriber.Matcher,
	input func(context.Context, subscriber.Message) ([]byte, error), opts ...subscriber.HandlerOption,
) {
	if input == nil {
		input = func(_ context.Context, m subscriber.Message) ([]byte, error) { return m.Body, nil }
	}
	h := starter{engine: e, recipe: recipe, volatile: s.Queue().Volatile, input: input}
	defaults := []subscriber.HandlerOption{subscriber.MaxConcurrency(64)}
	if r := e.added[recipe]; r != nil && r.key != nil {
		defaults = append(defaults, subscriber.Key(h.keyOf))
	}
	s.Handle(recipe, match, h, append(defaults, opts...)...)
}

// A starter is the handler that starts the runs of one recipe.
type starter struct {
	engine   *Engine
	recipe   string
	volatile bool // its messages end with the process
	input    func(context.Context, subscriber.Message) ([]byte, error)
}

func (s starter) Check(context.Context) error {
	if _, volatile := s.engine.storage.store.(*store.Memory); volatile && !s.volatile {
		return errors.New("a memory store would lose the runs that a durable queue starts")
	}
	_, err := s.engine.find(s.recipe)
	return err
}

// keyOf returns the key of the run that a message would start. What goes wrong here is reported by the start.
func (s starter) keyOf(m subscriber.Message) (string, error) {
	ctx := context.Background()
	message, err := s.input(ctx, m)
	if err != nil {
		return "", nil
	}
	recipe, seed, err := s.engine.seedOf(s.recipe, message, startSettings{})
	if err != nil {
		return "", nil
	}
	run := flow.New(recipe.flow, seed)
	checked, _ := recipe.recipe.accept(ctx, &run)
	return checked.Key, nil
}

func (s starter) Handle(ctx context.Context, req *subscriber.Request) (none subscriber.Message, _ error) {
	settings, err := s.settingsFor(req)
	if err != nil {
		return none, err
	}
	input, err := s.input(ctx, req.Message)
	if err != nil {
		return none, subscriber.Reject(fmt.Errorf("cannot make the run's input: %w", err))
	}
	started, err := s.engine.start(ctx, s.recipe, input, settings)
	existing := started.run
	if existing != nil && existing.Origin != settings.origin {
		req.Log.InfoContext(ctx, "the message starts no run, since its idempotency key has started one", "runId", existing.ID)
	}
	switch {
	case errors.Is(err, ErrInvalid), errors.Is(err, ErrConflict):
		return none, subscriber.Reject(err)
	case err != nil:
		return none, outcome.Shortage(err) // the store's trouble must not use the message's attempts
	case existing == nil || existing.Origin == settings.origin || req.NoReply:
		return none, subscriber.ErrNoResponse
	case !existing.State.Live(): // a second caller with the same idempotency key: the run answers only the first
		return subscriber.Message{Body: existing.Message()}, failureOf(existing)
	default:
		return none, subscriber.RetryAfter(time.Second, fmt.Errorf("run %q has not ended yet", existing.ID))
	}
}

func (s starter) settingsFor(req *subscriber.Request) (startSettings, error) {
	origin := req.Queue + ":" + req.ID
	if !printable(origin, flow.MaxID) {
		origin = text.Digest(origin)
	}
	settings := startSettings{
		id: cmp.Or(req.Header("idempotency-key"), origin), origin: origin,
		correlation: cmp.Or(req.Header(correlationHeader), req.Header("x-"+correlationHeader)),
	}
	if id := req.Headers[header.CorrelationID]; settings.correlation == "" && printable(id, flow.MaxID) {
		settings.correlation = id
	}
	if req.NoReply {
		return settings, nil
	}
	responses := s.engine.runner.Responses
	if responses == nil {
		return settings, errors.New("the engine has no response queue; give it WithResponseQueue too")
	}
	if header.Size(req.Headers) > maxReplyHeaders {
		return settings, subscriber.Reject(fmt.Errorf("the headers are %w to keep for the response: the limit is %d bytes", subscriber.ErrTooLarge, maxReplyHeaders))
	}
	settings.reply = &flow.Reply{Queue: responses.Name(), Headers: req.Headers}
	return settings, nil
}
