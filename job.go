package subscriber

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"github.com/subscriber/subscriber/internal/wake"
)

const (
	// maxBackoffs bounds the messages held for a retry. More are given back to wait on the queue.
	maxBackoffs = 1000
	// redelivery is the wait after a failure that nothing counts.
	redelivery = 5 * time.Second
)

// A job is a held message on its way through a route.
type job struct {
	*Delivery
	lease
	d        *dispatcher
	route    *route
	log      *slog.Logger
	unusable verdict // why no handler takes it
	attempt  int
	attempts *attempts // nil without a retry policy

	// done means that only the delete is left.
	done bool
	// On a serial route, a job responds once after is closed, and then closes answered.
	after, answered chan struct{}

	// Guarded by the dispatcher's lock.
	barrier int
	twins   []*job
	left    bool
}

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

func (d *dispatcher) newJob(delivery *Delivery) *job {
	j := &job{Delivery: delivery, d: d, attempt: max(delivery.Attempt-1, 0)}
	j.route, j.unusable = d.match(delivery)
	j.log = d.rt.Log.With("handler", j.route.name, "messageId", j.ID)
	j.hold()
	m := &d.rt.metrics
	m.received.Add(d.settling, 1)
	m.inFlight.Add(d.settling, 1)
	if !j.Created.IsZero() {
		m.age.Record(d.settling, max(time.Since(j.Created), 0).Seconds())
	}
	return j
}

func (d *dispatcher) match(delivery *Delivery) (r *route, unusable verdict) {
	if delivery.Err != nil {
		return d.unusable, verdict{dead: ReasonUndecodable, err: delivery.Err}
	}
	defer func() {
		if p := recover(); p != nil {
			r, unusable = d.unusable, verdict{dead: ReasonUnmatched, err: fmt.Errorf("a matcher panicked: %v", p)}
		}
	}()
	cause := "no handler matches the message"
	for _, r := range d.routes {
		if r.match.Matches(delivery.Message) {
			if !delivery.respondedBy(r.name) {
				return r, verdict{}
			}
			cause = fmt.Sprintf("the message is a response of handler %q, routed back to it", r.name)
		}
	}
	return d.unusable, verdict{dead: ReasonUnmatched, err: errors.New(cause)}
}

// work runs in the job's slot, frees it, and then settles the message.
func (j *job) work() {
	d, r := j.d, j.route
	ctx, span := d.rt.startSpan(extractTrace(d.settling, j.Headers), "handle_message", trace.SpanKindConsumer, d.requests.info, "request.header.", j.Headers)
	if span.IsRecording() {
		span.SetAttributes(attribute.String("handler", r.name), attribute.Bool("blocking", r.blocking),
			attribute.String("message_id", j.ID), attribute.String("messaging.message.id", j.ID))
	}
	v := j.decide(ctx)
	d.event(func() { d.returned(j) })

	err := j.answer(ctx, v)
	if err != nil {
		j.log.ErrorContext(ctx, "the message stays on its queue", "cause", v.err, "error", err)
		v.again, v.delay = true, redelivery
	}
	held := false
	if !v.again {
		j.done = true
		if err = j.ack(ctx); err == nil && j.attempts != nil {
			j.attempts.forget(ctx)
		}
	} else if held = j.backOff(v); !held {
		j.release(ctx, v.delay)
	}
	d.rt.endSpan(span, cmp.Or(err, v.err))
	d.event(func() {
		if r.settling--; !held {
			d.leave(j)
		}
	})
}

