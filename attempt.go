package subscriber

import (
	"context"
	"errors"
	"math"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/subscriber/subscriber/internal/attempts"
	"github.com/subscriber/subscriber/internal/outcome"
	"github.com/subscriber/subscriber/internal/retry"
	"github.com/subscriber/subscriber/internal/runner"
	"github.com/subscriber/subscriber/internal/telemetry"
	"github.com/subscriber/subscriber/internal/wake"
)

// redelivery is the wait after a failure if neither the queue nor a retry policy counts attempts.
const redelivery = 5 * time.Second

// A verdict says what follows an attempt. The zero value deletes the message.
type verdict struct {
	result  Message
	err     error
	respond bool
	dead    Reason
	handler string // for the dead letter, if that is not the job's

	again        bool // the message is not done, and comes again after delay
	delay        time.Duration
	worthHolding bool // the delay matters, so hold the message if its queue cannot keep it
	mustHold     bool // hold it even if its queue can
	excused      bool // the handler did not fail, so no attempt is used
}

// attempt calls the handler if an attempt is due, and judges how it went.
func (j *job) attempt(ctx context.Context) verdict {
	h := j.handler
	j.took = 0
	switch {
	case j.done:
		return verdict{}
	case j.lease.Context().Err() != nil:
		return verdict{again: true, excused: true}
	case h.work == nil:
		j.dispatcher.metrics.dropped.Add(ctx, 1, j.source.label.Add...)
		return j.unmatched
	}
	j.attempts++
	if h.retry != nil {
		if v, due := j.countAttempt(ctx); !due {
			return v
		}
	}
	result, err := j.callThroughShortage(ctx)
	if err == nil || errors.Is(err, ErrNoResponse) {
		respond := h.respond && err == nil
		if !respond { // otherwise it is a success only once the response is sent
			j.noteSuccess(ctx)
		}
		return verdict{result: result, respond: respond}
	}
	return j.judge(ctx, err)
}

// callThroughShortage waits out a shortage of resources in the job's slot, which slows the lane and keeps its order.
func (j *job) callThroughShortage(ctx context.Context) (Message, error) {
	for {
		result, err := j.call(ctx)
		if !errors.Is(err, outcome.ErrShortage) {
			return result, err
		}
		pause := retry.Decide(retry.Policy{}, j.attempts, err).Delay()
		if !wake.Sleep(j.dispatcher.stages.Taking, pause) || j.lease.Context().Err() != nil {
			return result, err
		}
	}
}

func (j *job) call(ctx context.Context) (result Message, err error) {
	d, h := j.dispatcher, j.handler
	// The handler may keep the request and its log, so each attempt has its own.
	own := new(struct {
		request Request
		log     telemetry.MessageLog
	})
	own.request = Request{Message: j.delivery.Message, ID: j.delivery.ID, Queue: j.source.info.Name, Attempt: j.attempts, NoReply: !h.respond}
	req := &own.request
	req.Log = own.log.For(d.runner.Log, h.name, req.ID)
	if h.respond {
		req.MaxOutput = d.runner.Responses.Info.MaxSize
	}
	h.logStart(ctx, req)

	leased := j.lease.Context()
	if span := trace.SpanFromContext(ctx); span.SpanContext().IsValid() {
		leased = trace.ContextWithSpan(leased, span)
	}
	start := time.Now()
	call := runner.Attempt{Name: h.name, Timeout: h.timeout, Log: req.Log, Taking: d.stages.Taking}
	err = d.runner.Call(leased, call, func(ctx context.Context) (err error) {
		result, err = h.wrapped.Handle(ctx, req)
		return err
	})
	j.took = max(time.Since(start), 1)
	d.metrics.duration.Record(ctx, j.took.Seconds(), j.route.label.Record...)
	return result, err
}

