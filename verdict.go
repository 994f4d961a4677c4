package subscriber

import (
	"cmp"
	"context"
	"errors"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/subscriber/subscriber/internal/outcome"
	"github.com/subscriber/subscriber/internal/retry"
	"github.com/subscriber/subscriber/internal/runner"
)

// A verdict says what follows an attempt. The zero value deletes the message.
type verdict struct {
	result  Message
	err     error
	respond bool
	dead    Reason

	again bool // the message is not done, and comes again after delay
	delay time.Duration
	timed bool // and the delay was asked for, so it is worth holding the message
}

// decide makes an attempt if one is due, and judges it.
func (j *job) decide(ctx context.Context) verdict {
	r := j.route
	switch {
	case j.done:
		return verdict{}
	case j.lease.Context().Err() != nil:
		return verdict{again: true}
	case r.handler == nil:
		j.d.metrics.dropped.Add(ctx, 1)
		return j.unusable
	}
	if j.attempt++; r.retry != nil {
		if v, due := j.count(ctx); !due {
			return v
		}
	}

	result, err := j.execute(ctx)
	switch {
	case err == nil:
		return verdict{result: result, respond: r.respond}
	case errors.Is(err, ErrNoResponse):
		return verdict{}
	case errors.Is(err, outcome.ErrAborted), errors.Is(err, outcome.ErrShortage):
		j.refund(ctx)
		return verdict{err: err, again: true, delay: retry.Decide(retry.Policy{}, 1, err).Delay()}
	case errors.Is(err, ErrRejected), errors.Is(err, ErrUnrecoverable):
		return verdict{err: err, dead: ReasonRejected, respond: r.respond}
	case r.retry != nil && !r.retry.Allows(j.attempt+1):
		_ = j.attempts.fail(ctx, err, 0) // at worst the cause is forgotten
		return verdict{err: err, dead: ReasonExhausted, respond: r.respond}
	case r.retry != nil:
		delay := r.retry.Delay(j.attempt, err)
		_ = j.attempts.fail(ctx, err, delay) // at worst the retry comes early
		return verdict{err: err, again: true, delay: delay, timed: true}
	case r.respond && errors.Is(err, outcome.ErrNotStarted): // the caller is told, but nothing was done
		return verdict{err: err, dead: ReasonExhausted, respond: true}
	case r.respond && !errors.Is(err, outcome.ErrRetry):
		return verdict{err: err, respond: true}
	}
	policy := Retry{}
	if j.Attempt == 0 {
		policy.Backoff = redelivery
	}
	return verdict{err: err, again: true, delay: policy.Delay(j.attempt, err), timed: outcome.AskedDelay(err) > 0}
}

// refund takes back an attempt whose message goes back although the handler did not fail.
func (j *job) refund(ctx context.Context) {
	if j.attempts != nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		_ = j.attempts.save(ctx, -1) // at worst an attempt is used
	}
}

// count records the attempt in the store, or says why there is none to make now.
func (j *job) count(ctx context.Context) (v verdict, due bool) {
	a, err := loadAttempts(ctx, j.d.rt, j.d.requests.Info.Name, j.ID)
	if err == nil {
		j.attempts, j.attempt = a, a.record.Attempts
		if !j.route.retry.Allows(j.attempt + 1) {
			return verdict{err: a.lastFailure(), dead: ReasonExhausted, respond: j.route.respond}, false
		}
		if wait := time.Until(a.NotBefore); wait > 0 {
			return verdict{again: true, delay: wait, timed: true}, false
		}
		j.attempt++
		err = a.begin(ctx)
	}
	if err != nil {
		j.log.ErrorContext(ctx, "cannot count the attempt, so the message waits", "error", err)
		return verdict{err: err, again: true, delay: redelivery}, false
	}
	return verdict{}, true
}

func (j *job) execute(ctx context.Context) (Message, error) {
	d, r := j.d, j.route
	req := &Request{Message: j.Message, ID: j.ID, Queue: d.requests.Info.Name, Attempt: j.attempt, Log: j.log, NoReply: !r.respond}
	if r.respond {
		req.MaxOutput = d.rt.Responses.Info.MaxSize
	}
	r.logStart(ctx, req)
	start := time.Now()
	var result Message
	attempt := runner.Attempt{Name: r.name, Timeout: r.timeout, Log: j.log, Taking: d.stopping}
	err := d.rt.Call(trace.ContextWithSpan(j.lease.Context(), trace.SpanFromContext(ctx)), attempt, func(ctx context.Context) (err error) {
		result, err = r.wrapped.Handle(ctx, req)
		return err
	})
	took := time.Since(start)
	d.metrics.duration.Record(ctx, took.Seconds(), r.label)

	cause := ""
	if err == nil || errors.Is(err, ErrNoResponse) {
		d.metrics.processed.Add(ctx, 1, r.label)
		j.log.DebugContext(ctx, "message handled", "duration", took)
	} else if errors.Is(err, outcome.ErrAborted) || errors.Is(err, outcome.ErrShortage) {
		return Message{}, err
	} else {
		cause = cmp.Or(d.rt.Cause(err), "failed")
		d.metrics.errors.Add(ctx, 1, r.label)
		if errors.Is(err, outcome.ErrRetry) {
			j.log.InfoContext(ctx, "handler asked for a retry", "attempt", j.attempt, "cause", cause)
		} else {
			j.log.ErrorContext(ctx, "handler failed", "attempt", j.attempt, "error", cause)
		}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	r.record(took, cause)
	return result, err
}