// decide makes an attempt if one is due, and judges it.
func (j *job) decide(ctx context.Context) verdict {
	r := j.route
	switch {
	case j.done:
		return verdict{}
	case j.ctx.Err() != nil:
		return verdict{again: true}
	case r.handler == nil:
		j.d.rt.metrics.dropped.Add(ctx, 1)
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
	case errors.Is(err, errAborted), errors.Is(err, ErrLeaseLost) && j.lost.Load():
		if j.attempts != nil && errors.Is(err, errAborted) {
			_ = j.attempts.refund(ctx) // at worst an attempt is used
		}
		return verdict{err: err, again: true}
	case errors.Is(err, ErrRejected), errors.Is(err, ErrUnrecoverable):
		return verdict{err: err, dead: ReasonRejected, respond: r.respond}
	case r.retry != nil && !r.retry.Allows(j.attempt+1):
		_ = j.attempts.fail(ctx, err, 0) // at worst the cause is forgotten
		return verdict{err: err, dead: ReasonExhausted, respond: r.respond}
	case r.retry != nil:
		delay := r.retry.Delay(j.attempt, err)
		_ = j.attempts.fail(ctx, err, delay) // at worst the retry comes early
		return verdict{err: err, again: true, delay: delay, timed: true}
	case r.respond && !errors.Is(err, errRetry):
		return verdict{err: err, respond: true}
	}
	policy := Retry{}
	if j.Attempt == 0 {
		policy.Backoff = redelivery
	}
	o, _ := errors.AsType[*outcome](err)
	return verdict{err: err, again: true, delay: policy.Delay(j.attempt, err), timed: o != nil && o.after > 0}
}

// count records the attempt in the store, or says why there is none to make now.
func (j *job) count(ctx context.Context) (v verdict, due bool) {
	a, err := j.d.rt.loadAttempts(ctx, j.d.requests.info.Name, j.ID)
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
	req := &Request{Message: j.Message, ID: j.ID, Queue: d.requests.info.Name, Attempt: j.attempt, Log: j.log, NoReply: !r.respond}
	if r.respond {
		req.MaxOutput = d.rt.responses.info.MaxSize
	}
	r.logStart(ctx, req)
	start := time.Now()
	result, err := d.rt.Call(trace.ContextWithSpan(j.ctx, trace.SpanFromContext(ctx)), r.name, r.wrapped, req, r.timeout)
	took := time.Since(start)
	d.rt.metrics.duration.Record(ctx, took.Seconds(), r.label)

	cause := ""
	if err == nil || errors.Is(err, ErrNoResponse) {
		d.rt.metrics.processed.Add(ctx, 1, r.label)
		j.log.DebugContext(ctx, "message handled", "duration", took)
	} else if interruption := j.interruption(err); interruption != nil {
		return Message{}, interruption
	} else {
		cause = cmp.Or(d.rt.Cause(err), "failed")
		d.rt.metrics.errors.Add(ctx, 1, r.label)
		if errors.Is(err, errRetry) {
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

// interruption returns the cause if a failure is our doing and not the handler's.
func (j *job) interruption(failure error) error {
	// The signal that stops us can reach a command too: from a service manager,
	// or from a terminal in the instant before the command has its own group.
	if exit, ok := errors.AsType[*ExitError](failure); ok && exit.interrupted && !wake.Sleep(j.d.stopping, 100*time.Millisecond) {
		return errAborted
	}
	return context.Cause(j.ctx)
}

// answer keeps the dead letter and sends the response that a verdict calls for.
func (j *job) answer(ctx context.Context, v verdict) error {
	rt := j.d.rt
	if j.answered != nil {
		defer close(j.answered)
	}
	if j.after != nil {
		<-j.after
	}
	if v.dead != "" {
		err := rt.bury(ctx, DeadLetter{
			Reason: v.dead, Cause: rt.Cause(v.err), Handler: j.route.name, Queue: j.d.requests.info.Name,
			MessageID: j.ID, Attempts: j.attempt, Message: j.Message, Raw: j.Raw,
		})
		if err != nil {
			return fmt.Errorf("cannot keep a dead letter: %w", err)
		}
	}
	if v.respond || v.dead != "" && j.awaited() && rt.responses != nil {
		return rt.Respond(ctx, j.route.name, j.ID, j.Headers, v.result, v.err)
	}
	return nil
}

// backOff holds the message, outside any slot, for a delay that its queue cannot keep.
func (j *job) backOff(v verdict) (held bool) {
	d := j.d
	// A counted message that comes back early is only sent away again.
	outlastsLease := j.attempts != nil && j.Lease > 0 && v.delay > j.Lease
	if !v.timed || d.requests.info.Delays || outlastsLease {
		return false
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.backoffs) >= maxBackoffs || d.stopping.Err() != nil {
		return false
	}
	d.backoffs[j] = time.AfterFunc(v.delay, func() {
		d.event(func() {
			if _, waiting := d.backoffs[j]; waiting {
				delete(d.backoffs, j)
				d.admit(j)
			}
		})
	})
	return true
}
