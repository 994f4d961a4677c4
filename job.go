package subscriber

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"github.com/subscriber/subscriber/internal/header"
	"github.com/subscriber/subscriber/internal/lease"
	"github.com/subscriber/subscriber/internal/runner"
	"github.com/subscriber/subscriber/internal/telemetry"
)

const (
	// maxAside bounds the messages held for a retry, and those held for the dead-letter queue.
	maxAside = 1000
	// redelivery is the wait after a failure that nothing counts.
	redelivery = 5 * time.Second
)

// A job is a held message on its way through a route.
type job struct {
	*Delivery
	lease    lease.Lease
	acking   atomic.Bool
	unwatch  func() bool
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

func (d *dispatcher) newJob(delivery *Delivery, roundTrip time.Duration) *job {
	j := &job{Delivery: delivery, d: d, attempt: max(delivery.Attempt-1, 0)}
	j.route, j.unusable = d.match(delivery)
	j.log = d.rt.Log.With("handler", j.route.name, "messageId", j.ID)
	j.hold(roundTrip)
	m := &d.metrics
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
			if !header.RespondedBy(delivery.Headers, r.name) {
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
	ctx, span := d.rt.Telemetry.StartSpan(telemetry.Extract(d.settling, j.Headers), "handle_message", trace.SpanKindConsumer, d.requests.Info, "request.header.", j.Headers)
	if span.IsRecording() {
		span.SetAttributes(attribute.String("handler", r.name), attribute.Bool("blocking", r.blocking),
			attribute.String("message_id", j.ID), attribute.String("messaging.message.id", j.ID))
	}
	v := j.decide(ctx)
	d.event(func() { d.returned(j) })

	publish, err := j.answer(ctx, v)
	aside := publish != nil && d.stepAside(r)
	if publish != nil && err == nil {
		err = publish()
	}
	if err != nil {
		j.log.ErrorContext(ctx, "the message stays on its queue", "cause", v.err, "error", err)
		if v.again, v.delay = true, redelivery; v.dead != ReasonExhausted {
			j.refund(ctx)
		}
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
	d.rt.Telemetry.EndSpan(span, cmp.Or(err, v.err))
	d.event(func() {
		if aside {
			d.aside--
		} else {
			r.settling--
		}
		if !held {
			d.leave(j)
		}
	})
}

// answer keeps the dead letter and sends the response that a verdict calls for.
// It returns what is left to do for a dead letter, if anything.
func (j *job) answer(ctx context.Context, v verdict) (publish func() error, err error) {
	rt := j.d.rt
	if j.answered != nil {
		defer close(j.answered)
	}
	if j.after != nil {
		<-j.after
	}
	if v.dead != "" {
		publish, err = rt.DeadLetters.Keep(ctx, DeadLetter{
			Reason: v.dead, Cause: rt.Cause(v.err), Handler: j.route.name, Queue: j.d.requests.Info.Name, Place: j.d.requests.Info.Place,
			MessageID: j.ID, Attempts: j.attempt, Message: j.Message, Raw: j.Raw,
		})
		if err != nil {
			return nil, fmt.Errorf("cannot keep a dead letter: %w", err)
		}
	}
	if v.respond || v.dead != "" && header.Awaited(j.Message) && rt.Responses != nil {
		_, err = rt.Respond(ctx, runner.Reply{Handler: j.route.name, ID: j.ID, Request: j.Headers, Result: v.result, Failure: v.err, Original: j.letter})
	}
	return publish, err
}

func (j *job) letter() DeadLetter {
	return DeadLetter{Handler: j.route.name, Queue: j.d.requests.Info.Name, Place: j.d.requests.Info.Place, MessageID: j.ID, Attempts: j.attempt, Message: j.Message, Raw: j.Raw}
}

// backOff holds the message, outside any slot, for a delay that its queue cannot keep.
func (j *job) backOff(v verdict) (held bool) {
	d := j.d
	// A counted message that comes back early is only sent away again.
	outlastsLease := j.attempts != nil && j.Lease > 0 && v.delay > j.Lease
	if !v.timed || d.requests.Info.Delays || outlastsLease {
		return false
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.backoffs) >= maxAside || d.stopping.Err() != nil {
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
