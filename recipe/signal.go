package recipe

import (
	"context"
	"errors"
	"fmt"
	"unicode/utf8"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/internal/flow"
	"github.com/subscriber/subscriber/internal/outcome"
	"github.com/subscriber/subscriber/internal/splice"
)

// Signal gives a run the value for the step that awaits name, now or later. A
// []byte or a [json.RawMessage] is JSON text. Of the options it uses [InTx]. The
// engine need not know the recipe.
//
// A signal that is accepted is always taken, unless the run ends first. Only the
// first counts: repeating it succeeds, changes nothing and reports false. An
// unknown run is [subscriber.ErrNotFound]. A run that has ended, lacks the step
// or has timed out at it gives [ErrConflict], and one that has no room [subscriber.ErrTooLarge].
func (e *Engine) Signal(ctx context.Context, runID, name string, value any, opts ...StartOption) (first bool, _ error) {
	text, err := jsonText(value)
	if err == nil {
		text, err = splice.Compact(text)
	}
	if err != nil {
		return false, fmt.Errorf("%w signal: its value is not JSON: %w", ErrInvalid, err)
	}
	if text == nil {
		text = []byte("null")
	}
	s := applyStartOptions(opts)
	err = e.withAlarm(ctx, 0, func() error {
		c, err := e.commandWith(ctx, e.recordsOf(s), runID, flow.Signal{Name: stepName(name), Value: text}, s.tx == nil)
		first = err == nil && c.after.Version != c.before.Version
		return err
	})
	return first, err
}

// SignalHandler returns a handler that sends each message's body as a signal to
// the run that runOf names. Text that is not JSON is sent as a string. An unknown run
// is a failure, so that the message is tried again. A signal that the run refuses is rejected.
func (e *Engine) SignalHandler(name string, runOf func(context.Context, subscriber.Message) (string, error)) subscriber.Handler {
	return subscriber.HandlerFunc(func(ctx context.Context, req *subscriber.Request) (none subscriber.Message, _ error) {
		id, err := runOf(ctx, req.Message)
		if err == nil && id == "" {
			err = errors.New("the message names no run")
		}
		if err != nil {
			return none, subscriber.Reject(err)
		}
		_, err = e.Signal(ctx, id, name, valueOf(req.Body))
		switch {
		case err == nil:
			return none, nil
		case errors.Is(err, subscriber.ErrNotFound):
			return none, subscriber.RetryAfter(0, err)
		case errors.Is(err, ErrConflict), errors.Is(err, ErrInvalid), errors.Is(err, subscriber.ErrTooLarge):
			return none, subscriber.Reject(err)
		}
		return none, outcome.Shortage(err) // the store's trouble must not use the message's attempts
	})
}

// valueOf returns a message's body as a signal's value.
func valueOf(body []byte) any {
	if _, err := splice.Compact(body); err != nil && utf8.Valid(body) {
		return string(body)
	}
	return body
}