// judge decides what follows a failure.
func (j *job) judge(ctx context.Context, err error) verdict {
	h := j.handler
	decision := retry.Decide(j.policy(), j.attempts, err)
	if decision.Verdict == retry.Excused {
		return verdict{err: err, again: true, excused: true}
	}
	cause := j.noteFailure(ctx, err)
	switch {
	case decision.Verdict == retry.Rejected, decision.Verdict == retry.Unrecoverable:
		return verdict{err: err, dead: ReasonRejected, respond: h.respond}
	case h.retry != nil:
		delay := decision.Delay()
		exitCode, _ := outcome.Explain(err)
		_ = j.count.Fail(ctx, cause, exitCode, delay) // it waits out an outage, and so fails only if a shutdown is cut short
		if decision.Verdict == retry.Exhausted {
			return verdict{err: err, dead: ReasonExhausted, respond: h.respond}
		}
		return verdict{err: err, again: true, delay: delay, worthHolding: true}
	case h.respond && errors.Is(err, outcome.ErrNotStarted): // the caller is told, but nothing was done
		return verdict{err: err, dead: ReasonExhausted, respond: true}
	case h.respond && !errors.Is(err, outcome.ErrRetry):
		return verdict{err: err, respond: true}
	}
	return verdict{err: err, again: true, delay: decision.Delay(), worthHolding: outcome.AskedDelay(err) > 0}
}

// policy returns the handler's, or else one that never gives up.
func (j *job) policy() retry.Policy {
	if j.handler.retry != nil {
		return *j.handler.retry
	}
	endless := retry.Policy{MaxAttempts: math.MaxInt}
	if j.delivery.Attempt == 0 {
		endless.Backoff = redelivery
	}
	return endless
}

// attemptCount returns the job's count in the store. The handler must have a retry policy.
func (j *job) attemptCount() *attempts.Count {
	if j.count == nil {
		j.count = &attempts.Count{Store: j.dispatcher.runner.Store, Queue: j.source.info.Name, MessageID: j.delivery.ID}
		if j.origin.inStore {
			j.count.Deliveries = j.delivery.Attempt
		}
	}
	j.count.Policy = *j.handler.retry
	return j.count
}

// countAttempt records the attempt in the store, or says why there is none to make now.
func (j *job) countAttempt(ctx context.Context) (v verdict, due bool) {
	// The process that made the earlier attempt may have finished the message while we waited for it to report.
	if j.waited && j.origin.inStore {
		if _, err := j.renew(ctx); errors.Is(err, ErrLeaseLost) {
			return verdict{again: true, excused: true}, false
		}
	}
	start, err := j.attemptCount().Begin(j.lease.Context(), j.dispatcher.stages.Taking, j.waited)
	j.attempts = start.Attempt
	j.waited = start.Unreported
	switch {
	case err != nil:
		j.log().ErrorContext(ctx, "cannot count the attempt, so the message waits", "error", err)
		return verdict{err: err, again: true, excused: true}, false
	case start.Unreported:
		return verdict{again: true, delay: attempts.Grace, worthHolding: true, mustHold: true}, false
	case start.Exhausted != nil:
		return verdict{err: start.Exhausted, dead: ReasonExhausted, respond: j.handler.respond}, false
	case start.Wait > 0:
		return verdict{again: true, delay: start.Wait, worthHolding: true}, false
	}
	return verdict{}, true
}

// refund takes back the attempt of a message that comes again although its handler did not fail.
func (j *job) refund(ctx context.Context, v verdict) {
	if v.excused && j.count != nil {
		j.refundDelivery(ctx)
	}
}

// refundDelivery takes back the attempt that this delivery has counted, whether or not the handler was called.
func (j *job) refundDelivery(ctx context.Context) {
	if j.handler.retry == nil {
		return
	}
	if j.dispatcher.stopping() { // a store that is down must not hold the shutdown up
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
	}
	_ = j.attemptCount().Refund(ctx) // at worst an attempt is used
}
