package subscriber

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/subscriber/subscriber/internal/deadletter"
	"github.com/subscriber/subscriber/internal/header"
	"github.com/subscriber/subscriber/internal/runner"
)

// answer keeps the dead letter and sends the response that a verdict calls for.
// If it cannot, the verdict that it returns leaves the message on its queue.
func (j *job) answer(ctx context.Context, v verdict) (verdict, error) {
	publish, err := j.answerInOrder(ctx, v)
	if err == nil && publish != nil {
		j.dispatcher.event(func() { j.dispatcher.detachFromLane(j) })
		err = publish()
	}
	if err != nil {
		j.log().ErrorContext(ctx, "the message stays on its queue", "cause", v.err, "error", err)
		// While it is held, it does not use up the deliveries that a broker allows.
		hold := j.source.info.CountsReturns && !errors.Is(err, deadletter.ErrNowhere)
		return verdict{err: v.err, again: true, excused: true, delay: redelivery, worthHolding: hold, mustHold: hold}, err
	}
	return v, nil
}

// answerInOrder keeps the dead letter and sends the response, in a serial lane after those of
// the job before. publish, unless it is nil, has yet to send the letter to the dead-letter queue.
func (j *job) answerInOrder(ctx context.Context, v verdict) (publish func() error, err error) {
	r := j.dispatcher.runner
	reply := runner.Reply{Handler: cmp.Or(v.handler, j.handler.name), ID: j.delivery.ID, Request: j.delivery.Headers, Result: v.result, Failure: v.err}
	if j.answered != nil {
		if j.previousAnswered != nil {
			<-j.previousAnswered
		}
		reply.Sequence = &j.route.lane.sequence
		reply.Placed = j.markAnswered
		defer j.markAnswered()
	}
	if v.dead != "" {
		publish, err = r.DeadLetters.Keep(ctx, j.letter(v))
		if err != nil {
			return nil, fmt.Errorf("cannot keep a dead letter: %w", err)
		}
	}
	// A caller that waits is told of a dead letter, even if the handler does not respond.
	if v.respond || v.dead != "" && header.Awaited(j.delivery.Message) && r.Responses != nil {
		err = j.respond(ctx, reply)
	}
	return publish, err
}

// markAnswered lets the next job of a serial lane answer.
func (j *job) markAnswered() {
	if j.answered != nil {
		close(j.answered)
		j.answered = nil
	}
}

func (j *job) respond(ctx context.Context, reply runner.Reply) error {
	reply.Original = func() DeadLetter { return j.letter(verdict{}) }
	unsent, err := j.dispatcher.runner.Respond(ctx, reply)
	switch {
	case unsent != nil:
		j.noteFailure(ctx, unsent)
	case err == nil && reply.Failure == nil:
		j.noteSuccess(ctx)
	}
	return err
}

func (j *job) letter(v verdict) DeadLetter {
	l := DeadLetter{
		Reason: v.dead, Handler: cmp.Or(v.handler, j.handler.name), Queue: j.source.info.Name, Place: j.source.info.Place,
		MessageID: j.delivery.ID, Attempts: j.attempts, Message: j.delivery.Message, Raw: j.delivery.Raw,
	}
	if v.err != nil {
		l.Cause = j.dispatcher.runner.Cause(v.err)
	}
	return l
}
